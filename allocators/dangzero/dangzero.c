/* A DangZero-like allocator: every object has a virtual alias of its own, over physical pages that
 * it shares with others. Freeing it revokes the alias, so a later use faults. The physical slot is
 * reused at once, and the alias only when the reclaimer has found no pointer to it. */
#include "reclaim.h"
#include "stats.h"
#include "views.h"
#include "world.h"

#include <errno.h>
#include <string.h>

/* When mappings run short the reclaimer runs early, but not before this many pages have died. */
#define FEWEST_PAGES_WHEN_CROWDED 4096

static ab_lock lock;
static size_class classes[MOST_CLASSES];
/* Programs ask for whole pages in order to change their protection or discard them, which means
 * something else on shared memory, and would not survive a fork. So these get private pages. */
static size_class page_aligned[MOST_SHARED_PAGES];
static size_t largest_in_class;
static uint64_t since_sample;

void ab_plugin_init(void) {
    ab_lock_init(&lock);
    largest_in_class = MOST_ROW_PAGES * ab_page_size;
    for (unsigned index = 0; index <= ab_class_of(largest_in_class); index++) {
        class_init(&classes[index], index);
    }
    for (uint32_t pages = 1; pages <= MOST_SHARED_PAGES; pages++) {
        page_aligned[pages - 1] = (size_class){.size = pages * ab_page_size, .row_pages = pages};
    }
    space_init();
    backend_init();
    world_init();
    if (shared_needs_file()) {
        world_note_foreign_threads();
    }
    ab_catch_faults();
}

/* Rows start on a page, so a slot is aligned to whatever divides its size. */
static size_class *class_for(size_t size, size_t alignment) {
    if (size > largest_in_class || alignment > ab_page_size) {
        return NULL;
    }
    if (AB_UNLIKELY(alignment == ab_page_size) && size <= MOST_SHARED_PAGES * ab_page_size) {
        return &page_aligned[(size - 1) >> space.page_shift];
    }
    size_class *class = &classes[ab_class_of(size)];
    while ((class->size & (alignment - 1)) != 0) {
        class += 1;
    }
    return class;
}

/* Rounded up by at most a sixteenth, so that growth by realloc takes linear time. */
static size_t pages_alone(size_t size) {
    size_t pages = ab_round_up(size, ab_page_size) >> space.page_shift;
    return ab_round_up(pages, pages < 16 ? 1 : (size_t)1 << (ab_log2(pages) - 4));
}

static void *place(size_t size, size_t alignment, bool *fresh) {
    size_class *class = class_for(size, alignment);
    if (AB_LIKELY(class != NULL)) {
        return views_allocate(class, fresh);
    }
    *fresh = true;
    return views_allocate_alone(pages_alone(size), alignment);
}

AB_SLOW static void *place_after_reclaiming(size_t size, size_t alignment, bool *fresh) {
    size_t most = space.capacity << space.page_shift;
    if (ab_options.watermark == 0 || space.newly_invalidated == 0 || size > most ||
        alignment > most) {
        return NULL;
    }
    reclaim();
    return place(size, alignment, fresh);
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    int kept = errno;
    bool fresh = false;
    size += size == 0;
    ab_lock_acquire(&lock);
    void *block = place(size, alignment, &fresh);
    if (AB_UNLIKELY(block == NULL)) {
        block = place_after_reclaiming(size, alignment, &fresh);
    }
    if (AB_LIKELY(block != NULL)) {
        stats.live_objects++;
        stats.allocations++;
        if (AB_UNLIKELY(++since_sample == ab_options.sample_every)) {
            since_sample = 0;
            stats_publish();
        }
    }
    ab_lock_release(&lock);
    errno = kept;
    /* A free slot was zeroed, but a neighbour's overflow may have reached it since. */
    return block != NULL && zeroed && !fresh ? memset(block, 0, size) : block;
}

/* A few survivors can each hold on to a view. Reclaiming lets those views be used again. */
static bool is_time_to_reclaim(void) {
    size_t pages = space.newly_invalidated;
    return ab_options.watermark != 0 &&
           (pages >= ab_options.watermark ||
            (backend_is_crowded() && pages >= stats.live_objects + FEWEST_PAGES_WHEN_CROWDED));
}

void ab_plugin_release(void *block) {
    int kept = errno;
    uint32_t row;
    ab_lock_acquire(&lock);
    view *view = views_find(block, &row);
    if (AB_UNLIKELY(view == NULL)) {
        bool freed = space_is_invalidated(space_page((uintptr_t)block));
        ab_lock_release(&lock);
        ab_report_bad_free(block, freed);
        return;
    }
    views_release(view, row, block);
    stats.live_objects--;
    if (AB_UNLIKELY(is_time_to_reclaim())) {
        reclaim();
    }
    ab_lock_release(&lock);
    errno = kept;
}

size_t ab_plugin_usable_size(const void *block) {
    uint32_t row;
    ab_lock_acquire(&lock);
    const view *view = views_find(block, &row);
    size_t size = view != NULL ? view->object_size : AB_NOT_A_BLOCK;
    ab_lock_release(&lock);
    return size;
}

/* An object that stays keeps its alias, so the old pointer does not dangle. */
void *ab_plugin_resize(void *block, size_t size) {
    size_t usable = ab_plugin_usable_size(block);
    bool fits = size <= usable && (size > usable / 2 || usable == AB_MIN_ALIGNMENT);
    return fits ? block : NULL;
}

const char *ab_plugin_classify_fault(const void *address) {
    return space_is_invalidated(space_page((uintptr_t)address)) ? AB_USE_AFTER_FREE : NULL;
}

void ab_plugin_exit(void) {
    if (ab_options.reclaim_at_exit) {
        ab_lock_acquire(&lock);
        reclaim();
        ab_lock_release(&lock);
    }
    stats_copy_to_counters();
}
