/* The meta-page table, and the entries that it leads to.
 *
 * An entry is a value of 1 or 8 bytes, and then what its page keeps of bounds:
 *   nothing     small heap objects, with bounds=0
 *   a short_end small heap objects
 *   an extent   all others ("wide" entries)
 * All entries of an object are alike. With wide entries, the pages that an object covers whole
 * share a single one, so the number of entries does not grow with the object's size. */
#ifndef METALLOC_TABLE_H
#define METALLOC_TABLE_H

#include "allocbench.h"
#include "include/metalloc.h"

#define PAGE ((size_t)1 << METALLOC_PAGE_LOG2)

/* The low bits of the address past an object, which is less than 32 KiB away. */
typedef uint16_t short_end;

typedef struct {
    uintptr_t start;
    uint64_t size : 62;
    uint64_t home : 2;
} extent;

#pragma GCC visibility push(hidden)
extern size_t value_bytes;

/* Call after every other region has been opened. */
void table_init(void);
/* Starts the allocator if nothing has, for callers that may run before this library's constructor.
 * False only from inside its start-up. */
bool table_ready(void);
/* Makes the table's words for a range writable. False if there is no memory for them. */
bool table_cover(uintptr_t start, size_t size);
/* Points the pages of a range at one wide entry. */
void table_share(uintptr_t start, size_t size, const unsigned char *entry);
void table_clear(uintptr_t start, size_t size);
/* Clears only the pages that still lead into the given metadata. For a range that has already been
 * unmapped, and so may have a new owner. */
void table_withdraw(uintptr_t start, size_t size, const void *metadata, size_t metadata_size);
#pragma GCC visibility pop

static inline size_t wide_stride(void) {
    return value_bytes + sizeof(extent);
}

/* Rounded up so that nodes in an array are aligned. */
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

/* For any address at all. */
static inline uint64_t page_at(uintptr_t address) {
    return metalloc_page_in(&metalloc_table, address);
}

/* For an address that is known to be tracked. */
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
