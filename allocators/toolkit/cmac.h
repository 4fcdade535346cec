/* CMAC with AES-128 (NIST SP 800-38B), on AES-NI, the ARMv8 crypto extension or portable C.
 * The instructions are written as assembly so that they inline into code built for any CPU. */
#ifndef AB_TOOLKIT_CMAC_H
#define AB_TOOLKIT_CMAC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AB_AES_ROUNDS 10

/* One block of the cipher: sixteen bytes in memory order. This assumes a little-endian machine. */
typedef uint64_t ab_block __attribute__((vector_size(16)));

typedef struct {
    ab_block round_keys[AB_AES_ROUNDS + 1];
    ab_block whole_subkey, padded_subkey;
    bool hardware;
} ab_cmac_key;

#pragma GCC visibility push(hidden)

/* Uses the CPU's AES instructions if it has them and `allow_hardware` is set. */
void ab_cmac_init(ab_cmac_key *key, ab_block secret, bool allow_hardware);
ab_block ab_cmac(const ab_cmac_key *key, const void *message, size_t size);
ab_block ab_aes_portable(const ab_cmac_key *key, ab_block block);

#pragma GCC visibility pop

static inline ab_block ab_aes(const ab_cmac_key *key, ab_block block) {
    if (__builtin_expect(!key->hardware, 0)) {
        return ab_aes_portable(key, block);
    }
    const ab_block *keys = key->round_keys;
#if defined(__x86_64__)
    block ^= keys[0];
#pragma GCC unroll 16
    for (int round = 1; round < AB_AES_ROUNDS; round++) {
        __asm__ volatile("aesenc %1, %0" : "+x"(block) : "m"(keys[round]));
    }
    __asm__ volatile("aesenclast %1, %0" : "+x"(block) : "m"(keys[AB_AES_ROUNDS]));
#elif defined(__aarch64__)
#pragma GCC unroll 16
    for (int round = 0; round < AB_AES_ROUNDS - 1; round++) {
        __asm__ volatile(".arch_extension crypto\n aese %0.16b, %1.16b\n aesmc %0.16b, %0.16b"
                         : "+w"(block)
                         : "w"(keys[round]));
    }
    __asm__ volatile(".arch_extension crypto\n aese %0.16b, %1.16b"
                     : "+w"(block)
                     : "w"(keys[AB_AES_ROUNDS - 1]));
    block ^= keys[AB_AES_ROUNDS];
#endif
    return block;
}

/* Gives the same result as ab_cmac for a message of exactly sixteen bytes, and is faster. */
static inline ab_block ab_cmac_block(const ab_cmac_key *key, ab_block message) {
    return ab_aes(key, message ^ key->whole_subkey);
}

#endif
