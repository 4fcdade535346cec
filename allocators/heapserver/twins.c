#include "twins.h"

#include "protocol.h"

#define CAPACITY ((size_t)1 << 35)

static ab_region regions[2];
static size_t used;

void twins_open(void) {
    ab_region_open(&regions[0], CAPACITY);
    if (ab_options.mode == PROTECTED) {
        ab_region_open(&regions[1], CAPACITY);
    }
}

twins twins_allocate(size_t size) {
    size = ab_round_up(size, ab_page_size);
    bool protect = ab_options.mode == PROTECTED;
    size_t guard = protect ? ab_page_size : 0, start = used + guard, end = start + size + guard;
    if (!ab_region_grow(&regions[0], end) || !ab_region_grow(&regions[protect], end)) {
        return (twins){0};
    }
    for (int copy = 0; protect && copy < 2; copy++) {
        if (used == 0) { /* otherwise the last piece's guard serves */
            ab_guard(regions[copy].base, guard);
        }
        ab_guard(regions[copy].base + start + size, guard);
    }
    used = start + size;
    return (twins){regions[0].base + start, regions[protect].base + start};
}
