#include "small.h"

#include "caches.h"
#include "toolkit/atomics.h"
#include "toolkit/unchecked.h"

/* For each class, the index of an object's last entry. */
static uint8_t last_entry[CLASS_COUNT];

void small_init(void) {
    for (unsigned class = 0; class < CLASS_COUNT; class++) {
        last_entry[class] = (uint8_t)((ab_class_size(class) >> class_alignment_log2(class)) - 1);
    }
}

/* ---- Entries ---- */

/* Writes the entries from 0 to `last`, which is at most 6. It writes some of them twice instead of
 * looping, because the end of a loop would be mispredicted whenever sizes alternate. Every caller
 * passes a constant `stride`. */
static inline void repeat(unsigned char *entries, size_t last, const void *entry, size_t stride) {
    __builtin_memcpy(entries, entry, stride);
    __builtin_memcpy(entries + last / 2 * stride, entry, stride);
    __builtin_memcpy(entries + last * stride, entry, stride);
    if (last > 2) {
        __builtin_memcpy(entries + stride, entry, stride);
        __builtin_memcpy(entries + 2 * stride, entry, stride);
        __builtin_memcpy(entries + (last - 2) * stride, entry, stride);
        __builtin_memcpy(entries + (last - 1) * stride, entry, stride);
    }
}

static inline void write_entries(const char *block, unsigned class, size_t size, uint64_t value) {
    uintptr_t address = (uintptr_t)block;
    uint64_t page = __atomic_load_n(table_slot(address), __ATOMIC_RELAXED);
    unsigned char *entries = metalloc_entry_in(page, address);
    size_t last = last_entry[class];
    short_end end = (short_end)(address + size);
    struct __attribute__((packed)) {
        uint64_t value;
        short_end end;
    } word = {value, end};
    struct __attribute__((packed)) {
        uint8_t value;
        short_end end;
    } byte = {(uint8_t)value, end};
    if (stride_of(page) == sizeof word) {
        repeat(entries, last, &word, sizeof word);
    } else if (stride_of(page) == sizeof word.value) {
        repeat(entries, last, &value, sizeof value);
    } else if (stride_of(page) == sizeof byte) {
        repeat(entries, last, &byte, sizeof byte);
    } else {
        repeat(entries, last, &(uint8_t){(uint8_t)value}, 1);
    }
}

/* ---- Nodes ---- */

AB_SLOW void *node_allocate(void) {
    size_t size = ab_options.node_bytes;
    unsigned class = ab_class_of(size);
    slot node = cache_take(class);
    if (node.block == NULL) {
        return NULL;
    }
    set_state(node, SLOT_NODE);
    write_entries(node.block, class, size, 0);
    return ab_unchecked.fill(node.block, 0, size);
}

AB_SLOW void node_release(void *node) {
    const span *slab = span_at(node);
    slot given;
    if (slot_at(slab, node, &given)) {
        set_state(given, SLOT_FREE);
        cache_give(slab->class, given);
    }
}

AB_SLOW static void *with_node(slot taken, unsigned class, size_t size) {
    void *node = node_allocate();
    if (node == NULL) {
        set_state(taken, SLOT_FREE);
        cache_give(class, taken);
        return NULL;
    }
    write_entries(taken.block, class, size, (uintptr_t)node);
    return taken.block;
}

/* No entry may go on pointing to a node that is free. */
AB_SLOW static void drop_node(char *block, unsigned class, size_t size) {
    void *node = (void *)load_value(entry_at((uintptr_t)block));
    write_entries(block, class, size, 0);
    node_release(node);
}

/* ---- Blocks ---- */

void *small_allocate(size_t size, size_t rounded) {
    unsigned class = ab_class_of(rounded);
    slot taken = cache_take(class);
    if (AB_UNLIKELY(taken.block == NULL)) {
        return NULL;
    }
    set_state(taken, size + 1);
    if (ab_options.tracking) {
        if (AB_UNLIKELY(ab_options.dynamic)) {
            return with_node(taken, class, size);
        }
        write_entries(taken.block, class, size, 0);
    }
    return taken.block;
}

/* If two threads free a block at the same time, exactly one of them succeeds. */
static inline bool mark_freed(slot freed, uint16_t *state) {
    if (AB_SINGLE_THREADED) {
        set_state(freed, SLOT_FREED);
        return true;
    }
    return atomic_compare_exchange_strong(freed.state, state, SLOT_FREED);
}

void small_release(const span *slab, void *block) {
    slot freed;
    if (AB_UNLIKELY(!slot_at(slab, block, &freed) || freed.block != block)) {
        ab_report_bad_free(block, false);
        return;
    }
    uint16_t state = state_of(freed);
    if (AB_UNLIKELY(!is_live(state) || !mark_freed(freed, &state))) {
        ab_report_bad_free(block, state >= SLOT_FREED);
        return;
    }
    if (AB_UNLIKELY(ab_options.dynamic)) {
        drop_node(block, slab->class, state - 1U);
    }
    cache_give(slab->class, freed);
}

size_t small_size(const span *slab, const void *block) {
    slot found;
    uint16_t state = slot_at(slab, block, &found) && found.block == block ? state_of(found) : 0;
    return is_live(state) ? state - 1U : AB_NOT_A_BLOCK;
}

bool small_resize(const span *slab, void *block, size_t size) {
    slot resized;
    if (size > LARGEST_SMALL || ab_class_of(size) != slab->class ||
        !slot_at(slab, block, &resized)) {
        return false;
    }
    set_state(resized, size + 1);
    if (ab_options.tracking && ab_options.bounds) {
        write_entries(block, slab->class, size, load_value(entry_at((uintptr_t)block)));
    }
    return true;
}
