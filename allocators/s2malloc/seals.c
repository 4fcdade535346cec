#include "seals.h"

/* In the order of the check_unused option. */
enum { CHECK_START, CHECK_WHOLE };

struct s2_seals s2_seals;

void s2_seals_init(void) {
    ab_zeros_init();
    ab_block secret;
    ab_secret(&secret, sizeof secret);
    ab_cmac_init(&s2_seals.canaries.key, secret, AB_CHOSEN(aes, "auto"));
    s2_seals.canaries.keyed = AB_CHOSEN(canary, "keyed");
    size_t most = ab_options.free_canary_bytes != 0 ? ab_options.release_from : 0;
    s2_seals.zero_below = ab_options.zero_below < most ? ab_options.zero_below : most;
}

/* Gives back the whole pages of a slot, and writes zeros to the parts of pages at its ends. */
static void zero_and_release(char *slot, size_t size) {
    size_t head = -(uintptr_t)slot & (ab_page_size - 1);
    head = head < size ? head : size;
    size_t pages = (size - head) & ~(ab_page_size - 1);
    memset(slot, 0, head);
    if (pages != 0) {
        ab_zero_pages(slot + head, pages);
    }
    memset(slot + head + pages, 0, size - head - pages);
}

AB_SLOW uint32_t s2_seal_large(char *slot, size_t size, ab_rng *rng) {
    if (size >= ab_options.release_from) {
        zero_and_release(slot, size);
        return S2_RELEASED;
    }
    size_t length = ab_options.free_canary_bytes;
    uint32_t position = rng != NULL ? ab_random_below(rng, (uint32_t)(size - length + 1)) : 0;
    s2_write_canary(&s2_seals.canaries, slot + position, length, S2_FREE_CANARY);
    return position;
}

static bool keyed_canary_intact(const char *slot, uint32_t record) {
    return s2_canary_intact(&s2_seals.canaries, slot + (record & S2_VALUE_MASK),
                            ab_options.free_canary_bytes, S2_FREE_CANARY);
}

/* A slot that was never used has the kernel's zeros as its seal. By default only its first bytes
 * are read, which is where an overflow from the slot before it would land. */
static inline bool seal_intact(const char *slot, size_t size) {
    if (s2_is_checked_whole(size)) {
        return ab_is_zero(slot, size);
    }
    uint32_t record = AB_LOAD(s2_locate(slot).record);
    if (record == 0) {
        return ab_is_zero(slot, ab_options.check_unused == CHECK_WHOLE ? size : AB_MIN_ALIGNMENT);
    }
    return (record & S2_VALUE_MASK) == S2_RELEASED ? ab_is_zero(slot, size)
                                                   : keyed_canary_intact(slot, record);
}

AB_SLOW __attribute__((flatten)) void s2_check_one_by_one(char *const *slots, size_t count,
                                                          size_t size) {
    for (size_t i = 0; i < count && ab_options.free_canary_bytes != 0; i++) {
        if (!seal_intact(slots[i], size)) {
            ab_report(AB_WRITE_AFTER_FREE, slots[i]);
        }
    }
}

/* ---- Releasing the pages of an idle thread ----
 * A broken seal is the evidence of a write after free, so a sweep leaves it where it is for a later
 * allocation to find. */

/* A slot is DIRTY if it is free and zero, but may still hold pages. The values combine as flags. */
enum { CLEAN = 0, DIRTY = 1, KEPT = 2 };

/* Turns the seal of a free slot into zeros, and says what its pages need. */
static unsigned settle_slot(char *slot, size_t size, s2_record *place, ab_sweep *sweep) {
    uint32_t record = atomic_load_explicit(place, memory_order_acquire);
    uint32_t value = record & S2_VALUE_MASK;
    if ((record & S2_LIVE) != 0 || value == S2_UNSEALED) {
        return KEPT;
    }
    if (record == 0 || value == S2_RELEASED) {
        return CLEAN;
    }
    bool keyed = size >= s2_seals.zero_below;
    if (keyed && !keyed_canary_intact(slot, record)) {
        return KEPT;
    }
    AB_STORE(place, record | S2_RELEASED);
    if (!keyed) {
        return DIRTY;
    }
    zero_and_release(slot, size);
    sweep->released += size;
    return ((uintptr_t)slot | size) % ab_page_size == 0 ? CLEAN : DIRTY;
}

void s2_release_sub_bag(const s2_sub_bag *sub_bag, ab_sweep *sweep) {
    unsigned char needs[S2_SUB_BAG_SLOTS];
    char *start = sub_bag->start;
    size_t size = sub_bag->slot_size, end = size * S2_SUB_BAG_SLOTS;
    for (size_t i = 0; i < S2_SUB_BAG_SLOTS; i++) {
        needs[i] = (unsigned char)settle_slot(start + i * size, size, &sub_bag->records[i], sweep);
        sweep->kept += needs[i] == KEPT ? size : 0;
    }
    /* A page with a dirty slot has been in use, so it is mapped and is not a guard. */
    size_t run = 0;
    for (size_t page = -(uintptr_t)start & (ab_page_size - 1); page <= end; page += ab_page_size) {
        unsigned all = page + ab_page_size <= end ? CLEAN : KEPT;
        for (size_t i = page / size; all < KEPT && i * size < page + ab_page_size; i++) {
            all |= needs[i];
        }
        if (all == DIRTY && ab_is_zero(start + page, ab_page_size)) {
            run += ab_page_size;
        } else if (run != 0) {
            ab_discard(start + page - run, run);
            sweep->released += run;
            run = 0;
        }
    }
}
