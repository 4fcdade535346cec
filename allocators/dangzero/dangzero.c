/* A DangZero-like allocator. Every object has a virtual alias of its own, over physical pages that
 * it shares with other objects. Freeing the object revokes its alias, so a later use faults. The
 * physical slot is reused soon, but the alias only when the reclaimer has found no pointer to it.
 */
#include "budget.h"
#include "reclaim.h"
#include "release.h"
#include "stats.h"
#include "toolkit/world.h"
#include "toolkit/zeros.h"
#include "views.h"

#include <errno.h>
#include <string.h>

/* When mappings run short the reclaimer runs early, but not before this many pages have died. */
#define FEWEST_PAGES_WHEN_CROWDED 4096

static ab_lock lock;
static size_class classes[MOST_CLASSES];
/* Programs ask for aligned pages in order to protect or discard them. Discarding does not zero
 * shared memory, and a protection would be lost in a fork, so these objects get private pages. */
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
    ab_zeros_init();
    space_init();
    backend_init();
    ab_world_init();
    if (shared_needs_file()) {
        ab_world_note_foreign_threads();
    }
    ab_catch_faults();
}

/* A report ends the process, and the program's handler for that may allocate. */
static void unlock_and_report(void) {
    const void *damage = release_damage;
    release_damage = NULL;
    ab_lock_release(&lock);
    if (AB_UNLIKELY(damage != NULL)) {
        ab_report(AB_WRITE_AFTER_FREE, damage);
    }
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

/* Rounds up by at most a sixteenth, so that a block that grows in small steps seldom moves. */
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

/* Revoking the waiting objects and reclaiming dead aliases may free addresses and mappings. */
AB_SLOW static void *place_after_reclaiming(size_t size, size_t alignment, bool *fresh) {
    size_t most = space.capacity << space.page_shift;
    if (space.newly_invalidated == 0 || size > most || alignment > most) {
        return NULL;
    }
    if (ab_options.watermark != 0) {
        reclaim();
    } else {
        release_batch();
    }
    return place(size, alignment, fresh);
}

static void count_allocation(void) {
    stats.allocations++;
    if (AB_UNLIKELY(++since_sample == ab_options.sample_every)) {
        since_sample = 0;
        stats_publish();
    }
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    int kept = errno;
    bool fresh = false;
    size_t padded = size + (size == 0) + ab_options.padding;
    ab_lock_acquire(&lock);
    void *block = place(padded, alignment, &fresh);
    if (AB_UNLIKELY(block == NULL)) {
        block = place_after_reclaiming(padded, alignment, &fresh);
    }
    if (AB_LIKELY(block != NULL)) {
        stats.live_objects++;
        count_allocation();
    }
    unlock_and_report();
    if (AB_UNLIKELY(ab_options.prefault) && fresh && block != NULL) {
        ab_prefault(block, ab_round_up(padded, ab_page_size));
    }
    errno = kept;
    /* A free slot was zeroed, but a neighbour's overflow may have reached it since. */
    return block != NULL && zeroed && !fresh ? memset(block, 0, size) : block;
}

/* Room to grow costs no memory in private pages, because they are untouched until it is used. */
void *ab_plugin_allocate_growing(size_t size, size_t room) {
    bool has_private_class = size > MOST_SHARED_PAGES * ab_page_size && room <= largest_in_class;
    return has_private_class && !ab_options.prefault
               ? ab_plugin_allocate(room, AB_MIN_ALIGNMENT, false)
               : NULL;
}

/* A few survivors can each keep a whole view mapped. Reclaiming lets those views be used again. */
static bool is_time_to_reclaim(void) {
    size_t pages = space.newly_invalidated;
    return ab_options.watermark != 0 &&
           (pages >= ab_options.watermark ||
            (pages >= stats.live_objects + FEWEST_PAGES_WHEN_CROWDED && budget_is_crowded()));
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
    stats.live_objects--;
    release_object(view, row, &lock);
    if (AB_UNLIKELY(is_time_to_reclaim())) {
        reclaim();
    }
    unlock_and_report();
    errno = kept;
}

size_t ab_plugin_usable_size(const void *block) {
    uint32_t row;
    ab_lock_acquire(&lock);
    const view *view = views_find(block, &row);
    size_t size = view != NULL ? view->object_size - ab_options.padding : AB_NOT_A_BLOCK;
    ab_lock_release(&lock);
    return size;
}

/* Moves an object that has a view to itself by remapping its pages. The old alias is revoked. */
AB_SLOW static void *resize_alone(void *block, size_t padded) {
    int kept = errno;
    uint32_t row;
    ab_lock_acquire(&lock);
    view *view = views_find(block, &row);
    void *moved =
        view != NULL && view->class == NULL ? views_resize_alone(view, pages_alone(padded)) : NULL;
    if (moved != NULL) {
        count_allocation();
        if (is_time_to_reclaim()) {
            reclaim();
        }
    }
    unlock_and_report();
    if (ab_options.prefault && moved != NULL) {
        ab_prefault(moved, ab_round_up(padded, ab_page_size));
    }
    errno = kept;
    return moved;
}

/* An object that still fits keeps its alias, so the old pointer does not dangle. */
void *ab_plugin_resize(void *block, size_t size) {
    size_t usable = ab_plugin_usable_size(block);
    if (size <= usable && (size > usable / 2 || usable <= AB_MIN_ALIGNMENT)) {
        return block;
    }
    size_t padded = size + ab_options.padding;
    return padded > largest_in_class ? resize_alone(block, padded) : NULL;
}

bool ab_plugin_trim(void) {
    ab_lock_acquire(&lock);
    size_t before = heap_resident_bytes();
    release_batch();
    views_offer_again();
    heap_trim();
    bool released = heap_resident_bytes() < before;
    unlock_and_report();
    return released;
}

void ab_plugin_usage(ab_usage *usage) {
    ab_lock_acquire(&lock);
    views_usage(usage);
    ab_lock_release(&lock);
}

const char *ab_plugin_classify_fault(const void *address) {
    return space_is_invalidated(space_page((uintptr_t)address)) ? AB_USE_AFTER_FREE : NULL;
}

void ab_plugin_exit(void) {
    if (ab_options.reclaim_at_exit || ab_options.batch != 0) {
        ab_lock_acquire(&lock);
        release_batch();
        if (ab_options.reclaim_at_exit) {
            reclaim();
        }
        unlock_and_report();
    }
    stats_copy_to_counters();
}
