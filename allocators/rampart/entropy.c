#include "entropy.h"

#include <string.h>

#define DRAWS_PER_BLOCK 8

static struct AB_OWN_PAGES {
    ab_cmac_key key;
} read_only;

void rp_entropy_init(void) {
    ab_block secret;
    ab_secret(&secret, sizeof secret);
    ab_cmac_init(&read_only.key, secret, true);
    ab_make_read_only(&read_only, sizeof read_only);
}

void rp_entropy_seed(rp_entropy *entropy) {
    ab_secret(&entropy->counter, sizeof entropy->counter);
    entropy->left = 0;
}

static ab_block next_block(rp_entropy *entropy) {
    entropy->counter += (ab_block){1, 0};
    return ab_aes(&read_only.key, entropy->counter);
}

AB_SLOW void rp_entropy_refill(rp_entropy *entropy) {
    for (size_t i = 0; ab_options.shuffle && i < RP_DRAWS; i += DRAWS_PER_BLOCK) {
        ab_block block = next_block(entropy);
        memcpy(&entropy->draws[i], &block, sizeof block);
    }
}

uint64_t rp_random_word(rp_entropy *entropy) {
    return next_block(entropy)[0];
}
