/* A trial records its progress in the journal, a page that it shares with the process that started
 * it, so the harness can tell what the trial was doing when it died. Writing there needs no system
 * call or signal handler, so it neither disturbs the allocator nor depends on how the process ends.
 * The harness reads the fields in this order. */
#ifndef ALLOCBENCH_JOURNAL_H
#define ALLOCBENCH_JOURNAL_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* How a bad access is made. An allocator may replace libc's functions with ones that check. */
enum { DIRECTLY = 1, THROUGH_LIBC };

typedef volatile struct {
    uint32_t reached;   /* the trial reached the misuse, or the twin's stand-in for it */
    uint32_t accessing; /* the bad access is under way: DIRECTLY or THROUGH_LIBC */
    uint32_t calls;     /* the number of allocator calls under way */
    uint32_t missed;    /* a marker was changed or leaked, or the misuse was accepted */
    uint32_t finished;  /* the trial ran to its end */
    uint32_t round;     /* the current round, if the trial is a game */
    char fault[232];    /* the instruction that faulted, as object+offset, if it was looked for */
} Journal;

/* Returns the shared journal, or a private one if the program was started by hand. */
static inline Journal *open_journal(void) {
    static Journal unshared;
    const char *descriptor = getenv("ALLOCBENCH_JOURNAL");
    void *page = descriptor ? mmap(NULL, sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED,
                                   (int)strtol(descriptor, NULL, 10), 0)
                            : MAP_FAILED;
    return page != MAP_FAILED ? page : &unshared;
}

#endif
