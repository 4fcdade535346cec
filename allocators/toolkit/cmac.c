/* Key expansion and the portable cipher, after FIPS 197. The portable path looks up a table by
 * secret bytes, so unlike the instructions it is open to cache-timing attacks. */
#include "cmac.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define BLOCK_BYTES 16

typedef union {
    ab_block block;
    uint8_t bytes[BLOCK_BYTES];
} state;

static uint8_t sbox[256];

static bool cpu_has_aes(void) {
#if defined(__x86_64__)
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_AES) != 0;
#elif defined(__aarch64__)
    return (getauxval(AT_HWCAP) & HWCAP_AES) != 0;
#else
    return false;
#endif
}

/* Multiplication by x in the cipher's field. */
static uint8_t times_two(uint8_t value) {
    return (uint8_t)((value << 1) ^ (value & 0x80 ? 0x1b : 0));
}

/* Each entry is an affine map of the byte's inverse. The powers of 3 run through every non-zero
 * byte, and the inverse of 3^i is 3^(255 - i). */
static void fill_sbox(void) {
    uint8_t powers[256] = {1};
    for (int i = 1; i < 256; i++) {
        powers[i] = powers[i - 1] ^ times_two(powers[i - 1]);
    }
    sbox[0] = 0x63;
    for (int i = 0; i < 255; i++) {
        unsigned inverse = powers[255 - i];
        unsigned spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;
        sbox[powers[i]] = (uint8_t)(spread ^ spread >> 8 ^ 0x63);
    }
}

static void expand_key(ab_cmac_key *key, ab_block secret) {
    state current = {secret};
    uint8_t constant = 1;
    key->round_keys[0] = secret;
    for (int round = 1; round <= AB_AES_ROUNDS; round++) {
        for (int i = 0; i < 4; i++) {
            current.bytes[i] ^= sbox[current.bytes[12 + (i + 1) % 4]];
        }
        current.bytes[0] ^= constant;
        for (int i = 4; i < BLOCK_BYTES; i++) {
            current.bytes[i] ^= current.bytes[i - 4];
        }
        key->round_keys[round] = current.block;
        constant = times_two(constant);
    }
}

static void mix_column(uint8_t *column) {
    uint8_t first = column[0], all = column[0] ^ column[1] ^ column[2] ^ column[3];
    for (int row = 0; row < 4; row++) {
        column[row] ^= all ^ times_two(column[row] ^ (row < 3 ? column[row + 1] : first));
    }
}

__attribute__((noinline)) ab_block ab_aes_portable(const ab_cmac_key *key, ab_block block) {
    state current = {block ^ key->round_keys[0]};
    for (int round = 1; round <= AB_AES_ROUNDS; round++) {
        state next;
        for (int i = 0; i < BLOCK_BYTES; i++) {
            /* Row r, which is i % 4, comes from r columns further on. */
            next.bytes[i] = sbox[current.bytes[(i + 4 * (i % 4)) % BLOCK_BYTES]];
        }
        for (int column = 0; column < BLOCK_BYTES && round < AB_AES_ROUNDS; column += 4) {
            mix_column(next.bytes + column);
        }
        current.block = next.block ^ key->round_keys[round];
    }
    return current.block;
}

/* Multiplication by x in GF(2^128), with the first byte the most significant. */
static ab_block doubled(ab_block block) {
    state in = {block}, out;
    for (int i = 0; i < BLOCK_BYTES - 1; i++) {
        out.bytes[i] = (uint8_t)(in.bytes[i] << 1 | in.bytes[i + 1] >> 7);
    }
    out.bytes[15] = (uint8_t)(in.bytes[15] << 1 ^ (in.bytes[0] & 0x80 ? 0x87 : 0));
    return out.block;
}

void ab_cmac_init(ab_cmac_key *key, ab_block secret, bool allow_hardware) {
    fill_sbox();
    expand_key(key, secret);
    key->hardware = allow_hardware && cpu_has_aes();
    key->whole_subkey = doubled(ab_aes(key, (ab_block){0, 0}));
    key->padded_subkey = doubled(key->whole_subkey);
}

ab_block ab_cmac(const ab_cmac_key *key, const void *message, size_t size) {
    const uint8_t *next = message;
    ab_block chain = {0, 0};
    for (; size > BLOCK_BYTES; size -= BLOCK_BYTES, next += BLOCK_BYTES) {
        ab_block block;
        memcpy(&block, next, BLOCK_BYTES);
        chain = ab_aes(key, chain ^ block);
    }
    state last = {{0, 0}};
    memcpy(last.bytes, next, size);
    if (size == BLOCK_BYTES) {
        return ab_cmac_block(key, chain ^ last.block);
    }
    last.bytes[size] = 0x80;
    return ab_aes(key, chain ^ last.block ^ key->padded_subkey);
}
