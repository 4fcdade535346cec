/* The meta-page table, and the entries that it leads to.
 *
 * An entry starts with a value of 1 or 8 bytes. What follows depends on the object:
 *   - A small heap object's entry has a short_end, or nothing if the bounds option is off.
 *   - Any other object's entry has an extent, and is called "wide".
 * All entries of an object are alike. With wide entries, the pages that an object covers completely
 * share a single entry, so the number of entries does not grow with the object's size. */
#ifndef METALLOC_TABLE_H
#define METALLOC_TABLE_H

#include "allocbench.h"
#include "include/metalloc.h"

#define PAGE ((size_t)1 << METALLOC_PAGE_LOG2)

/* The low bits of the address just past an object. They suffice because that address is less than
 * 32 KiB from any pointer into a small object. */
typedef uint16_t short_end;

typedef struct {
    uintptr_t start;
    uint64_t size : 62;
    uint64_t home : 2;
} extent;

#pragma GCC visibility push(hidden)
extern size_t value_bytes;

/* Call this after every other region has been opened. */
void table_init(void);
/* Starts the allocator if nothing has, for callers that may run before this library's constructor.
 * It returns false if it is called from inside the allocator's start-up. */
bool table_ready(void);
/* Makes the table's words for a range writable. It fails if there is no memory for them. */
bool table_cover(uintptr_t start, size_t size);
/* Points the pages of a range at one wide entry. */
void table_share(uintptr_t start, size_t size, const unsigned char *entry);
void table_clear(uintptr_t start, size_t size);
/* Clears only the pages that still lead into the given metadata. Use this for a range that has
 * already been unmapped, because it may have a new owner. */
void table_withdraw(uintptr_t start, size_t size, const void *metadata, size_t metadata_size);
#pragma GCC visibility pop

static inline size_t wide_stride(void) {
    return value_bytes + sizeof(extent);
}

/* The size of a node is rounded up, so that the nodes in an array are aligned. */
static inline size_t node_stride(void) {
    return ab_options.dynamic ? ab_round_up(ab_options.node_bytes, AB_MIN_ALIGNMENT) : 0;
}

static inline uint64_t page_word(const unsigned char *metabase, size_t stride, unsigned log2) {
    return (uintptr_t)metabase << 16 | stride << 8 | log2;
}

static inline size_t stride_of(uint64_t page) {
    return page >> 8 & 255;
}

static inline size_t alignment_of(uint64_t page) {
    return (size_t)1 << (page & 63);
}

static inline bool is_wide(uint64_t page) {
    return stride_of(page) > sizeof(extent);
}

static inline uint64_t *table_slot(uintptr_t address) {
    return &metalloc_table.pages[address / PAGE];
}

static inline void table_store(uintptr_t address, uint64_t page) {
    __atomic_store_n(table_slot(address), page, __ATOMIC_RELEASE);
}

/* Returns the table's word for any address at all, or 0 if its page is not tracked. */
static inline uint64_t page_at(uintptr_t address) {
    return metalloc_page_in(&metalloc_table, address);
}

/* The address must be one that is known to be tracked. */
static inline unsigned char *entry_at(uintptr_t address) {
    return metalloc_entry_in(__atomic_load_n(table_slot(address), __ATOMIC_RELAXED), address);
}

static inline uint64_t load_value(const unsigned char *entry) {
    uint64_t value = *entry;
    if (value_bytes != 1) {
        __builtin_memcpy(&value, entry, sizeof value);
    }
    return value;
}

static inline void store_value(unsigned char *entry, uint64_t value) {
    if (value_bytes == 1) {
        *entry = (unsigned char)value;
    } else {
        __builtin_memcpy(entry, &value, sizeof value);
    }
}

static inline extent load_extent(const unsigned char *entry) {
    extent bounds;
    __builtin_memcpy(&bounds, entry + value_bytes, sizeof bounds);
    return bounds;
}

static inline void store_extent(unsigned char *entry, extent bounds) {
    __builtin_memcpy(entry + value_bytes, &bounds, sizeof bounds);
}

static inline void store_wide(unsigned char *entry, uint64_t value, extent bounds) {
    store_value(entry, value);
    store_extent(entry, bounds);
}

#endif
