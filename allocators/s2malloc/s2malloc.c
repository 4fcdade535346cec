/* S2malloc. Each thread draws a slot from r candidates of its class, checks that this slot and the
 * candidates beside it are untouched, and starts the block at a random offset within it. A freed
 * slot gets a free-block canary and returns to the thread that owns its sub-bag. */
#include "seals.h"
#include "toolkit/mail.h"
#include "toolkit/queue.h"

/* In the order of the canary_after and realloc options. */
enum { AFTER_REQUEST, AFTER_CAPACITY };
enum { IN_PLACE, ALWAYS_MOVE };

#define STRETCH_SHIFT 32

typedef struct {
    /* A ring of r slots. Its first 2d entries are repeated after the last, so that every window of
     * 2d+1 is contiguous and every slot is equally likely to be checked. It is NULL until the
     * ring has been filled. */
    char **candidates;
    ab_queue freed; /* last in, first out */
} bag;

typedef struct {
    ab_mailer mailer;
    ab_activity activity;
    bag bags[S2_CLASSES];
    s2_cursor cursors[S2_CLASSES];
    char **unfinished_ring; /* kept from an attempt that ran out of memory */
} subheap;

static struct {
    uint32_t candidates; /* r */
    uint32_t nearby;     /* d, cut down to fit a small ring */
    uint64_t stretch;    /* 1 / (1 - e), in fixed point */
    size_t largest_request;
} settings;

static void release_pages(ab_thread *thread, ab_sweep *sweep) {
    for (unsigned class = 0; class < S2_CLASSES; class++) {
        const s2_sub_bag *sub_bag = ((subheap *)thread)->cursors[class].newest;
        for (; sub_bag != NULL; sub_bag = sub_bag->older) {
            s2_release_sub_bag(sub_bag, sweep);
        }
    }
}

void ab_plugin_init(void) {
    ab_chunks_init();
    ab_threads_enable(sizeof(subheap));
    s2_pool_init();
    s2_seals_init();
    ab_idle_init((ab_idle_settings){
        .activity_offset = offsetof(subheap, activity),
        .release = release_pages,
        .automatic = ab_options.release_idle,
    });

    settings.candidates = 1U << ab_options.entropy_bits;
    uint32_t widest = (settings.candidates - 1) / 2;
    settings.nearby = ab_options.nearby < widest ? (uint32_t)ab_options.nearby : widest;
    settings.stretch = ((uint64_t)100 << STRETCH_SHIFT) / (100 - ab_options.reserve_percent);
    settings.largest_request = s2_pool.largest_slot * (100 - ab_options.reserve_percent) / 100;
}

void ab_plugin_thread_exit(ab_thread *thread) {
    ab_mail_flush((ab_mailer *)thread);
}

void ab_plugin_fork_child(void) {
    ab_idle_fork_child();
}

bool ab_plugin_trim(void) {
    return ab_idle_trim();
}

void ab_plugin_usage(ab_usage *usage) {
    for (uint32_t id = 0; id < ab_thread_count(); id++) {
        for (unsigned class = 0; class < S2_CLASSES; class++) {
            s2_add_usage(&((subheap *)ab_thread_by_id(id))->cursors[class], usage);
        }
    }
}

/* ---- Candidates ---- */

static inline void check_window(char *const *window, size_t size) {
    s2_check_seals(window, 2 * settings.nearby + 1, size);
}

static inline void set_candidate(char **ring, uint32_t index, char *slot) {
    ring[index] = slot;
    if (AB_UNLIKELY(index < 2 * settings.nearby)) {
        ring[index + settings.candidates] = slot;
    }
}

static inline void keep_freed(subheap *heap, unsigned class, void *slot) {
    ab_queue_add_front(&heap->bags[class].freed, &heap->mailer.spares, slot);
}

static void accept_mail(ab_mailer *owner, void *slot) {
    keep_freed((subheap *)owner, s2_locate(slot).class, slot);
}

AB_SLOW static char *find_replacement(subheap *heap, unsigned class) {
    if (ab_mail_waiting(&heap->mailer)) {
        ab_mail_collect(&heap->mailer, accept_mail);
    }
    ab_queue *freed = &heap->bags[class].freed;
    return ab_queue_is_empty(freed)
               ? s2_take_fresh(&heap->cursors[class], class, &heap->mailer.thread)
               : ab_queue_take(freed, &heap->mailer.spares);
}

AB_SLOW static bool fill_ring(subheap *heap, unsigned class) {
    if (heap->unfinished_ring == NULL) {
        size_t entries = settings.candidates + 2 * settings.nearby;
        heap->unfinished_ring = (char **)ab_metadata(entries * sizeof(char *));
    }
    char **ring = heap->unfinished_ring;
    for (uint32_t i = 0; ring != NULL && i < settings.candidates; i++) {
        char *slot = find_replacement(heap, class);
        if (slot == NULL) {
            while (i > 0) {
                keep_freed(heap, class, ring[--i]);
            }
            return false;
        }
        set_candidate(ring, i, slot);
    }
    heap->bags[class].candidates = ring;
    heap->unfinished_ring = NULL;
    return ring != NULL;
}

