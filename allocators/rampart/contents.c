#include "contents.h"

#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define PIECE ((size_t)4096)

bool rp_checks_freed;

/* Defines `name` to test `size` bytes, at least `width`. The first and last vectors overlap those
 * between them, which are aligned and taken four at a time. */
#define DEFINE_SCAN(name, width, attributes, is_zero)                                              \
    attributes static bool name(const char *start, size_t size) {                                  \
        typedef long long vector __attribute__((vector_size(width), aligned(1)));                  \
        const size_t step = width;                                                                 \
        const char *last = start + size - step;                                                    \
        vector seen = AT(start) | AT(last);                                                        \
        start += step - (uintptr_t)start % step;                                                   \
        for (; start + 3 * step < last; start += 4 * step) {                                       \
            seen |= AT(start) | AT(start + step) | AT(start + 2 * step) | AT(start + 3 * step);    \
        }                                                                                          \
        seen |= AT(before(start, last)) | AT(before(start + step, last)) |                         \
                AT(before(start + 2 * step, last));                                                \
        return is_zero;                                                                            \
    }
#define AT(place) (*(const vector *)(place))

static inline const char *before(const char *place, const char *limit) {
    return place < limit ? place : limit;
}

DEFINE_SCAN(scan_16, 16, , (seen[0] | seen[1]) == 0)

#if defined(__x86_64__)
DEFINE_SCAN(scan_32, 32, __attribute__((target("avx2"))), _mm256_testz_si256(seen, seen))
static bool has_avx2;
#endif

void rp_contents_init(void) {
    rp_checks_freed = ab_options.wipe && ab_options.check_freed;
#if defined(__x86_64__)
    __builtin_cpu_init();
    has_avx2 = __builtin_cpu_supports("avx2");
#endif
}

AB_SLOW static bool scan_short(const char *start, size_t size) {
    if (size >= 16) {
        return scan_16(start, size);
    }
    char seen = 0;
    for (size_t i = 0; i < size; i++) {
        seen = (char)(seen | start[i]);
    }
    return seen == 0;
}

bool rp_is_zero(const char *start, size_t size) {
#if defined(__x86_64__)
    if (AB_LIKELY(has_avx2 && size >= 32)) {
        return scan_32(start, size);
    }
#endif
    return scan_short(start, size);
}

AB_SLOW static void wipe_used_pieces(char *start, size_t size) {
    for (char *end = start + size; start < end; start += size) {
        size = PIECE - (uintptr_t)start % PIECE;
        size = size < (size_t)(end - start) ? size : (size_t)(end - start);
        if (*start != 0 || !rp_is_zero(start, size)) {
            memset(start, 0, size);
        }
    }
}

void rp_wipe(char *start, size_t size) {
    if (AB_LIKELY(size <= 4 * PIECE)) {
        memset(start, 0, size);
    } else {
        wipe_used_pieces(start, size);
    }
}
