/* The heap that FreeGuard and Guarder share. It is a sequence of bags, and each bag belongs to one
 * thread and holds slots of one power-of-two size.
 *
 * The heap is divided into equal granules, and a bag is a whole number of them. A shift of an
 * address therefore finds its bag in a table, and a second shift finds its slot's state, which is
 * one byte of shadow memory. The last byte of a slot is its canary. Freeing a slot leaves the
 * canary in place, so one thread may check a neighbour while another frees or reuses it. */
#ifndef AB_TOOLKIT_BAGS_H
#define AB_TOOLKIT_BAGS_H

#include "idle.h"

#include <string.h>

#define AB_MIN_SLOT_SHIFT 4
#define AB_MAX_NEIGHBOURS 2

/* LIVE is the only negative state, so its sign makes a mask. The other states are sets of flags,
 * and only big slots use the last two. */
enum {
    AB_SLOT_LIVE = -1,
    AB_SLOT_UNUSED = 0,
    AB_SLOT_FREED = 1,
    AB_SLOT_GUARD = 2,
    AB_SLOT_MAPPED = 4,
};
typedef _Atomic int8_t ab_slot_state;

/* An entry of the table. Every granule of a bag has a copy. */
typedef struct {
    uintptr_t shadow; /* a slot's state is at this address plus (the slot's address >> shift) */
    uint32_t owner;
    uint32_t shift;
} ab_bag;

/* The extent of a bag, in the list of its owner's bags. */
typedef struct ab_bag_range {
    const struct ab_bag_range *older;
    char *start, *end;
} ab_bag_range;

/* Part of a plugin's per-thread state. */
typedef struct {
    ab_activity activity;
    const ab_bag_range *_Atomic newest;
} ab_bag_owner;

typedef enum { AB_CANARY_CONSTANT, AB_CANARY_RANDOM, AB_CANARY_OFF } ab_canary_kind;

typedef struct {
    size_t owner_offset; /* of the ab_bag_owner within the per-thread state */
    unsigned bag_shift;
    bool growing_bags; /* a cursor's first bags are small, and later ones approach the full size */
    size_t largest_slot;
    /* The largest slot is halved until the address space can hold this many of them. */
    size_t largest_slot_count;
    /* Slots of at least 2^big_shift bytes are big, and hold no memory while they are free. With
     * unmap_big they are not even mapped then. A shift of 0 makes no slot big. */
    unsigned big_shift;
    bool unmap_big;
    ab_canary_kind canary;
    unsigned neighbours;
    unsigned guard_percent;
    bool guards_apart; /* two guards never follow each other */
    /* How many slots the plugin takes from a cursor before it uses any of them. */
    size_t buffered_slots;
    bool destroy_on_free;
    bool release_idle;
} ab_bags_settings;

/* A bump pointer. It hands out slots up to `stop`, and the next guard is already at `guard`. */
typedef struct {
    char *next, *stop, *guard, *bag_end;
    size_t carved; /* the bytes that it has passed, in all of its bags */
} ab_cursor;

#pragma GCC visibility push(hidden)

extern struct ab_bags {
    uintptr_t base;
    _Atomic size_t extent; /* every granule below this offset has its entry in the table */
    ab_bag *table;
    size_t canary_size;
    unsigned granule_shift;
    unsigned char canary;
    ab_bags_settings settings;
} ab_bags;

/* Call after ab_threads_enable. The bags and the largest slot come out smaller than the settings
 * ask where address space is short. */
void ab_bags_init(ab_bags_settings settings);
bool ab_cursor_advance(ab_cursor *cursor, unsigned shift, ab_thread *thread);
void ab_bags_check_slowly(char *slot, unsigned shift, const ab_slot_state *state);

/* These are in bags_big.c. The second returns NULL if the slot cannot be mapped, and leaves it
 * free. The third checks and frees a big slot, and gives its memory back. */
void ab_big_init(void);
void *ab_big_activate(char *slot, unsigned shift, size_t bytes_to_zero);
bool ab_big_retire(const ab_bag *bag, char *block);

/* These are in bags_memory.c. They serve ab_plugin_usage, and a sweep of idle threads. */
void ab_bags_usage(ab_usage *usage);
void ab_bags_release_pages(ab_thread *thread, ab_sweep *sweep);

#pragma GCC visibility pop

static inline ab_bag_owner *ab_bag_owner_of(ab_thread *thread) {
    return (ab_bag_owner *)((char *)thread + ab_bags.settings.owner_offset);
}

/* Returns a slot that has never been used, or NULL if the heap is full. */
static inline char *ab_cursor_take(ab_cursor *cursor, unsigned shift, ab_thread *thread) {
    if (AB_UNLIKELY(cursor->next == cursor->stop) && !ab_cursor_advance(cursor, shift, thread)) {
        return NULL;
    }
    char *slot = cursor->next;
    cursor->next += (size_t)1 << shift;
    return slot;
}

/* Returns the offset of the last byte that a request needs. Slots are aligned to their size, so an
 * alignment only sets a minimum size. */
static inline size_t ab_bags_last_byte(size_t size, size_t alignment) {
    return ((size + (size == 0)) + ab_bags.canary_size - 1) | (alignment - 1);
}

