/* S2malloc: each thread draws a slot from r candidates of its class, checks that this slot and
 * the candidates beside it are untouched, and starts the block at a random offset within it. A
 * freed slot gets a free-block canary and returns to the thread that owns its sub-bag. */
#include "canaries.h"
#include "pool.h"
#include "toolkit/mail.h"
#include "toolkit/queue.h"
#include "toolkit/zeros.h"

#define STRETCH_SHIFT 32

typedef struct {
    /* A ring of r slots. Its first 2d entries are repeated after the last, so that every window of
     * 2d+1 is contiguous and every slot is equally likely to be checked. NULL until it is full. */
    char **candidates;
    ab_queue freed; /* last in, first out */
} bag;

typedef struct {
    ab_mailer mailer;
    bag bags[S2_CLASSES];
    s2_cursor cursors[S2_CLASSES];
    char **unfinished_ring; /* kept from an attempt that ran out of memory */
} subheap;

static s2_canaries canaries;
static struct {
    uint32_t candidates; /* r */
    uint32_t nearby;     /* d, cut down to fit a small ring */
    uint64_t stretch;    /* 1 / (1 - e), in fixed point */
    size_t largest_request;
    size_t zero_below;
} settings;

void ab_plugin_init(void) {
    ab_chunks_init();
    ab_threads_enable(sizeof(subheap));
    s2_pool_init();
    ab_zeros_init();
    ab_block secret;
    ab_secret(&secret, sizeof secret);
    ab_cmac_init(&canaries.key, secret, AB_CHOSEN(aes, "auto"));
    canaries.keyed = AB_CHOSEN(canary, "keyed");

    settings.candidates = 1U << ab_options.entropy_bits;
    uint32_t widest = (settings.candidates - 1) / 2;
    settings.nearby = ab_options.nearby < widest ? (uint32_t)ab_options.nearby : widest;
    settings.stretch = ((uint64_t)100 << STRETCH_SHIFT) / (100 - ab_options.reserve_percent);
    settings.largest_request = s2_pool.largest_slot * (100 - ab_options.reserve_percent) / 100;
    settings.zero_below = ab_options.free_canary_bytes != 0 ? ab_options.zero_below : 0;
}

void ab_plugin_thread_exit(ab_thread *thread) {
    ab_mail_flush((ab_mailer *)thread);
}

/* ---- Free-block canaries ---- */

static inline void seal(char *slot, size_t size, uint32_t position) {
    if (AB_LIKELY(size < settings.zero_below)) {
        memset(slot, 0, size);
    } else {
        s2_write_canary(&canaries, slot + position, ab_options.free_canary_bytes, S2_FREE_CANARY);
    }
}

/* A slot that was never used keeps the kernel's zeros as its canary. Above the threshold only its
 * first bytes are read, where an overflow from the slot before would land. */
static inline bool keyed_slot_intact(const char *slot) {
    static const char zeros[sizeof(ab_block)];
    uint32_t record = AB_LOAD(s2_locate(slot).record);
    if (record == 0) {
        return memcmp(slot, zeros, sizeof zeros) == 0;
    }
    return s2_canary_intact(&canaries, slot + (record & S2_VALUE_MASK),
                            ab_options.free_canary_bytes, S2_FREE_CANARY);
}

/* For keyed canaries, and to name the slot that is not zero. */
AB_SLOW __attribute__((flatten)) static void check_one_by_one(char *const *window, size_t size) {
    for (size_t i = 0; i <= 2 * settings.nearby && ab_options.free_canary_bytes != 0; i++) {
        if (size < settings.zero_below ? !ab_slots_are_zero(&window[i], 1, size)
                                       : !keyed_slot_intact(window[i])) {
            ab_report(AB_WRITE_AFTER_FREE, window[i]);
        }
    }
}

static inline void check_window(char *const *window, size_t size) {
    if (AB_UNLIKELY(size >= settings.zero_below ||
                    !ab_slots_are_zero(window, 2 * settings.nearby + 1, size))) {
        check_one_by_one(window, size);
    }
}

