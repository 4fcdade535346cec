/* Keyed canaries. Each is the leading bytes of the CMAC of its own address. */
#ifndef S2_CANARIES_H
#define S2_CANARIES_H

#include "allocbench.h"
#include "toolkit/cmac.h"

#include <string.h>

/* The kind is part of the message, so a leaked canary of one kind says nothing about the other. */
typedef enum { S2_HEAP_CANARY = 1, S2_FREE_CANARY = 2 } s2_canary_kind;

#define S2_CONSTANT_CANARY 0x7B7B7B7B7B7B7B7BULL

typedef struct {
    ab_cmac_key key;
    bool keyed;
} s2_canaries;

static inline ab_block s2_canary_at(const s2_canaries *canaries, const char *place,
                                    s2_canary_kind kind) {
    if (AB_UNLIKELY(!canaries->keyed)) {
        return (ab_block){S2_CONSTANT_CANARY, S2_CONSTANT_CANARY};
    }
    return ab_cmac_block(&canaries->key, (ab_block){(uintptr_t)place, kind});
}

/* Returns the paper's length for a kind. Canaries of this length are handled without a call. */
static inline size_t s2_usual_length(s2_canary_kind kind) {
    return kind == S2_HEAP_CANARY ? 1 : 8;
}

AB_SLOW static void s2_write_any_length(char *place, ab_block value, size_t length) {
    memcpy(place, &value, length);
}

AB_SLOW static bool s2_matches_any_length(const char *place, ab_block value, size_t length) {
    return memcmp(place, &value, length) == 0;
}

static inline void s2_write_canary(const s2_canaries *canaries, char *place, size_t length,
                                   s2_canary_kind kind) {
    if (AB_LIKELY(length == s2_usual_length(kind))) {
        uint64_t value = s2_canary_at(canaries, place, kind)[0];
        memcpy(place, &value, s2_usual_length(kind));
    } else if (length != 0) {
        s2_write_any_length(place, s2_canary_at(canaries, place, kind), length);
    }
}

static inline void s2_erase_canary(char *place, size_t length) {
    if (AB_LIKELY(length == 1)) {
        *place = 0;
    } else {
        s2_write_any_length(place, (ab_block){0, 0}, length);
    }
}

static inline bool s2_canary_intact(const s2_canaries *canaries, const char *place, size_t length,
                                    s2_canary_kind kind) {
    if (AB_LIKELY(length == s2_usual_length(kind))) {
        uint64_t value = s2_canary_at(canaries, place, kind)[0];
        return memcmp(place, &value, s2_usual_length(kind)) == 0;
    }
    return length == 0 || s2_matches_any_length(place, s2_canary_at(canaries, place, kind), length);
}

#endif
