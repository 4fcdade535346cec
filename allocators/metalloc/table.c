/* The table is flat and spans the whole address space, but only the slices in use are mapped.
 * Reserving all 512 GiB, as the paper does, fails under ulimit -v and takes seconds in an emulator.
 */
#include "table.h"

#define SLICE_COUNT ((size_t)1 << (METALLOC_ADDRESS_BITS - METALLOC_SLICE_LOG2))
#define SLICE_BYTES (sizeof(uint64_t) << (METALLOC_SLICE_LOG2 - METALLOC_PAGE_LOG2))

AB_COUNTER(table_slices);

static unsigned char mapped[SLICE_COUNT];
static ab_lock lock;

AB_EXPORT struct metalloc_table metalloc_table = {.mapped = mapped};
size_t value_bytes;

void table_init(void) {
    ab_lock_init(&lock);
    /* A program may be linked with one build of this library and run with another preloaded. The
     * preloaded one then supplies every symbol, including the table, and this one is never called.
     */
    if (metalloc_table.mapped != mapped) {
        ab_options.tracking = 0;
        return;
    }
    value_bytes = AB_CHOSEN(metadata_bytes, "1") ? 1 : 8;
    if (ab_options.dynamic && value_bytes == 1) {
        ab_fail("dynamic=1 needs metadata_bytes=8, since an entry then holds a pointer");
    }
    metalloc_table.format = ab_options.dynamic ? METALLOC_NODE
                            : value_bytes == 1 ? METALLOC_BYTE
                                               : METALLOC_WORD;
    /* Only the region's base matters. The table spans 1/512 of the address space, and far more
     * than that is unused after the last region. */
    ab_region place;
    ab_region_open(&place, SLICE_BYTES);
    metalloc_table.pages = (uint64_t *)place.base;
}

bool table_ready(void) {
    return ab_ensure_started() && metalloc_table.pages != NULL;
}

static bool is_mapped(size_t slice) {
    return __atomic_load_n(&mapped[slice], __ATOMIC_ACQUIRE);
}

AB_SLOW static bool map_slice(size_t slice) {
    ab_lock_acquire(&lock);
    if (!is_mapped(slice) &&
        ab_map_at((char *)metalloc_table.pages + slice * SLICE_BYTES, SLICE_BYTES)) {
        __atomic_store_n(&mapped[slice], 1, __ATOMIC_RELEASE);
        ab_count(&table_slices, 1);
    }
    ab_lock_release(&lock);
    return is_mapped(slice);
}

bool table_cover(uintptr_t start, size_t size) {
    size_t last = (start + size - 1) >> METALLOC_SLICE_LOG2;
    for (size_t slice = start >> METALLOC_SLICE_LOG2; slice <= last; slice++) {
        if (slice >= SLICE_COUNT || !(is_mapped(slice) || map_slice(slice))) {
            return false;
        }
    }
    return true;
}

static void fill(uintptr_t start, size_t size, uint64_t page) {
    uint64_t *slots = table_slot(start);
    for (size_t i = 0; i * PAGE < size; i++) {
        __atomic_store_n(&slots[i], page, __ATOMIC_RELEASE);
    }
}

void table_share(uintptr_t start, size_t size, const unsigned char *entry) {
    fill(start, size, page_word(entry, wide_stride(), METALLOC_PAGE_LOG2));
}

void table_clear(uintptr_t start, size_t size) {
    fill(start, size, 0);
}

void table_withdraw(uintptr_t start, size_t size, const void *metadata, size_t metadata_size) {
    for (uintptr_t address = start; address < start + size; address += PAGE) {
        uint64_t page = page_at(address);
        if ((page >> 16) - (uintptr_t)metadata < metadata_size) {
            __atomic_compare_exchange_n(table_slot(address), &page, 0, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED);
        }
    }
}
