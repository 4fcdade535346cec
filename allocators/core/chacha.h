/* The ChaCha20 block function, with a 64-bit block counter and a nonce of zero. */
#ifndef AB_CHACHA_H
#define AB_CHACHA_H

#include <stdint.h>
#include <string.h>

typedef struct {
    uint32_t words[8];
} ab_chacha_key;

typedef struct {
    uint32_t words[16];
} ab_chacha_block;

static inline void ab_chacha_mix(uint32_t *sum, uint32_t addend, uint32_t *rotated, unsigned bits) {
    *sum += addend;
    *rotated ^= *sum;
    *rotated = *rotated << bits | *rotated >> (32 - bits);
}

static inline ab_chacha_block ab_chacha(const ab_chacha_key *key, uint64_t counter) {
    ab_chacha_block input = {{0x61707865, 0x3320646e, 0x79622d32, 0x6b206574}};
    memcpy(input.words + 4, key, sizeof *key);
    memcpy(input.words + 12, &counter, sizeof counter);
    ab_chacha_block block = input;
    for (unsigned round = 0; round < 20; round++) {
        unsigned slant = round % 2; /* rounds take the columns and the diagonals in turn */
        for (unsigned i = 0; i < 4; i++) {
            uint32_t *a = &block.words[i], *b = &block.words[4 + (i + slant) % 4];
            uint32_t *c = &block.words[8 + (i + 2 * slant) % 4];
            uint32_t *d = &block.words[12 + (i + 3 * slant) % 4];
            ab_chacha_mix(a, *b, d, 16);
            ab_chacha_mix(c, *d, b, 12);
            ab_chacha_mix(a, *b, d, 8);
            ab_chacha_mix(c, *d, b, 7);
        }
    }
    for (unsigned i = 0; i < 16; i++) {
        block.words[i] += input.words[i];
    }
    return block;
}

#endif