static inline char *draw_slot(subheap *heap, unsigned class) {
    bag *bag = &heap->bags[class];
    if (AB_UNLIKELY(bag->candidates == NULL) && !fill_ring(heap, class)) {
        return NULL;
    }
    uint32_t first = ab_random(&heap->mailer.thread.rng) & (settings.candidates - 1);
    check_window(&bag->candidates[first], s2_pool.classes[class].size);
    char *replacement = AB_LIKELY(!ab_queue_is_empty(&bag->freed))
                            ? ab_queue_take(&bag->freed, &heap->mailer.spares)
                            : find_replacement(heap, class);
    if (AB_UNLIKELY(replacement == NULL)) {
        return NULL;
    }
    uint32_t chosen = (first + settings.nearby) & (settings.candidates - 1);
    char *slot = bag->candidates[chosen];
    set_candidate(bag->candidates, chosen, replacement);
    return slot;
}

/* ---- Blocks ---- */

/* Returns the slot size that leaves a request its reserve, and room for its canary and alignment.
 */
static inline size_t slot_size_needed(size_t size, size_t alignment) {
    size += size == 0;
    size_t reserved = (size * settings.stretch + UINT32_MAX) >> STRETCH_SHIFT;
    size_t fitted = size + ab_options.canary_bytes;
    return (reserved > fitted ? reserved : fitted) + (alignment - AB_MIN_ALIGNMENT);
}

/* Returns the largest request that a slot can take, which is the paper's b - e. */
static size_t capacity_of(size_t slot_size, size_t alignment) {
    size_t room = slot_size - (alignment - AB_MIN_ALIGNMENT);
    size_t unreserved = room * (100 - ab_options.reserve_percent) / 100;
    size_t fitted = room - ab_options.canary_bytes;
    return unreserved < fitted ? unreserved : fitted;
}

static inline void write_heap_canary(char *place) {
    s2_write_canary(&s2_seals.canaries, place, ab_options.canary_bytes, S2_HEAP_CANARY);
}

static inline void check_heap_canary(const char *block, uint32_t record) {
    if (AB_UNLIKELY(!s2_canary_intact(&s2_seals.canaries, block + (record & S2_VALUE_MASK),
                                      ab_options.canary_bytes, S2_HEAP_CANARY))) {
        ab_report(AB_HEAP_OVERFLOW, block);
    }
}

/* The offset leaves `room` bytes, which is at least `size`, before the end of the slot. */
static inline void *place_block(subheap *heap, char *start, size_t size, size_t room,
                                size_t alignment, bool zeroed) {
    s2_slot slot = s2_locate(start);
    if (AB_UNLIKELY(ab_options.canary_after == AFTER_CAPACITY)) {
        size = room = capacity_of(slot.size, alignment);
    }
    size_t offset = alignment > AB_MIN_ALIGNMENT ? -(uintptr_t)start & (alignment - 1) : 0;
    if (AB_LIKELY(ab_options.random_offset)) {
        /* A block of no bytes must still start inside its slot. */
        size_t slack = slot.size - offset - (room + (room == 0)) - ab_options.canary_bytes;
        uint32_t places = (uint32_t)(slack >> __builtin_ctzl(alignment)) + 1;
        offset += ab_random_below(&heap->mailer.thread.rng, places) * alignment;
    }
    char *block = start + offset;
    AB_STORE(slot.record, S2_LIVE | S2_OFFSET_BITS(offset) | (uint32_t)size);
    write_heap_canary(block + size);
    return zeroed && !s2_is_checked_whole(slot.size) ? memset(block, 0, size) : block;
}

static inline void *allocate_in_slot(size_t size, size_t room, size_t alignment, bool zeroed) {
    subheap *heap = (subheap *)ab_this_thread();
    size_t needed = room <= settings.largest_request ? slot_size_needed(room, alignment) : SIZE_MAX;
    if (AB_UNLIKELY(needed > s2_pool.largest_slot || heap == NULL)) {
        return NULL;
    }
    ab_idle_enter(&heap->activity);
    char *slot = draw_slot(heap, s2_class_for(needed));
    void *block = NULL;
    if (AB_LIKELY(slot != NULL)) {
        block = place_block(heap, slot, size, room, alignment, zeroed);
    }
    ab_idle_leave(&heap->activity);
    return block;
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    void *block = allocate_in_slot(size, size, alignment, zeroed);
    return AB_LIKELY(block != NULL) ? block : ab_large_allocate(size, alignment, AB_LARGE_AT_START);
}

