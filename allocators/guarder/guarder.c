/* Guarder: each thread draws every slot from an allocation buffer that always holds at least 2^E
 * of them. Freed slots wait in the freeing thread's deallocation buffer, first in first out, and
 * its overflow goes to a depot that all threads share. */
#include "toolkit/bags.h"
#include "toolkit/queue.h"

#define LARGEST_SHIFT 19
#define CLASSES (LARGEST_SHIFT - AB_MIN_SLOT_SHIFT + 1)
#define BAG_SHIFT 25
/* Freed slots from this size up give their pages back. */
#define DISCARD_SHIFT 16
/* A deallocation buffer overflows beyond this much memory, and two chunks of slots. */
#define KEPT_BYTES ((size_t)256 << 10)

typedef struct {
    char **candidates; /* the allocation buffer, with no holes, so that a draw is uniform */
    uint32_t count;
    size_t waiting; /* the length of `freed` */
    ab_queue freed;
    ab_cursor cursor;
} size_class;

typedef struct {
    ab_thread thread;
    ab_spares spares;
    size_class classes[CLASSES];
} subheap;

/* Full chunks of freed slots, oldest first. */
typedef struct {
    ab_chunk *first, *last;
} depot;

static ab_lock depot_lock;
static depot depots[CLASSES];
static uint32_t min_candidates;

void ab_plugin_init(void) {
    min_candidates = 1U << ab_options.entropy_bits;
    ab_chunks_init();
    ab_lock_init(&depot_lock);
    ab_threads_enable(sizeof(subheap));
    ab_bags_init((ab_bags_settings){
        .bag_shift = BAG_SHIFT,
        .largest_slot = (size_t)1 << LARGEST_SHIFT,
        /* Full buffers of every size for some dozens of threads. */
        .largest_slot_count = (size_t)min_candidates * 256,
        .canary = (ab_canary_kind)ab_options.canary,
        .neighbours = (unsigned)ab_options.neighbours,
        .guard_percent = (unsigned)ab_options.guard_percent,
        .guards_apart = true,
        .buffered_slots = (size_t)2 * min_candidates,
    });
}

static size_class *class_of(subheap *heap, unsigned shift) {
    return &heap->classes[shift - AB_MIN_SLOT_SHIFT];
}

static inline void add_freed(subheap *heap, size_class *class, void *slot) {
    class->waiting += ab_queue_add_back(&class->freed, &heap->spares, slot);
}

static inline char *take_freed(subheap *heap, size_class *class) {
    class->waiting--;
    return ab_queue_take(&class->freed, &heap->spares);
}

AB_SLOW static void donate(subheap *heap, unsigned shift) {
    ab_chunk *chunk = ab_chunk_take(&heap->spares);
    if (chunk == NULL) {
        return;
    }
    chunk->next = NULL;
    for (size_t i = 0; i < AB_CHUNK_SLOTS; i++) {
        chunk->slots[i] = take_freed(heap, class_of(heap, shift));
    }
    depot *shared = &depots[shift - AB_MIN_SLOT_SHIFT];
    ab_lock_acquire(&depot_lock);
    *(shared->first != NULL ? &shared->last->next : &shared->first) = chunk;
    shared->last = chunk;
    ab_lock_release(&depot_lock);
}

static bool withdraw(subheap *heap, unsigned shift) {
    depot *shared = &depots[shift - AB_MIN_SLOT_SHIFT];
    ab_lock_acquire(&depot_lock);
    ab_chunk *chunk = shared->first;
    if (chunk != NULL) {
        shared->first = chunk->next;
    }
    ab_lock_release(&depot_lock);
    if (chunk == NULL) {
        return false;
    }
    for (size_t i = 0; i < AB_CHUNK_SLOTS; i++) {
        add_freed(heap, class_of(heap, shift), chunk->slots[i]);
    }
    ab_chunk_give(&heap->spares, chunk);
    return class_of(heap, shift)->waiting != 0;
}

static char *take_fresh(subheap *heap, unsigned shift) {
    uint32_t one_in = (uint32_t)ab_options.overprovision;
    char *slot;
    do {
        slot = ab_cursor_take(&class_of(heap, shift)->cursor, shift, &heap->thread);
    } while (slot != NULL && one_in > 1 && ab_random_below(&heap->thread.rng, one_in) == 0);
    return slot;
}

/* Fills the buffer of 2^(E+1) entries: wholly at first, and to three quarters afterwards. False if
 * it still has too few slots for the promised entropy. */
AB_SLOW static bool refill(subheap *heap, unsigned shift) {
    size_class *class = class_of(heap, shift);
    uint32_t target = min_candidates + min_candidates / 2;
    if (class->candidates == NULL) {
        target = ab_options.entropy_bits != 0 ? 2 * min_candidates : 1;
        class->candidates = (char **)ab_metadata(target * sizeof(char *));
        if (class->candidates == NULL) {
            return false;
        }
    }
    while (class->count < target && (class->waiting != 0 || withdraw(heap, shift))) {
        class->candidates[class->count++] = take_freed(heap, class);
    }
    for (char *slot; class->count < target && (slot = take_fresh(heap, shift)) != NULL;) {
        class->candidates[class->count++] = slot;
    }
    return class->count >= min_candidates;
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    size_t last_byte = ab_bags_last_byte(size, alignment);
    subheap *heap = (subheap *)ab_this_thread();
    if (AB_LIKELY(last_byte < ab_bags.largest_slot && heap != NULL)) {
        unsigned shift = ab_bags_shift_for(last_byte);
        size_class *class = class_of(heap, shift);
        if (AB_LIKELY(class->count >= min_candidates) || refill(heap, shift)) {
            char **entry = &class->candidates[ab_random_below(&heap->thread.rng, class->count)];
            char *slot = *entry;
            *entry =
                class->waiting != 0 ? take_freed(heap, class) : class->candidates[--class->count];
            return ab_bags_activate(slot, shift, zeroed ? size : 0);
        }
    }
    return ab_large_allocate(size, alignment, AB_LARGE_AT_END);
}

AB_SLOW static void clear(char *slot, const ab_bag *bag) {
    if (ab_options.destroy_on_free) {
        memset(slot, 0, ab_bags_capacity(bag));
    }
    /* The last page stays, since another thread may be about to check the canary in it. */
    size_t size = (size_t)1 << bag->shift;
    if (bag->shift >= DISCARD_SHIFT && size > ab_page_size) {
        ab_discard(slot, size - ab_page_size);
    }
}

void ab_plugin_release(void *block) {
    if (AB_UNLIKELY(!ab_bags_contain(block))) {
        ab_large_release(block);
        return;
    }
    const ab_bag *bag = ab_bag_of(block);
    subheap *heap = (subheap *)ab_this_thread();
    if (AB_UNLIKELY(!ab_bags_retire(bag, block) || heap == NULL)) {
        return;
    }
    unsigned shift = bag->shift;
    if (AB_UNLIKELY(shift >= DISCARD_SHIFT || ab_options.destroy_on_free)) {
        clear(block, bag);
    }
    size_class *class = class_of(heap, shift);
    add_freed(heap, class, block);
    if (AB_UNLIKELY(class->waiting > (KEPT_BYTES >> shift) + 2 * AB_CHUNK_SLOTS) &&
        !AB_SINGLE_THREADED) {
        donate(heap, shift);
    }
}

size_t ab_plugin_usable_size(const void *block) {
    return ab_bags_usable_size(block);
}

void *ab_plugin_resize(void *block, size_t size) {
    return ab_bags_resize(block, size);
}
