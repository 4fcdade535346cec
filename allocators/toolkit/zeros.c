#include "zeros.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define AT(place) (*(const vector *)(place))

static inline const char *before(const char *place, const char *limit) {
    return place < limit ? place : limit;
}

/* Defines `name` to test `size` bytes, which is at least `width`. The first and last vectors
 * overlap those between them, which are aligned and are read four at a time. */
#define DEFINE_RANGE_SCAN(name, width, attributes, is_zero)                                        \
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

/* Defines `name` to OR together every vector of each slot. Slots are read side by side, so that
 * their cache misses overlap and there is one loop exit to predict. The last vector may overlap
 * the one before it; `size` is at least `width`. */
#define DEFINE_SLOTS_SCAN(name, width, attributes)                                                 \
    attributes static inline bool name(char *const *slots, size_t count, size_t size) {            \
        typedef uint64_t vector __attribute__((vector_size(width), aligned(16)));                  \
        vector seen = {0};                                                                         \
        size_t last = size - (width);                                                              \
        for (; count >= 5; count -= 5, slots += 5) {                                               \
            const char *a = slots[0], *b = slots[1], *c = slots[2], *d = slots[3], *e = slots[4];  \
            seen |= AT(a + last) | AT(b + last) | AT(c + last) | AT(d + last) | AT(e + last);      \
            for (size_t i = 0; i < last; i += (width)) {                                           \
                seen |= AT(a + i) | AT(b + i) | AT(c + i) | AT(d + i) | AT(e + i);                 \
            }                                                                                      \
        }                                                                                          \
        for (; count > 0; count--, slots++) {                                                      \
            seen |= AT(*slots + last);                                                             \
            for (size_t i = 0; i < last; i += (width)) {                                           \
                seen |= AT(*slots + i);                                                            \
            }                                                                                      \
        }                                                                                          \
        uint64_t any = 0;                                                                          \
        for (size_t lane = 0; lane < (width) / 8; lane++) {                                        \
            any |= seen[lane];                                                                     \
        }                                                                                          \
        return any == 0;                                                                           \
    }

DEFINE_RANGE_SCAN(scan_range_16, 16, , (seen[0] | seen[1]) == 0)
DEFINE_SLOTS_SCAN(scan_slots_16, 16, )

#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2")))
DEFINE_RANGE_SCAN(scan_range_32, 32, AVX2, _mm256_testz_si256(seen, seen))
DEFINE_SLOTS_SCAN(scan_slots_32, 32, AVX2)
bool ab_has_avx2;
#endif

void ab_zeros_init(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    ab_has_avx2 = __builtin_cpu_supports("avx2");
#endif
}

AB_SLOW static bool scan_without_avx2(const char *start, size_t size) {
    if (size >= 16) {
        return scan_range_16(start, size);
    }
    char seen = 0;
    for (size_t i = 0; i < size; i++) {
        seen = (char)(seen | start[i]);
    }
    return seen == 0;
}

bool ab_is_zero(const char *start, size_t size) {
#if defined(__x86_64__)
    if (AB_LIKELY(ab_has_avx2 && size >= 32)) {
        return scan_range_32(start, size);
    }
#endif
    return scan_without_avx2(start, size);
}

bool ab_slots_are_zero(char *const *slots, size_t count, size_t size) {
#if defined(__x86_64__)
    if (AB_LIKELY(ab_has_avx2) && size >= 32) {
        return scan_slots_32(slots, count, size);
    }
#endif
    return scan_slots_16(slots, count, size);
}
