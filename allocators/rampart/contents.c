#include "contents.h"

#define PIECE ((size_t)4096)

bool rp_checks_freed;

void rp_contents_init(void) {
    rp_checks_freed = ab_options.wipe && ab_options.check_freed;
    ab_zeros_init();
}

/* Used pieces that follow one another are filled by one call. */
AB_SLOW static void wipe_used_pieces(char *start, size_t size) {
    char *unwiped = start;
    for (char *end = start + size; start < end; start += size) {
        size = PIECE - (uintptr_t)start % PIECE;
        size = size < (size_t)(end - start) ? size : (size_t)(end - start);
        if (*start == 0 && ab_is_zero(start, size)) {
            ab_unchecked.fill(unwiped, 0, (size_t)(start - unwiped));
            unwiped = start + size;
        }
    }
    ab_unchecked.fill(unwiped, 0, (size_t)(start - unwiped));
}

void rp_wipe(char *start, size_t size) {
    if (AB_LIKELY(size <= 4 * PIECE)) {
        ab_unchecked.fill(start, 0, size);
    } else {
        wipe_used_pieces(start, size);
    }
}

const char *rp_first_nonzero(const char *start, size_t size) {
    while (size-- > 1 && *start == 0) {
        start++;
    }
    return start;
}
