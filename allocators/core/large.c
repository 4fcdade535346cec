/* Objects with a mapping of their own. */
#include "core.h"

#include <sys/mman.h>

#define MIN_CAPACITY 256
#define FREED 0

/* An object runs from `address` to the end of its mapping, which starts in the same page. Its
 * record stays after it is freed, so that a second free can be told from an invalid one, until the
 * table is next rebuilt. */
typedef struct {
    uintptr_t address;
    size_t size;
} record;

AB_COUNTER(large_allocations);

static ab_lock lock;
static record *table; /* open addressing, at most half full */
static size_t capacity, used, live, live_bytes;

/* A growing block is measured and resized at every step. Each thread remembers the last object that
 * it looked up, and trusts that without the lock until any object is next freed or remapped. */
static _Atomic uint64_t removals;
static AB_THREAD_LOCAL record remembered;
static AB_THREAD_LOCAL uint64_t remembered_removals;

static bool is_remembered(const void *block) {
    return remembered.address == (uintptr_t)block && block != NULL &&
           remembered_removals == atomic_load_explicit(&removals, memory_order_relaxed);
}

void ab_large_init(void) {
    ab_lock_init(&lock);
}

/* Returns the record of `address`, or the empty one where it belongs. */
static record *slot_for(uintptr_t address) {
    size_t index = (address * 0x9e3779b97f4a7c15ULL) >> 32;
    for (;; index++) {
        record *entry = &table[index & (capacity - 1)];
        if (entry->address == address || entry->address == 0) {
            return entry;
        }
    }
}

static record *find(const void *block) {
    record *entry = table != NULL ? slot_for((uintptr_t)block) : NULL;
    return entry != NULL && entry->address != 0 ? entry : NULL;
}

/* Drops the records of freed objects, and doubles the table if it is still crowded. Metadata is
 * never freed, but the waste is bounded: outgrown tables add up to a small multiple of the current
 * one, and a rebuild at the same size reuses the previous table. */
static bool rebuild(void) {
    static record *spare;
    size_t wanted = capacity != 0 ? capacity : MIN_CAPACITY;
    if (live * 4 >= wanted) {
        wanted *= 2;
    }
    record *fresh = wanted == capacity && spare ? spare : ab_metadata(wanted * sizeof(record));
    if (fresh == NULL) {
        return false;
    }
    record *old = table;
    size_t old_capacity = capacity;
    table = fresh;
    capacity = wanted;
    used = live;
    for (size_t i = 0; i < old_capacity; i++) {
        if (old[i].size != FREED) {
            *slot_for(old[i].address) = old[i];
        }
        old[i] = (record){0};
    }
    spare = old_capacity == wanted ? old : NULL;
    return true;
}

static bool make_room(void) {
    return used * 2 < capacity || rebuild();
}

static void insert(uintptr_t address, size_t size) {
    record *entry = slot_for(address);
    used += entry->address == 0;
    live++;
    live_bytes += ab_round_up(size, ab_page_size);
    *entry = (record){address, size};
}

static void mark_freed(record *entry) {
    live_bytes -= ab_round_up(entry->size, ab_page_size);
    entry->size = FREED;
    live--;
    atomic_store_explicit(&removals, removals + 1, memory_order_relaxed);
}

static char *map_aligned(size_t length, size_t alignment) {
    size_t excess = alignment > ab_page_size ? alignment - ab_page_size : 0;
    char *mapping = ab_map(length + excess);
    if (mapping == NULL || excess == 0) {
        return mapping;
    }
    size_t before = ab_round_up((uintptr_t)mapping, alignment) - (uintptr_t)mapping;
    ab_unmap(mapping, before);
    ab_unmap(mapping + before + length, excess - before);
    return mapping + before;
}

AB_SLOW void *ab_large_allocate(size_t size, size_t alignment, ab_large_placement placement) {
    size += size == 0;
    size_t length = ab_round_up(size, ab_page_size);
    char *mapping = map_aligned(length, alignment);
    if (mapping == NULL) {
        return NULL;
    }
    size_t offset = placement == AB_LARGE_AT_END ? (length - size) & ~(alignment - 1) : 0;
    ab_lock_acquire(&lock);
    bool recorded = make_room();
    if (recorded) {
        insert((uintptr_t)mapping + offset, length - offset);
    }
    ab_lock_release(&lock);
    if (!recorded) {
        ab_unmap(mapping, length);
        return NULL;
    }
    ab_count(&large_allocations, 1);
    return mapping + offset;
}

static size_t offset_in_page(const void *block) {
    return (uintptr_t)block & (ab_page_size - 1);
}

AB_SLOW void ab_large_release(void *block) {
    ab_lock_acquire(&lock);
    record *entry = find(block);
    size_t size = entry != NULL ? entry->size : FREED;
    if (size != FREED) {
        mark_freed(entry);
    }
    ab_lock_release(&lock);
    if (size == FREED) {
        ab_report_bad_free(block, entry != NULL);
        return;
    }
    size_t offset = offset_in_page(block);
    ab_unmap((char *)block - offset, offset + size);
}

AB_SLOW static size_t look_up_size(const void *block) {
    ab_lock_acquire(&lock);
    const record *entry = find(block);
    size_t size = entry != NULL && entry->size != FREED ? entry->size : AB_NOT_A_BLOCK;
    if (size != AB_NOT_A_BLOCK) {
        remembered = *entry;
        remembered_removals = removals;
    }
    ab_lock_release(&lock);
    return size;
}

size_t ab_large_usable_size(const void *block) {
    return is_remembered(block) ? remembered.size : look_up_size(block);
}

AB_SLOW static void *remap(void *block, size_t offset, size_t length) {
    AB_KEEP_ERRNO;
    char *resized = NULL;
    /* The lock is held across mremap, because another thread could otherwise be given the old
     * address first. */
    ab_lock_acquire(&lock);
    record *entry = make_room() ? find(block) : NULL;
    if (entry != NULL && entry->size != FREED) {
        char *mapping = (char *)block - offset;
        if (length != offset + entry->size) {
            mapping = mremap(mapping, offset + entry->size, length, MREMAP_MAYMOVE);
        }
        if (mapping != MAP_FAILED) {
            resized = mapping + offset;
            mark_freed(entry);
            insert((uintptr_t)resized, length - offset);
        }
    }
    ab_lock_release(&lock);
    return resized;
}

void *ab_large_resize(void *block, size_t size) {
    size_t offset = offset_in_page(block);
    size_t length = ab_round_up(offset + size, ab_page_size);
    bool unchanged = is_remembered(block) && length == offset + remembered.size;
    return unchanged ? block : remap(block, offset, length);
}

void ab_large_usage(ab_usage *usage) {
    ab_lock_acquire(&lock);
    usage->mapped_bytes += live_bytes;
    usage->mapped_blocks += live;
    ab_lock_release(&lock);
}
