#include "reclaim.h"
#include "release.h"
#include "scan.h"
#include "stats.h"
#include "system.h"
#include "views.h"
#include "world.h"

#include <signal.h>

static bool mark(void) {
    /* A signal handler on this thread could move a pointer to memory that has been scanned. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    uint64_t start = now_ns();
    bool complete = world_stop() && scan_memory();
    world_resume();
    stats.pause_ns += now_ns() - start;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return complete;
}

AB_SLOW void reclaim(void) {
    static bool noted;
    /* This saves the callers' registers on the stack, where the scan will find them. */
    __builtin_unwind_init();
    release_batch();
    stats_publish();
    if (mark()) {
        space_sweep();
        views_offer_again();
        stats.reclaims++;
    } else {
        stats.reclaims_abandoned++;
        note_once(&noted, "the reclaimer could not stop every thread or read all memory, so it "
                          "reused no alias; it needs /proc and three free descriptors");
    }
    space_clear_marks();
    space.newly_invalidated = 0;
    stats_publish();
}
