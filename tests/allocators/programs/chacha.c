/* Prints the first two blocks of the core's ChaCha20 stream, for the key 00 01 02 ... 1f. */
#include "core/chacha.h"

#include <stdio.h>

int main(void) {
    ab_chacha_key key;
    for (size_t i = 0; i < sizeof key; i++) {
        ((unsigned char *)&key)[i] = (unsigned char)i;
    }
    for (uint64_t counter = 0; counter < 2; counter++) {
        ab_chacha_block block = ab_chacha(&key, counter);
        for (size_t i = 0; i < sizeof block; i++) {
            printf("%02x", ((unsigned char *)&block)[i]);
        }
    }
    return 0;
}
