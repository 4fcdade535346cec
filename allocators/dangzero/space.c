#include "space.h"
#include "stats.h"

#include <string.h>

#define MOST_ALIAS_BYTES ((size_t)1 << 43)
#define SMALL_ADDRESS_SPACE ((uintptr_t)1 << 42)

struct space space;

static ab_region groups, marks;

/* In a small address space, such as an emulator's, a region cannot hold a million pages of 64 KiB.
 * The range from an eighth to three quarters of its base is far larger, and it lies below the
 * program. It is safe to use because views step around whatever else is mapped there. */
static void widen_if_small(ab_region *aliases) {
    uintptr_t base = (uintptr_t)aliases->base;
    if (base < SMALL_ADDRESS_SPACE) {
        aliases->base = (char *)ab_round_up(base / 8, AB_REGION_ALIGNMENT);
        aliases->capacity = base / 8 * 5;
    }
}

void space_init(void) {
    space.page_shift = (unsigned)__builtin_ctzl(ab_page_size);
    ab_region aliases = {0}; /* The region never grows: views are mapped inside it one by one. */
    ab_region_open(&aliases, MOST_ALIAS_BYTES);
    widen_if_small(&aliases);
    size_t count = (aliases.capacity >> space.page_shift) / GROUP_PAGES;
    ab_region_open(&groups, count * sizeof(page_group) + ab_page_size);
    ab_region_open(&marks, count * sizeof(uint64_t) + ab_page_size);
    space.base = aliases.base;
    space.capacity = count * GROUP_PAGES;
    space.groups = (page_group *)groups.base;
    space.marks = (uint64_t *)marks.base;
}

static size_t groups_for(size_t pages) {
    return (pages + GROUP_PAGES - 1) / GROUP_PAGES;
}

static size_t aligned_group(size_t group, size_t alignment) {
    uintptr_t address = ab_round_up((uintptr_t)space_address(group * GROUP_PAGES), alignment);
    return space_page(address) / GROUP_PAGES;
}

size_t space_find(size_t from, size_t pages, size_t alignment) {
    size_t used = space.extent / GROUP_PAGES, count = groups_for(pages);
    size_t start = aligned_group(from != 0 ? groups_for(from) : 1, alignment);
    for (size_t group = start; group < start + count && group < used;) {
        if (space.groups[group].view != NULL || space.groups[group].taken != 0) {
            group = start = aligned_group(group + 1, alignment);
        } else {
            group++;
        }
    }
    return start + count <= space.capacity / GROUP_PAGES ? start * GROUP_PAGES : 0;
}

bool space_prepare(size_t end) {
    return ab_region_grow(&groups, groups_for(end) * sizeof(page_group)) &&
           ab_region_grow(&marks, groups_for(end) * sizeof(uint64_t));
}

void space_assign(size_t first, size_t pages, struct view *view) {
    size_t end = groups_for(first + pages), used = space.extent / GROUP_PAGES;
    if (end > used) {
        stats.metadata_bytes += (end - used) * sizeof(page_group);
        space.extent = end * GROUP_PAGES;
    }
    for (size_t group = first / GROUP_PAGES; group < end; group++) {
        space.groups[group].view = view;
    }
    space.cursor = end * GROUP_PAGES;
}

void space_unassign(size_t first, size_t pages) {
    for (size_t group = first / GROUP_PAGES; group < groups_for(first + pages); group++) {
        space.groups[group].view = NULL;
    }
}

/* Returns the bits of the pages from `page` up to `end`, as far as the group of `page` goes. */
static uint64_t bits_between(size_t page, size_t end) {
    uint64_t bits = end - page < GROUP_PAGES ? ((uint64_t)1 << (end - page)) - 1 : UINT64_MAX;
    return bits << page % GROUP_PAGES;
}

static size_t next_group(size_t page) {
    return (page | (GROUP_PAGES - 1)) + 1;
}

void space_take(size_t first, size_t pages) {
    for (size_t page = first; page < first + pages; page = next_group(page)) {
        space.groups[page / GROUP_PAGES].taken |= bits_between(page, first + pages);
    }
    stats_raise(&stats.alias_pages, &stats.alias_pages_peak, pages);
}

void space_invalidate(size_t first, size_t pages) {
    size_t end = first + pages;
    for (size_t page = first; page < end; page = next_group(page)) {
        space.groups[page / GROUP_PAGES].invalidated |= bits_between(page, end);
    }
    space.groups[(end - 1) / GROUP_PAGES].last |= bits_between(end - 1, end);
    space.newly_invalidated += pages;
}

/* This reads other threads' words while those threads are stopped. A race detector cannot know
 * that they are, so it is switched off here. */
__attribute__((no_sanitize("thread"))) void space_mark(const uintptr_t *words, size_t count) {
    const uintptr_t base = (uintptr_t)space.base, size = space.extent << space.page_shift;
    for (size_t i = 0; i < count; i++) {
        if (words[i] - base < size) {
            size_t page = space_page(words[i]), group = page / GROUP_PAGES;
            uint64_t bit = space.groups[group].invalidated & (uint64_t)1 << page % GROUP_PAGES;
            if (bit != 0) {
                space.marks[group] |= bit;
            }
        }
    }
}

static size_t end_of_object(size_t page) {
    for (;; page = next_group(page)) {
        uint64_t ends = space.groups[page / GROUP_PAGES].last >> page % GROUP_PAGES;
        if (ends != 0) {
            return page + (size_t)__builtin_ctzl(ends) + 1;
        }
    }
}

static void make_available(page_group *group, uint64_t bits) {
    group->taken &= ~bits;
    group->invalidated &= ~bits;
    group->last &= ~bits;
    stats.alias_pages -= (uint64_t)__builtin_popcountl(bits);
    stats.reclaimed_pages += (uint64_t)__builtin_popcountl(bits);
}

static void sweep_object(size_t first, size_t end) {
    for (size_t page = first; page < end; page = next_group(page)) {
        if (space.marks[page / GROUP_PAGES] & bits_between(page, end)) {
            stats.retained_pages += end - first;
            return;
        }
    }
    for (size_t page = first; page < end; page = next_group(page)) {
        make_available(&space.groups[page / GROUP_PAGES], bits_between(page, end));
    }
}

void space_sweep(void) {
    for (size_t page = 0, extent = space.extent; page < extent;) {
        page_group *group = &space.groups[page / GROUP_PAGES];
        uint64_t ahead = group->invalidated & bits_between(page, extent);
        bool runs_on = (ahead & ~group->last) >> (GROUP_PAGES - 1);
        if (ahead == 0 || (!runs_on && space.marks[page / GROUP_PAGES] == 0)) {
            make_available(group, ahead);
            page = next_group(page);
        } else {
            size_t first = page - page % GROUP_PAGES + (size_t)__builtin_ctzl(ahead);
            page = end_of_object(first);
            sweep_object(first, page);
        }
    }
    space.cursor = 0;
}

/* If the kernel ignores the discard, the old marks only keep some aliases for longer. */
void space_clear_marks(void) {
    size_t size = space.extent / GROUP_PAGES * sizeof(uint64_t);
    if (size > ab_page_size) {
        ab_discard(space.marks, ab_round_up(size, ab_page_size));
    } else if (size != 0) {
        memset(space.marks, 0, size);
    }
}
