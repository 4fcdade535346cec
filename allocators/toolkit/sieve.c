#include "sieve.h"

#include "zeros.h"

#define RACY __attribute__((no_sanitize("thread")))

/* Whether a word is a pointer cannot be predicted, so every word is stored, and the next one
 * overwrites it if it was not. */
RACY static inline size_t sieve_words(const uintptr_t *words, size_t count, uintptr_t start,
                                      size_t size, uintptr_t *found) {
    size_t length = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        found[length] = (words[i] & AB_ADDRESS_BITS) - start;
        length += found[length] < size;
    }
    return length;
}

#if defined(__x86_64__)
#include <immintrin.h>

#define LANES 4
#define GROUP 4 /* vectors that are passed over together if none of them holds a pointer */

/* For each set of lanes, the order of 32-bit halves that moves those lanes to the front. */
#define LANE(number) ((uint64_t)(2 * (number) + 1) << 32 | (uint64_t)2 * (number))
static const _Alignas(32) uint64_t to_front[1 << LANES][LANES] = {
    {0},
    {LANE(0)},
    {LANE(1)},
    {LANE(0), LANE(1)},
    {LANE(2)},
    {LANE(0), LANE(2)},
    {LANE(1), LANE(2)},
    {LANE(0), LANE(1), LANE(2)},
    {LANE(3)},
    {LANE(0), LANE(3)},
    {LANE(1), LANE(3)},
    {LANE(0), LANE(1), LANE(3)},
    {LANE(2), LANE(3)},
    {LANE(0), LANE(2), LANE(3)},
    {LANE(1), LANE(2), LANE(3)},
    {LANE(0), LANE(1), LANE(2), LANE(3)},
};

RACY __attribute__((target("avx2,popcnt"))) static size_t
sieve_vectors(const uintptr_t *words, size_t count, uintptr_t start, size_t size,
              uintptr_t *found) {
    typedef long long vector __attribute__((vector_size(32), aligned(8)));
    size_t length = 0;
    for (; count >= (size_t)GROUP * LANES; count -= (size_t)GROUP * LANES) {
        vector offsets[GROUP], inside[GROUP], any = {0};
#pragma GCC unroll 4
        for (int i = 0; i < GROUP; i++, words += LANES) {
            offsets[i] = (*(const vector *)words & (long long)AB_ADDRESS_BITS) - (long long)start;
            /* The top bit is set if the offset is not negative, and is less than the size. */
            inside[i] = ~offsets[i] & (offsets[i] - (long long)size);
            any |= inside[i];
        }
        if (_mm256_movemask_pd((__m256d)any) == 0) {
            continue;
        }
#pragma GCC unroll 4
        for (int i = 0; i < GROUP; i++) {
            unsigned lanes = (unsigned)_mm256_movemask_pd((__m256d)inside[i]);
            *(vector *)(found + length) =
                _mm256_permutevar8x32_epi32(offsets[i], *(const __m256i *)to_front[lanes]);
            length += (size_t)__builtin_popcount(lanes);
        }
    }
    return length + sieve_words(words, count, start, size, found + length);
}
#endif

RACY size_t ab_sieve(const uintptr_t *words, size_t count, uintptr_t start, size_t size,
                     uintptr_t *found) {
#if defined(__x86_64__)
    if (AB_LIKELY(ab_has_avx2)) {
        return sieve_vectors(words, count, start, size, found);
    }
#endif
    return sieve_words(words, count, start, size, found);
}
