/* The heap that FreeGuard and Guarder share: equal bags, each of one power-of-two slot size.
 *
 * An address gives its bag by a shift, and its slot's state, one byte of shadow memory, by another.
 * A slot's last byte is its canary. Once written, a canary stays until the process ends, so one
 * thread may check a neighbour's while another frees or reuses that neighbour. */
#ifndef AB_TOOLKIT_BAGS_H
#define AB_TOOLKIT_BAGS_H

#include "atomics.h"

#include <string.h>

#define AB_MIN_SLOT_SHIFT 4
#define AB_MAX_NEIGHBOURS 2

/* LIVE is the only negative state, so its sign makes a mask. */
enum { AB_SLOT_LIVE = -1, AB_SLOT_UNUSED = 0, AB_SLOT_FREED = 1 };
typedef _Atomic int8_t ab_slot_state;

typedef struct {
    uintptr_t shadow; /* plus (address >> shift) is the address of that slot's state */
    uint32_t owner;
    uint32_t shift;
} ab_bag;

typedef enum { AB_CANARY_CONSTANT, AB_CANARY_RANDOM, AB_CANARY_OFF } ab_canary_kind;

typedef struct {
    unsigned bag_shift;
    size_t largest_slot;
    /* How many slots of the largest size the address space must hold for that size to stay. */
    size_t largest_slot_count;
    ab_canary_kind canary;
    unsigned neighbours;
    unsigned guard_percent;
    bool guards_apart; /* never two guards in a row */
    /* How many slots a cursor may hand out that are not used at once. */
    size_t buffered_slots;
} ab_bags_settings;

/* A bump pointer. It hands out slots up to `stop`, and the next guard is already at `guard`. */
typedef struct {
    char *next, *stop, *guard, *bag_end;
    size_t carved;
} ab_cursor;

#pragma GCC visibility push(hidden)

extern struct ab_bags {
    uintptr_t base;
    _Atomic size_t extent; /* every bag below this offset has its entry in the table */
    ab_bag *table;
    size_t largest_slot;
    size_t canary_size;
    unsigned bag_shift;
    unsigned neighbours;
    unsigned char canary;
} ab_bags;

/* The bags and the largest slot come out smaller than asked where address space is short. */
void ab_bags_init(ab_bags_settings settings);
bool ab_cursor_advance(ab_cursor *cursor, unsigned shift, ab_thread *thread);
void ab_bags_check_slowly(char *slot, unsigned shift, const ab_slot_state *state);

#pragma GCC visibility pop

/* A slot that has never been used, or NULL if the heap is full. */
static inline char *ab_cursor_take(ab_cursor *cursor, unsigned shift, ab_thread *thread) {
    if (AB_UNLIKELY(cursor->next == cursor->stop) && !ab_cursor_advance(cursor, shift, thread)) {
        return NULL;
    }
    char *slot = cursor->next;
    cursor->next += (size_t)1 << shift;
    return slot;
}

/* The offset of the last byte that a request needs. Slots are aligned to their size. */
static inline size_t ab_bags_last_byte(size_t size, size_t alignment) {
    return ((size + (size == 0)) + ab_bags.canary_size - 1) | (alignment - 1);
}

static inline unsigned ab_bags_shift_for(size_t last_byte) {
    return 64 - (unsigned)__builtin_clzl(last_byte);
}

static inline bool ab_bags_contain(const void *address) {
    return (uintptr_t)address - ab_bags.base <
           atomic_load_explicit(&ab_bags.extent, memory_order_acquire);
}

static inline const ab_bag *ab_bag_of(const void *address) {
    return &ab_bags.table[((uintptr_t)address - ab_bags.base) >> ab_bags.bag_shift];
}

static inline ab_slot_state *ab_state_of(const ab_bag *bag, const void *address) {
    return (ab_slot_state *)(bag->shadow + ((uintptr_t)address >> bag->shift));
}

static inline bool ab_starts_slot(const ab_bag *bag, const void *address) {
    return (unsigned)__builtin_ctzl((uintptr_t)address) >= bag->shift;
}

