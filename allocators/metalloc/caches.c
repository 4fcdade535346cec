#include "caches.h"

#include "toolkit/unchecked.h"

#define CACHE_BYTES ((size_t)64 << 10)

/* Gives the oldest slots of a cache back to their slabs. */
static void drain(thread_state *thread, unsigned class, uint32_t count) {
    slot *cache = thread->caches[class];
    slabs_give(class, cache, count);
    thread->levels[class].count -= count;
    ab_unchecked.move(cache, cache + count, thread->levels[class].count * sizeof *cache);
}

static void empty(thread_state *thread) {
    for (unsigned class = 0; class < CLASS_COUNT; class++) {
        if (thread->levels[class].count != 0) {
            drain(thread, class, thread->levels[class].count);
        }
    }
}

/* The slots become free for other threads. The page allocator decides when pages go back. */
static void release_idle(ab_thread *thread, ab_sweep *sweep) {
    (void)sweep;
    empty((thread_state *)thread);
}

void caches_init(void) {
    ab_threads_enable(sizeof(thread_state));
    ab_idle_init((ab_idle_settings){.activity_offset = offsetof(thread_state, activity),
                                    .release = release_idle,
                                    .automatic = ab_options.release_idle});
}

void caches_start(thread_state *thread) {
    for (unsigned class = 0; class < CLASS_COUNT; class++) {
        size_t fitting = CACHE_BYTES / ab_class_size(class);
        thread->levels[class].limit = fitting < CACHE_SLOTS ? (uint32_t)fitting : CACHE_SLOTS;
    }
}

void caches_empty_own(thread_state *thread) {
    ab_idle_enter(&thread->activity);
    empty(thread);
    ab_idle_leave(&thread->activity);
}

/* A thread that is allocating changes its count meanwhile, which only makes the figure stale. */
__attribute__((no_sanitize("thread"))) size_t caches_count(unsigned class) {
    size_t count = 0;
    for (uint32_t id = 0; id < ab_thread_count(); id++) {
        count += ((volatile thread_state *)ab_thread_by_id(id))->levels[class].count;
    }
    return count;
}

AB_SLOW slot cache_take_slowly(unsigned class) {
    thread_state *thread = this_thread();
    slot taken = {0};
    size_t growth = 0;
    if (thread == NULL) {
        slabs_take(class, &taken, 1, &growth);
        return taken;
    }
    cache_level *level = &thread->levels[class];
    ab_idle_enter(&thread->activity);
    if (level->count == 0) {
        level->count =
            (uint32_t)slabs_take(class, thread->caches[class], level->limit / 2, &growth);
    }
    if (level->count != 0) {
        taken = thread->caches[class][--level->count];
    }
    ab_idle_leave(&thread->activity);
    if (growth != 0) {
        ab_idle_count_growth(&thread->core, growth);
    }
    return taken;
}

AB_SLOW void cache_give_slowly(unsigned class, slot given) {
    thread_state *thread = this_thread();
    if (thread == NULL) {
        slabs_give(class, &given, 1);
        return;
    }
    cache_level *level = &thread->levels[class];
    ab_idle_enter(&thread->activity);
    if (level->count == level->limit) {
        drain(thread, class, level->limit / 2);
    }
    thread->caches[class][level->count++] = given;
    ab_idle_leave(&thread->activity);
}