static inline bool ab_bags_can_hold(size_t last_byte) {
    return last_byte < ab_bags.settings.largest_slot;
}

static inline unsigned ab_bags_shift_for(size_t last_byte) {
    return 64 - (unsigned)__builtin_clzl(last_byte);
}

static inline bool ab_is_big(unsigned shift) {
    return shift >= ab_bags.settings.big_shift;
}

static inline bool ab_bags_contain(const void *address) {
    return (uintptr_t)address - ab_bags.base <
           atomic_load_explicit(&ab_bags.extent, memory_order_acquire);
}

static inline const ab_bag *ab_bag_of(const void *address) {
    return &ab_bags.table[((uintptr_t)address - ab_bags.base) >> ab_bags.granule_shift];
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

static inline size_t ab_bags_capacity(const ab_bag *bag) {
    return ((size_t)1 << bag->shift) - ab_bags.canary_size;
}

/* The canary is written first, because neighbours check it as soon as they see the slot live. */
static inline void ab_mark_live(char *slot, unsigned shift) {
    ab_slot_state *state = ab_state_of(ab_bag_of(slot), slot);
    AB_STORE(ab_canary_of(slot, shift), ab_bags.canary);
    atomic_store_explicit(state, AB_SLOT_LIVE, memory_order_release);
}

/* Makes a free slot live, unless it is big. A sweep discards the pages that hold no live slot, so
 * none may run between the writing of the canary and of the state. */
static inline void *ab_bags_activate(ab_bag_owner *self, char *slot, unsigned shift,
                                     size_t bytes_to_zero) {
    ab_idle_enter(&self->activity);
    ab_mark_live(slot, shift);
    ab_idle_leave(&self->activity);
    return bytes_to_zero != 0 ? memset(slot, 0, bytes_to_zero) : slot;
}

/* Returns non-zero if the slot `distance` away is live and its canary has changed. A slot that is
 * not live may lie in a guard page, so the mask makes the load read this slot's own canary instead.
 * Whether a neighbour is live is close to random, and a branch on it would cost more than the whole
 * check. */
static inline unsigned ab_neighbour_damage(const _Atomic unsigned char *canary, ptrdiff_t size,
                                           const ab_slot_state *state, ptrdiff_t distance,
                                           unsigned expected) {
    ptrdiff_t live = (ptrdiff_t)atomic_load_explicit(state + distance, memory_order_acquire) >> 7;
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

/* Checks a pointer that was passed to free, and the canaries around it, and then marks its slot as
 * freed. The checks come first, because a sweep may discard a freed slot at once. Returns the state
 * that the slot was in, which is AB_SLOT_LIVE only if the free is valid. */
static inline int8_t ab_bags_claim(const ab_bag *bag, char *block) {
    unsigned shift = bag->shift;
    ab_slot_state *state = ab_state_of(bag, block);
    int8_t seen = ab_starts_slot(bag, block) ? AB_LOAD(state) : AB_SLOT_UNUSED;
    if (AB_UNLIKELY(seen != AB_SLOT_LIVE)) {
        return seen;
    }
    if (AB_UNLIKELY(ab_bags.settings.neighbours != AB_MAX_NEIGHBOURS ||
                    !ab_five_canaries_intact(block, shift, state))) {
        ab_bags_check_slowly(block, shift, state);
    }
    return AB_LIKELY(AB_CLAIM(state, seen, AB_SLOT_FREED)) ? AB_SLOT_LIVE : AB_SLOT_FREED;
}

/* Takes what ab_bags_claim returned, and reports the free unless it was valid. */
static inline bool ab_bags_accept(const char *block, int8_t seen) {
    if (AB_UNLIKELY(seen != AB_SLOT_LIVE)) {
        ab_report_bad_free(block, (seen & AB_SLOT_FREED) != 0);
    }
    return seen == AB_SLOT_LIVE;
}

/* Does all of a free but choose where the slot waits. Returns the slot's bag if the plugin should
 * now keep the slot for reuse, and NULL for a large object or a call that is to be ignored. */
static inline const ab_bag *ab_bags_retire(char *block) {
    if (AB_UNLIKELY(!ab_bags_contain(block))) {
        ab_large_release(block);
        return NULL;
    }
    const ab_bag *bag = ab_bag_of(block);
    if (AB_UNLIKELY(ab_is_big(bag->shift))) {
        return ab_big_retire(bag, block) ? bag : NULL;
    }
    if (AB_UNLIKELY(!ab_bags_accept(block, ab_bags_claim(bag, block)))) {
        return NULL;
    }
    if (AB_UNLIKELY(ab_bags.settings.destroy_on_free)) {
        memset(block, 0, ab_bags_capacity(bag));
    }
    return bag;
}

/* The next two functions serve large objects as well, so each is a whole plugin hook. */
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
        return ab_bags_can_hold(last_byte) ? NULL : ab_large_resize(block, size);
    }
    unsigned needed = ab_bags_shift_for(last_byte), present = ab_bag_of(block)->shift;
    return needed <= present && needed + 3 > present ? block : NULL;
}

#endif
