#include "session.h"

#include "counters.h"
#include "heap.h"
#include "link.h"
#include "toolkit/holes.h"

#include <errno.h>

#define HEAP_CAPACITY (GRANULE << CHUNK_BITS)
#define UNTRIED_GROWTH ((size_t)1 << 30)
#define NO_THREAD AB_MAX_THREADS

ab_region heap_region;
_Atomic size_t heap_extent;

static ab_lock lock;
static _Thread_local volatile bool in_session __attribute__((tls_model("initial-exec")));

/* Other threads can then use the chunks, and the server can merge and trim them. */
static void return_lists(ab_thread *thread, __attribute__((unused)) ab_sweep *sweep) {
    in_session = true;
    ab_lock_acquire(&lock);
    if (link_is_up()) {
        lists_send((client_thread *)thread);
        lists_return((client_thread *)thread);
    }
    ab_lock_release(&lock);
    in_session = false;
}

void session_init(void) {
    ab_region_open(&heap_region, HEAP_CAPACITY);
    heap_open(&heap_region);
    if (ab_options.mode >= BULK) {
        twins_open();
        ab_threads_enable(sizeof(client_thread));
    }
    ab_lock_init(&lock);
    ab_idle_init((ab_idle_settings){
        .activity_offset = offsetof(client_thread, activity),
        .release = return_lists,
        .automatic = ab_options.release_idle && ab_options.mode >= PREALLOC,
    });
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

static void discard_between(size_t start, size_t end) {
    start = ab_round_up(start, ab_page_size);
    end = (end < heap_region.mapped ? end : heap_region.mapped) & ~(ab_page_size - 1);
    if (start < end) {
        ab_discard(heap_region.base + start, end - start);
    }
}

static void unmap_beyond(size_t end) {
    if (end >= heap_region.mapped) {
        return;
    }
    if (ab_try_unmap(heap_region.base + end, heap_region.mapped - end)) {
        heap_region.mapped = end;
    } else {
        discard_between(end, heap_region.mapped);
    }
}

/* Memory goes back under the lock, because the server may give it to the very next request. */
static reply ask_once(const session *self, operation what, uint64_t first, uint64_t second) {
    reply answer = link_ask(what, self->id, first, second);
    if (answer.limit != 0) {
        unmap_beyond(answer.limit * GRANULE);
    }
    discard_between(answer.idle.start * GRANULE, (answer.idle.start + answer.idle.size) * GRANULE);
    return answer;
}

static bool grow(const session *self, uint64_t granules) {
    size_t size = granules * GRANULE, mapped = heap_region.mapped, resumes = 0;
    if (size > heap_region.capacity) {
        return false;
    }
    /* A region is mapped without reserving memory, so a large step is tried as a plain mapping. */
    size_t more = size > mapped ? ab_round_up(size - mapped, ab_page_size) : 0;
    if (more > UNTRIED_GROWTH && !ab_kernel_would_grant(more)) {
        return false;
    }
    if (!ab_region_grow(&heap_region, size)) {
        resumes = ab_step_over_obstacle(&heap_region, more, ab_page_size);
        if (resumes == 0) {
            return false;
        }
    }
    if (ask_once(self, GROW, heap_region.mapped / GRANULE, resumes / GRANULE).status != DONE) {
        unmap_beyond(resumes != 0 ? resumes : mapped);
        heap_region.mapped = resumes != 0 ? mapped : heap_region.mapped;
        return false;
    }
    if (heap_region.mapped > heap_extent) {
        if (self->thread != NULL) {
            ab_idle_count_growth(&self->thread->core, heap_region.mapped - heap_extent);
        }
        heap_extent = heap_region.mapped;
    }
    return true;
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

bool ab_plugin_trim(void) {
    ab_idle_trim();
    bool released = false;
    session self = enter_as(NULL);
    if (link_is_up()) {
        lists_send_all();
        reply answer = {0};
        do {
            answer = session_ask(&self, TRIM, answer.chunk, 0);
            released |= answer.idle.size * GRANULE >= ab_page_size;
        } while (answer.chunk != 0);
    }
    session_leave(&self);
    return released;
}

void ab_plugin_usage(ab_usage *usage) {
    session self = enter_as(NULL);
    if (link_is_up()) {
        lists_send_all();
        reply answer = session_ask(&self, COUNT, 0, 0);
        usage->used_bytes += answer.size * GRANULE;
        usage->free_bytes += (answer.chunk - 1 - answer.size) * GRANULE;
    }
    session_leave(&self);
}

/* A child without a server must still be able to exit. So must a signal handler that has
 * interrupted a request, which would otherwise wait here for its own thread's lock. */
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
    ab_idle_fork_child();
    link_fork_child();
    if (link_is_up() && ab_current_thread != NULL) {
        lists_send((client_thread *)ab_current_thread);
        lists_return((client_thread *)ab_current_thread);
    }
    tally = (struct tally){0};
    errno = before;
}
