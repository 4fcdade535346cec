#include "session.h"

#include "counters.h"
#include "heap.h"
#include "link.h"

#include <errno.h>

#define HEAP_CAPACITY ((size_t)1 << 40)
#define NO_THREAD AB_MAX_THREADS

ab_region heap_region;

static ab_lock lock;
static _Thread_local volatile bool in_session __attribute__((tls_model("initial-exec")));

void session_init(void) {
    ab_region_open(&heap_region, HEAP_CAPACITY);
    heap_open(&heap_region);
    if (ab_options.mode >= BULK) {
        twins_open();
        ab_threads_enable(sizeof(client_thread));
    }
    ab_lock_init(&lock);
    link_open();
}

static session enter_as(ab_thread *thread) {
    session self = {(client_thread *)thread, thread != NULL ? thread->id : NO_THREAD, errno};
    in_session = true;
    ab_lock_acquire(&lock);
    return self;
}

session session_enter(void) {
    session self = enter_as(ab_options.mode >= BULK ? ab_this_thread() : NULL);
    if (self.thread != NULL) {
        lists_send(self.thread);
    }
    return self;
}

session session_enter_to_allocate(void) {
    return ab_options.mode == BULK ? enter_as(ab_this_thread()) : session_enter();
}

void session_leave(const session *self) {
    static const char *const kinds[] = {[DOUBLE_FREE] = AB_DOUBLE_FREE,
                                        [INVALID_FREE] = AB_INVALID_FREE,
                                        [FORGED_OFFER] = CORRUPT_LIST,
                                        [0] = CORRUPT_LIST};
    uint64_t verdict = link_verdict();
    ab_lock_release(&lock);
    in_session = false;
    if (verdict != 0) {
        ab_report(kinds[verdict & 3], address_of(verdict >> 2));
    }
    errno = self->errno_before;
}

/* Under the lock, because the server may give this memory to the very next request. */
static reply ask_once(const session *self, operation what, uint64_t first, uint64_t second) {
    reply answer = link_ask(what, self->id, first, second);
    size_t start = ab_round_up(answer.idle.start * GRANULE, ab_page_size);
    size_t end = (answer.idle.start + answer.idle.size) * GRANULE & ~(ab_page_size - 1);
    if (start < end && end <= heap_region.mapped) {
        ab_discard(heap_region.base + start, end - start);
    }
    return answer;
}

/* A region is mapped without reserving memory, so first see whether the kernel would grant it. */
static bool grow(const session *self, uint64_t granules) {
    size_t size = granules * GRANULE, mapped = heap_region.mapped;
    if (size > heap_region.capacity) {
        return false;
    }
    if (size > mapped + ((size_t)1 << 30)) {
        size_t more = ab_round_up(size - mapped, ab_page_size);
        void *trial = ab_map(more);
        if (trial == NULL) {
            return false;
        }
        ab_unmap(trial, more);
    }
    return ab_region_grow(&heap_region, size) &&
           ask_once(self, GROW, heap_region.mapped / GRANULE, 0).status == DONE;
}

reply session_ask(const session *self, operation what, uint64_t first, uint64_t second) {
    for (bool all_sent = false;;) {
        reply answer = ask_once(self, what, first, second);
        if (answer.status == NOT_TAKEN && !all_sent) {
            lists_send_all();
            all_sent = true;
        } else if (answer.status != NEEDS_ROOM || !grow(self, answer.size)) {
            answer.status = answer.status == DONE ? DONE : REFUSED;
            return answer;
        }
    }
}

/* A child without a server may still exit in peace. So may a signal handler that has interrupted a
 * request, which would otherwise wait here for its own thread's lock. */
void session_drain(void) {
    if (in_session) {
        return;
    }
    session self = enter_as(NULL);
    if (link_is_up()) {
        for (int audits = 0; audits < 2; audits++) {
            lists_send_all();
            session_ask(&self, AUDIT, 0, 0);
        }
        link_update_counters();
    }
    counters_update();
    session_leave(&self);
}

/* The core holds the lock during these three. */

void ab_plugin_fork_prepare(void) {
    int before = errno;
    if (link_is_up()) {
        lists_send_all();
    }
    link_fork_prepare();
    errno = before;
}

void ab_plugin_fork_parent(void) {
    int before = errno;
    link_fork_parent();
    errno = before;
}

void ab_plugin_fork_child(void) {
    int before = errno;
    link_fork_child();
    if (link_is_up() && ab_current_thread != NULL) {
        lists_send((client_thread *)ab_current_thread);
        lists_return((client_thread *)ab_current_thread);
    }
    tally = (struct tally){0};
    errno = before;
}
