/* Guarder. Each thread draws every slot at random from an allocation buffer that always holds at
 * least 2^E of them. A freed slot waits in the deallocation buffer of the thread that freed it. */
#include "freed.h"
#include "toolkit/bags.h"

#define LARGEST_SHIFT 19
#define CLASSES (LARGEST_SHIFT - AB_MIN_SLOT_SHIFT + 1)
#define BAG_SHIFT 25
/* Slots from 64 KiB up give their pages back when they are freed. */
#define BIG_SHIFT 16

typedef struct {
    char **candidates; /* the allocation buffer; it has no holes, so a draw is uniform */
    uint32_t count;
    freed_slots freed;
    ab_cursor cursor;
} size_class;

typedef struct {
    ab_thread thread;
    ab_bag_owner owner;
    ab_spares spares;
    size_class classes[CLASSES];
} subheap;

static uint32_t min_candidates;

void ab_plugin_init(void) {
    min_candidates = 1U << ab_options.entropy_bits;
    ab_chunks_init();
    freed_init();
    ab_threads_enable(sizeof(subheap));
    ab_bags_init((ab_bags_settings){
        .owner_offset = offsetof(subheap, owner),
        .bag_shift = BAG_SHIFT,
        .growing_bags = ab_options.growing_bags,
        .largest_slot = (size_t)1 << LARGEST_SHIFT,
        /* This leaves room for full buffers of every size in some dozens of threads. */
        .largest_slot_count = (size_t)min_candidates * 256,
        .big_shift = BIG_SHIFT,
        .unmap_big = ab_options.unmap_big,
        .canary = (ab_canary_kind)ab_options.canary,
        .neighbours = (unsigned)ab_options.neighbours,
        .guard_percent = (unsigned)ab_options.guard_percent,
        .guards_apart = true,
        .buffered_slots = (size_t)2 * min_candidates,
        .destroy_on_free = ab_options.destroy_on_free,
        .release_idle = ab_options.release_idle,
    });
}

static size_class *class_of(subheap *heap, unsigned shift) {
    return &heap->classes[shift - AB_MIN_SLOT_SHIFT];
}

static char *take_fresh(subheap *heap, unsigned shift) {
    uint32_t one_in = (uint32_t)ab_options.overprovision;
    char *slot;
    do {
        slot = ab_cursor_take(&class_of(heap, shift)->cursor, shift, &heap->thread);
    } while (slot != NULL && one_in > 1 && ab_random_below(&heap->thread.rng, one_in) == 0);
    return slot;
}

/* The buffer has 2^(E+1) entries. The first call fills all of them, and later calls fill three
 * quarters. Returns false if the buffer still has too few slots for the promised entropy. */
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
    while (class->count < target &&
           (class->freed.waiting != 0 || freed_withdraw(&class->freed, &heap->spares, shift))) {
        class->candidates[class->count++] = freed_take(&class->freed, &heap->spares, shift);
    }
    for (char *slot; class->count < target && (slot = take_fresh(heap, shift)) != NULL;) {
        class->candidates[class->count++] = slot;
    }
    return class->count >= min_candidates;
}

/* The oldest freed slot takes the place of the one that is drawn. */
static inline char *draw_slot(subheap *heap, size_class *class, unsigned shift) {
    char **entry = &class->candidates[ab_random_below(&heap->thread.rng, class->count)];
    char *slot = *entry;
    *entry = class->freed.waiting != 0 ? freed_take(&class->freed, &heap->spares, shift)
                                       : class->candidates[--class->count];
    return slot;
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    size_t last_byte = ab_bags_last_byte(size, alignment);
    subheap *heap = (subheap *)ab_this_thread();
    if (AB_LIKELY(ab_bags_can_hold(last_byte) && heap != NULL)) {
        unsigned shift = ab_bags_shift_for(last_byte);
        size_class *class = class_of(heap, shift);
        if (AB_LIKELY(class->count >= min_candidates) || refill(heap, shift)) {
            char *slot = draw_slot(heap, class, shift);
            if (AB_LIKELY(shift < BIG_SHIFT)) {
                return ab_bags_activate(&heap->owner, slot, shift, zeroed ? size : 0);
            }
            if (ab_big_activate(slot, shift, zeroed ? size : 0) != NULL) {
                return slot;
            }
            freed_add(&class->freed, &heap->spares, slot, shift);
        }
    }
    return ab_large_allocate(size, alignment, AB_LARGE_AT_END);
}

void ab_plugin_release(void *block) {
    const ab_bag *bag = ab_bags_retire(block);
    subheap *heap = bag != NULL ? (subheap *)ab_this_thread() : NULL;
    if (AB_LIKELY(heap != NULL)) {
        freed_add(&class_of(heap, bag->shift)->freed, &heap->spares, block, bag->shift);
    }
}

size_t ab_plugin_usable_size(const void *block) {
    return ab_bags_usable_size(block);
}

void *ab_plugin_resize(void *block, size_t size) {
    return ab_bags_resize(block, size);
}

bool ab_plugin_trim(void) {
    return ab_idle_trim();
}

void ab_plugin_usage(ab_usage *usage) {
    ab_bags_usage(usage);
}

void ab_plugin_fork_child(void) {
    ab_idle_fork_child();
}
