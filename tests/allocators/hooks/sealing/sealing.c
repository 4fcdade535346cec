/* Each block of 32 KiB to 1 MiB has a slot of its own, which is sealed while it is free. calloc
 * trusts ab_unseal to zero the slot. The backing allocator serves the other sizes. */
#include "allocbench.h"

#define SMALLEST ((size_t)32 << 10)
#define SLOT ((size_t)1 << 20)
#define SLOTS 4096

static ab_backing backing;
static ab_lock lock;
static ab_region heap;
static ab_barrier barriers[SLOTS];
static size_t freed[SLOTS], freed_count, carved;

void ab_plugin_init(void) {
    backing = ab_backing_open();
    ab_lock_init(&lock);
    ab_region_open(&heap, SLOTS * SLOT);
}

static void *take_slot(void) {
    if (freed_count == 0) {
        return ab_region_grow(&heap, (carved + 1) * SLOT) ? heap.base + carved++ * SLOT : NULL;
    }
    size_t index = freed[--freed_count];
    char *slot = heap.base + index * SLOT;
    return ab_unseal(slot, SLOT, barriers[index]) ? slot : NULL;
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    if (size < SMALLEST || size > SLOT || alignment > SLOT) {
        return zeroed ? backing.allocate_zeroed(1, size)
                      : backing.allocate_aligned(alignment, size);
    }
    ab_lock_acquire(&lock);
    void *slot = take_slot();
    ab_lock_release(&lock);
    return slot;
}

static size_t index_of(const void *block) {
    return ((uintptr_t)block - (uintptr_t)heap.base) / SLOT;
}

void ab_plugin_release(void *block) {
    size_t index = index_of(block);
    if (index >= SLOTS) {
        backing.release(block);
        return;
    }
    barriers[index] = ab_seal(block, SLOT);
    ab_lock_acquire(&lock);
    freed[freed_count++] = index;
    ab_lock_release(&lock);
}

size_t ab_plugin_usable_size(const void *block) {
    return index_of(block) < SLOTS ? SLOT : backing.usable_size((void *)block);
}
