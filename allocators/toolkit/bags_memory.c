/* Counts the memory in bags, and gives back the pages that hold no live slot. Both work from the
 * shadow memory alone, so malloc and free keep no statistics. */
#include "bags.h"

static void add_bag_usage(const ab_bag_range *range, ab_usage *usage) {
    const ab_bag *bag = ab_bag_of(range->start);
    const ab_slot_state *end = ab_state_of(bag, range->end);
    size_t live = 0, freed = 0;
    for (const ab_slot_state *state = ab_state_of(bag, range->start); state < end; state++) {
        int8_t seen = AB_LOAD(state);
        live += seen == AB_SLOT_LIVE;
        freed += seen == AB_SLOT_FREED;
    }
    usage->used_bytes += live << bag->shift;
    usage->free_bytes += ab_is_big(bag->shift) ? 0 : freed << bag->shift;
}

void ab_bags_usage(ab_usage *usage) {
    for (uint32_t id = 0; id < ab_thread_count(); id++) {
        const ab_bag_range *range = ab_bag_owner_of(ab_thread_by_id(id))->newest;
        for (; range != NULL; range = range->older) {
            add_bag_usage(range, usage);
        }
    }
}

/* Returns the union of the states of the slots that overlap a page. */
static int8_t page_state(const ab_bag *bag, const char *page) {
    const ab_slot_state *last = ab_state_of(bag, page + ab_page_size - 1);
    int8_t all = AB_SLOT_UNUSED;
    for (const ab_slot_state *state = ab_state_of(bag, page); state <= last && all >= 0; state++) {
        all = (int8_t)(all | atomic_load_explicit(state, memory_order_acquire));
    }
    return all;
}

/* Discards each run of pages without a live slot, unless none of its slots has ever been used. */
static void release_bag(const ab_bag_range *range, ab_sweep *sweep) {
    const ab_bag *bag = ab_bag_of(range->start);
    char *run = range->start;
    size_t used = 0;
    for (char *page = range->start; page <= range->end; page += ab_page_size) {
        int8_t state = page != range->end ? page_state(bag, page) : AB_SLOT_LIVE;
        if (state != AB_SLOT_LIVE) {
            used += state != AB_SLOT_UNUSED ? ab_page_size : 0;
            continue;
        }
        if (used != 0) {
            ab_discard(run, (size_t)(page - run));
        }
        sweep->released += used;
        sweep->kept += ab_page_size;
        run = page + ab_page_size;
        used = 0;
    }
}

void ab_bags_release_pages(ab_thread *thread, ab_sweep *sweep) {
    const ab_bag_range *range = ab_bag_owner_of(thread)->newest;
    for (; range != NULL; range = range->older) {
        if (!ab_is_big(ab_bag_of(range->start)->shift)) {
            release_bag(range, sweep);
        }
    }
}