/* The room comes on top of the reserve, so a growing block has as many offsets as any other. */
AB_SLOW __attribute__((flatten)) void *ab_plugin_allocate_growing(size_t size, size_t room) {
    if (ab_options.realloc != IN_PLACE || size > settings.largest_request) {
        return NULL;
    }
    room = room < settings.largest_request ? room : settings.largest_request;
    return allocate_in_slot(size, room, AB_MIN_ALIGNMENT, false);
}

/* Whether `record` says that a block in the given state starts exactly at `block`. */
static inline bool describes(uint32_t record, uint32_t state, s2_slot slot, const char *block) {
    size_t offset = (size_t)(block - slot.start);
    return offset % AB_MIN_ALIGNMENT == 0 &&
           (record & ~S2_VALUE_MASK) == (state | S2_OFFSET_BITS(offset));
}

AB_SLOW static void check_random_window(subheap *heap, s2_slot slot) {
    char **ring = heap->bags[slot.class].candidates;
    if (ring != NULL) {
        ab_idle_enter(&heap->activity);
        check_window(&ring[ab_random_below(&heap->mailer.thread.rng, settings.candidates)],
                     slot.size);
        ab_idle_leave(&heap->activity);
    }
}

void ab_plugin_release(void *block) {
    if (AB_UNLIKELY(!s2_pool_contains(block))) {
        ab_large_release(block);
        return;
    }
    subheap *heap = (subheap *)ab_this_thread();
    s2_slot slot = s2_locate(block);
    uint32_t record = AB_LOAD(slot.record);
    uint32_t freed = (record & ~S2_VALUE_MASK) ^ (S2_LIVE | S2_FREED);
    bool live = describes(record, S2_LIVE, slot, block);
    if (AB_UNLIKELY(!live || !AB_CLAIM(slot.record, record, freed | S2_UNSEALED))) {
        ab_report_bad_free(block, live || describes(record, S2_FREED, slot, block));
        return;
    }
    check_heap_canary(block, record);
    uint32_t seal = s2_seal(slot.start, slot.size, heap != NULL ? &heap->mailer.thread.rng : NULL);
    /* From here on, a sweep may release the slot's pages. */
    atomic_store_explicit(slot.record, freed | seal, memory_order_release);
    if (AB_UNLIKELY(heap == NULL)) {
        return;
    }
    if (AB_UNLIKELY(ab_options.check_on_free)) {
        check_random_window(heap, slot);
    }
    if (AB_LIKELY(slot.owner == heap->mailer.thread.id)) {
        keep_freed(heap, slot.class, slot.start);
    } else {
        ab_mail_post(&heap->mailer, slot.owner, slot.start, slot.size);
    }
}

/* The slot of the block that this thread measured last, with no start for a large object. The
 * core always measures a block just before it resizes it. */
static _Thread_local s2_slot measured __attribute__((tls_model("initial-exec")));

/* A block's usable bytes end at its canary. */
size_t ab_plugin_usable_size(const void *block) {
    if (!s2_pool_contains(block)) {
        measured.start = NULL;
        return ab_large_usable_size(block);
    }
    s2_slot slot = measured = s2_locate(block);
    uint32_t record = AB_LOAD(slot.record);
    return describes(record, S2_LIVE, slot, block) ? record & S2_VALUE_MASK : AB_NOT_A_BLOCK;
}

/* The block keeps its offset, so it can grow into the slack behind it. It moves if that is too
 * short, or if a slot of half the size would do. */
static inline void *resize_in_slot(s2_slot slot, char *block, size_t size) {
    uint32_t record = AB_LOAD(slot.record);
    size_t old_size = record & S2_VALUE_MASK;
    if (size + ab_options.canary_bytes > (size_t)(slot.start + slot.size - block) ||
        (size < old_size && 2 * slot_size_needed(size, AB_MIN_ALIGNMENT) <= slot.size)) {
        return NULL;
    }
    check_heap_canary(block, record);
    if (ab_options.canary_after == AFTER_CAPACITY) {
        return size <= old_size ? block : NULL;
    }
    if (!describes(record, S2_LIVE, slot, block) ||
        !AB_CLAIM(slot.record, record, (record & ~S2_VALUE_MASK) | (uint32_t)size)) {
        return NULL; /* another thread has just freed it, and the core's free will report that */
    }
    /* The old canary is erased, or the program could read it as part of its block. */
    s2_erase_canary(block + old_size, ab_options.canary_bytes);
    write_heap_canary(block + size);
    return block;
}

void *ab_plugin_resize(void *block, size_t size) {
    if (measured.start == NULL) {
        return size > settings.largest_request ? ab_large_resize(block, size) : NULL;
    }
    return ab_options.realloc == IN_PLACE ? resize_in_slot(measured, block, size) : NULL;
}
