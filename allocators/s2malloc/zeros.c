#include "zeros.h"

/* Defines `name` to OR together every vector of each slot. Slots are read side by side, so that
 * their cache misses overlap and there is one loop exit to predict. The last vector may overlap
 * the one before it; `size` is at least `width`. */
#define DEFINE_SCAN(name, width, attributes)                                                       \
    attributes static inline bool name(char *const *slots, size_t count, size_t size) {            \
        typedef uint64_t vector __attribute__((vector_size(width), aligned(16)));                  \
        vector seen = {0};                                                                         \
        size_t last = size - (width);                                                              \
        for (; count >= 5; count -= 5, slots += 5) {                                               \
            const char *a = slots[0], *b = slots[1], *c = slots[2], *d = slots[3], *e = slots[4];  \
            seen |= AT(a, last) | AT(b, last) | AT(c, last) | AT(d, last) | AT(e, last);           \
            for (size_t i = 0; i < last; i += (width)) {                                           \
                seen |= AT(a, i) | AT(b, i) | AT(c, i) | AT(d, i) | AT(e, i);                      \
            }                                                                                      \
        }                                                                                          \
        for (; count > 0; count--, slots++) {                                                      \
            seen |= AT(*slots, last);                                                              \
            for (size_t i = 0; i < last; i += (width)) {                                           \
                seen |= AT(*slots, i);                                                             \
            }                                                                                      \
        }                                                                                          \
        uint64_t any = 0;                                                                          \
        for (size_t lane = 0; lane < (width) / 8; lane++) {                                        \
            any |= seen[lane];                                                                     \
        }                                                                                          \
        return any == 0;                                                                           \
    }
#define AT(slot, offset) (*(const vector *)((slot) + (offset)))

DEFINE_SCAN(scan_16, 16, )

#if defined(__x86_64__)
DEFINE_SCAN(scan_32, 32, __attribute__((target("avx2"))))
static bool has_avx2;
#endif

void s2_zeros_init(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    has_avx2 = __builtin_cpu_supports("avx2");
#endif
}

bool s2_all_zero(char *const *slots, size_t count, size_t size) {
#if defined(__x86_64__)
    if (AB_LIKELY(has_avx2) && size >= 32) {
        return scan_32(slots, count, size);
    }
#endif
    return scan_16(slots, count, size);
}