static inline _Atomic unsigned char *ab_canary_of(char *slot, unsigned shift) {
    return (_Atomic unsigned char *)(slot + ((size_t)1 << shift) - 1);
}

/* Makes a free slot live. The canary comes first: neighbours check it as soon as they see LIVE. */
static inline void *ab_bags_activate(char *slot, unsigned shift, size_t bytes_to_zero) {
    ab_slot_state *state = ab_state_of(ab_bag_of(slot), slot);
    AB_STORE(ab_canary_of(slot, shift), ab_bags.canary);
    atomic_store_explicit(state, AB_SLOT_LIVE, memory_order_release);
    return bytes_to_zero != 0 ? memset(slot, 0, bytes_to_zero) : slot;
}

/* Non-zero if the slot `distance` away is live and its canary has changed. Any other slot may lie
 * in a guard page, so the mask reads this slot's own canary again in its place. Liveness is close
 * to random, and a branch on it would cost more than the whole check. */
static inline unsigned ab_neighbour_damage(const _Atomic unsigned char *canary, ptrdiff_t size,
                                           const ab_slot_state *state, ptrdiff_t distance,
                                           unsigned expected) {
    ptrdiff_t live = (ptrdiff_t)atomic_load_explicit(state + distance, memory_order_acquire) >> 1;
    return AB_LOAD(canary + ((distance * size) & live)) ^ expected;
}

static inline bool ab_five_canaries_intact(char *slot, unsigned shift, const ab_slot_state *state) {
    const _Atomic unsigned char *canary = ab_canary_of(slot, shift);
    ptrdiff_t size = (ptrdiff_t)1 << shift;
    unsigned expected = ab_bags.canary;
    return ((AB_LOAD(canary) ^ expected) | ab_neighbour_damage(canary, size, state, -2, expected) |
            ab_neighbour_damage(canary, size, state, -1, expected) |
            ab_neighbour_damage(canary, size, state, 1, expected) |
            ab_neighbour_damage(canary, size, state, 2, expected)) == 0;
}

/* Checks a pointer passed to free, and the canaries around it, and marks its slot as freed. False
 * if the call is to be ignored. */
static inline bool ab_bags_retire(const ab_bag *bag, char *block) {
    unsigned shift = bag->shift;
    ab_slot_state *state = ab_state_of(bag, block);
    int8_t seen = ab_starts_slot(bag, block) ? AB_LOAD(state) : AB_SLOT_UNUSED;
    if (AB_UNLIKELY(seen != AB_SLOT_LIVE || !AB_CLAIM(state, seen, AB_SLOT_FREED))) {
        ab_report_bad_free(block, seen != AB_SLOT_UNUSED);
        return false;
    }
    if (AB_UNLIKELY(ab_bags.neighbours != AB_MAX_NEIGHBOURS ||
                    !ab_five_canaries_intact(block, shift, state))) {
        ab_bags_check_slowly(block, shift, state);
    }
    return true;
}

static inline size_t ab_bags_capacity(const ab_bag *bag) {
    return ((size_t)1 << bag->shift) - ab_bags.canary_size;
}

/* The next two serve large objects as well, and so are whole plugin hooks. */
static inline size_t ab_bags_usable_size(const void *block) {
    if (!ab_bags_contain(block)) {
        return ab_large_usable_size(block);
    }
    const ab_bag *bag = ab_bag_of(block);
    bool live = ab_starts_slot(bag, block) && AB_LOAD(ab_state_of(bag, block)) == AB_SLOT_LIVE;
    return live ? ab_bags_capacity(bag) : AB_NOT_A_BLOCK;
}

/* A block stays where it is if it still fits, unless a slot an eighth of the size would do. */
static inline void *ab_bags_resize(void *block, size_t size) {
    size_t last_byte = ab_bags_last_byte(size, AB_MIN_ALIGNMENT);
    if (!ab_bags_contain(block)) {
        return last_byte >= ab_bags.largest_slot ? ab_large_resize(block, size) : NULL;
    }
    unsigned needed = ab_bags_shift_for(last_byte), present = ab_bag_of(block)->shift;
    return needed <= present && needed + 3 > present ? block : NULL;
}

#endif