/* ---- Candidates ---- */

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

/* The slot size that leaves a request its reserve, and room for its canary and alignment. */
static inline size_t slot_size_needed(size_t size, size_t alignment) {
    size += size == 0;
    size_t reserved = (size * settings.stretch + UINT32_MAX) >> STRETCH_SHIFT;
    size_t fitted = size + ab_options.canary_bytes;
    return (reserved > fitted ? reserved : fitted) + (alignment - AB_MIN_ALIGNMENT);
}

static inline void *place_block(subheap *heap, char *start, size_t size, size_t alignment,
                                bool zeroed) {
    s2_slot slot = s2_locate(start);
    size_t offset = alignment > AB_MIN_ALIGNMENT ? -(uintptr_t)start & (alignment - 1) : 0;
    if (AB_LIKELY(ab_options.random_offset)) {
        /* A block of no bytes must still start inside its slot. */
        size_t slack = slot.size - offset - (size + (size == 0)) - ab_options.canary_bytes;
        uint32_t places = (uint32_t)(slack >> __builtin_ctzl(alignment)) + 1;
        offset += ab_random_below(&heap->mailer.thread.rng, places) * alignment;
    }
    char *block = start + offset;
    AB_STORE(slot.record, S2_LIVE | S2_OFFSET_BITS(offset) | (uint32_t)size);
    s2_write_canary(&canaries, block + size, ab_options.canary_bytes, S2_HEAP_CANARY);
    /* A slot below the threshold has just been checked to be zero. */
    return zeroed && slot.size >= settings.zero_below ? memset(block, 0, size) : block;
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    subheap *heap = (subheap *)ab_this_thread();
    size_t needed = size <= settings.largest_request ? slot_size_needed(size, alignment) : SIZE_MAX;
    if (AB_LIKELY(needed <= s2_pool.largest_slot && heap != NULL)) {
        char *slot = draw_slot(heap, s2_class_for(needed));
        if (AB_LIKELY(slot != NULL)) {
            return place_block(heap, slot, size, alignment, zeroed);
        }
    }
    return ab_large_allocate(size, alignment, AB_LARGE_AT_START);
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
        check_window(&ring[ab_random_below(&heap->mailer.thread.rng, settings.candidates)],
                     slot.size);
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
    uint32_t position = 0;
    if (AB_UNLIKELY(slot.size >= settings.zero_below) && heap != NULL) {
        uint32_t places = (uint32_t)(slot.size - ab_options.free_canary_bytes + 1);
        position = ab_random_below(&heap->mailer.thread.rng, places);
    }
    uint32_t freed = ((record & ~S2_VALUE_MASK) ^ (S2_LIVE | S2_FREED)) | position;
    bool live = describes(record, S2_LIVE, slot, block);
    if (AB_UNLIKELY(!live || !AB_CLAIM(slot.record, record, freed))) {
        ab_report_bad_free(block, live || describes(record, S2_FREED, slot, block));
        return;
    }
    if (AB_UNLIKELY(!s2_canary_intact(&canaries, (char *)block + (record & S2_VALUE_MASK),
                                      ab_options.canary_bytes, S2_HEAP_CANARY))) {
        ab_report(AB_HEAP_OVERFLOW, block);
    }
    seal(slot.start, slot.size, position);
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

/* The canary follows the request directly, so nothing beyond it is usable. */
size_t ab_plugin_usable_size(const void *block) {
    if (!s2_pool_contains(block)) {
        return ab_large_usable_size(block);
    }
    s2_slot slot = s2_locate(block);
    uint32_t record = AB_LOAD(slot.record);
    return describes(record, S2_LIVE, slot, block) ? record & S2_VALUE_MASK : AB_NOT_A_BLOCK;
}

/* A block in a slot always moves, so that it gets a new slot and offset. */
void *ab_plugin_resize(void *block, size_t size) {
    bool stays_large = size > settings.largest_request && !s2_pool_contains(block);
    return stays_large ? ab_large_resize(block, size) : NULL;
}
