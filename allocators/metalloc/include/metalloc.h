/* Metadata for any object, from any pointer into it: on the heap, in a global or on the stack.
 *
 * Link with libmetalloc.so. Stack objects are tracked in code that is built with the LLVM pass.
 * An object's value starts as 0 and follows it through realloc. The value of a dead object
 * means nothing. Threads may work on different objects at once. A set races with any other use of
 * the same object's value, as a write to the object itself would. */
#ifndef METALLOC_H
#define METALLOC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum { METALLOC_UNTRACKED, METALLOC_HEAP, METALLOC_STACK, METALLOC_GLOBAL } metalloc_home;

typedef struct {
    void *start;
    size_t size;
    metalloc_home home;
} metalloc_object;

/* Returns the object that `pointer` points into, or all zeros if it is not tracked. */
metalloc_object metalloc_find(const void *pointer);

/* Gives that object a value. It fails if the object is not tracked, or the value does not fit.
 * The first set or find in a program or library that was built without the pass reads its symbols.
 */
bool metalloc_set(const void *pointer, uint64_t value);

/* Returns the object's value, or 0 if it is not tracked. */
static inline uint64_t metalloc_get(const void *pointer);

/* With the option dynamic=1, returns the object's node, and otherwise NULL. A node is node_bytes of
 * memory that start zeroed and live as long as the object. Its first 8 bytes are the value. */
void *metalloc_node(const void *pointer);

/* Returns the log2 of the alignment class of the pointer's page, or -1 if it is not tracked. */
static inline int metalloc_alignment_log2(const void *pointer);

/* The rest is the lookup, which is in this header so that it can be inlined. Build against the
 * header of the library that you use. */

enum { METALLOC_PAGE_LOG2 = 12, METALLOC_SLICE_LOG2 = 30, METALLOC_ADDRESS_BITS = 48 };
typedef enum { METALLOC_WORD, METALLOC_BYTE, METALLOC_NODE } metalloc_format;

struct metalloc_table {
    /* One word for each 4096 bytes of addresses, whatever the system's page size:
     * metabase << 16 | distance between entries << 8 | log2 of the alignment. 0 is untracked. */
    uint64_t *pages;
    /* For each GiB of addresses, whether its slice of `pages` is mapped. */
    unsigned char *mapped;
    metalloc_format format;
};
extern struct metalloc_table metalloc_table;

static inline uint64_t metalloc_page_in(const struct metalloc_table *table, uintptr_t address) {
    if (__builtin_expect(
            address >> METALLOC_ADDRESS_BITS ||
                !__atomic_load_n(&table->mapped[address >> METALLOC_SLICE_LOG2], __ATOMIC_ACQUIRE),
            0)) {
        return 0;
    }
    return __atomic_load_n(&table->pages[address >> METALLOC_PAGE_LOG2], __ATOMIC_RELAXED);
}

static inline unsigned char *metalloc_entry_in(uint64_t page, uintptr_t address) {
    uintptr_t index = (address & ((1U << METALLOC_PAGE_LOG2) - 1)) >> (page & 63);
    return (unsigned char *)(uintptr_t)((page >> 16) + index * (page >> 8 & 255));
}

static inline uint64_t metalloc_get_in(const struct metalloc_table *table, const void *pointer) {
    uint64_t value, page = metalloc_page_in(table, (uintptr_t)pointer);
    if (page == 0) {
        return 0;
    }
    const unsigned char *entry = metalloc_entry_in(page, (uintptr_t)pointer);
    if (table->format == METALLOC_BYTE) {
        return *entry;
    }
    __builtin_memcpy(&value, entry, sizeof value);
    return table->format == METALLOC_NODE && value ? *(const uint64_t *)(uintptr_t)value : value;
}

static inline uint64_t metalloc_get(const void *pointer) {
    return metalloc_get_in(&metalloc_table, pointer);
}

static inline int metalloc_alignment_log2(const void *pointer) {
    uint64_t page = metalloc_page_in(&metalloc_table, (uintptr_t)pointer);
    return page ? (int)(page & 63) : -1;
}

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
