/* FreeGuard. Each thread allocates from its own bags, through four bump pointers and four
 * first-in first-out free lists for each size class. A freed slot returns to the thread that owns
 * its bag. */
#include "toolkit/bags.h"
#include "toolkit/mail.h"
#include "toolkit/queue.h"

#define MAX_LISTS 4
#define LARGEST_SHIFT 20
#define SMALLEST_BAG_SHIFT 22
#define BAG_SIZES 4
#define MIN_BACKLOG 8

typedef struct {
    ab_queue lists[MAX_LISTS];
    /* How many more freed slots the lists may hold before the class stops taking fresh ones.
     * Without such a limit the override alone would grow a churning heap without end. */
    ptrdiff_t backlog_room;
    ab_cursor bumps[MAX_LISTS];
} size_class;

typedef struct {
    ab_mailer mailer;
    ab_bag_owner owner;
    bool prepared;
    size_class classes[LARGEST_SHIFT - AB_MIN_SLOT_SHIFT + 1];
} subheap;

static uint32_t list_mask;
static uint64_t override_below; /* a 32-bit draw below this overrides the free list */

void ab_plugin_init(void) {
    unsigned char draw;
    ab_secret(&draw, 1);
    unsigned bag_size =
        AB_CHOSEN(bag_mib, "random") ? draw % BAG_SIZES : (unsigned)ab_options.bag_mib - 1;
    ab_chunks_init();
    ab_threads_enable(sizeof(subheap));
    ab_bags_init((ab_bags_settings){
        .owner_offset = offsetof(subheap, owner),
        .bag_shift = SMALLEST_BAG_SHIFT + bag_size,
        .growing_bags = ab_options.growing_bags,
        .largest_slot = (size_t)1 << LARGEST_SHIFT,
        .largest_slot_count = 1024,
        .canary = (ab_canary_kind)ab_options.canary,
        .neighbours = (unsigned)ab_options.neighbours,
        .guard_percent = (unsigned)ab_options.guard_percent,
        .destroy_on_free = ab_options.destroy_on_free,
        .release_idle = ab_options.release_idle,
    });
    list_mask = (1U << ab_options.list_bits) - 1;
    override_below = ab_options.override != 0 ? ((uint64_t)1 << 32) / ab_options.override : 0;
}

static size_class *class_of(subheap *heap, unsigned shift) {
    return &heap->classes[shift - AB_MIN_SLOT_SHIFT];
}

static ptrdiff_t backlog_limit(unsigned shift) {
    if (ab_options.backlog_kib == 0) {
        return PTRDIFF_MAX;
    }
    ptrdiff_t slots = (ptrdiff_t)(ab_options.backlog_kib << 10 >> shift);
    return slots > MIN_BACKLOG ? slots : MIN_BACKLOG;
}

void ab_plugin_thread_start(ab_thread *thread) {
    subheap *heap = (subheap *)thread;
    for (unsigned shift = AB_MIN_SLOT_SHIFT; shift <= LARGEST_SHIFT && !heap->prepared; shift++) {
        class_of(heap, shift)->backlog_room = backlog_limit(shift);
    }
    heap->prepared = true;
}

void ab_plugin_thread_exit(ab_thread *thread) {
    ab_mail_flush((ab_mailer *)thread);
}

static inline void enlist(subheap *heap, char *slot, unsigned shift) {
    size_class *class = class_of(heap, shift);
    ab_queue *list = &class->lists[ab_random(&heap->mailer.thread.rng) & list_mask];
    if (AB_LIKELY(ab_options.fifo ? ab_queue_add_back(list, &heap->mailer.spares, slot)
                                  : ab_queue_add_front(list, &heap->mailer.spares, slot))) {
        class->backlog_room--;
    }
}

static void accept_mail(ab_mailer *owner, void *slot) {
    enlist((subheap *)owner, slot, ab_bag_of(slot)->shift);
}

static inline char *reuse(subheap *heap, size_class *class, ab_queue *list) {
    class->backlog_room++;
    return ab_queue_take(list, &heap->mailer.spares);
}

static char *reuse_any(subheap *heap, size_class *class, uint32_t draw) {
    for (uint32_t step = 0; step <= list_mask; step++) {
        ab_queue *list = &class->lists[(draw + step) & list_mask];
        if (!ab_queue_is_empty(list)) {
            return reuse(heap, class, list);
        }
    }
    return NULL;
}

/* Finds a slot when the drawn list is empty, or when the draw has overridden it. */
AB_SLOW static char *take_elsewhere(subheap *heap, unsigned shift, uint32_t draw) {
    size_class *class = class_of(heap, shift);
    if (ab_mail_waiting(&heap->mailer)) {
        ab_mail_collect(&heap->mailer, accept_mail);
        if (draw >= override_below && !ab_queue_is_empty(&class->lists[draw & list_mask])) {
            return reuse_any(heap, class, draw);
        }
    }
    char *slot = NULL;
    if (class->backlog_room > 0) {
        slot = ab_cursor_take(&class->bumps[draw & list_mask], shift, &heap->mailer.thread);
    }
    return slot != NULL ? slot : reuse_any(heap, class, draw);
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    size_t last_byte = ab_bags_last_byte(size, alignment);
    subheap *heap = (subheap *)ab_this_thread();
    if (AB_LIKELY(ab_bags_can_hold(last_byte) && heap != NULL)) {
        unsigned shift = ab_bags_shift_for(last_byte);
        size_class *class = class_of(heap, shift);
        /* The low bits of the draw pick the list and the high bits decide the override. */
        uint32_t draw = ab_random(&heap->mailer.thread.rng);
        ab_queue *list = &class->lists[draw & list_mask];
        bool overridden = (draw < override_below) & (class->backlog_room > 0);
        char *slot = AB_LIKELY(!overridden && !ab_queue_is_empty(list))
                         ? reuse(heap, class, list)
                         : take_elsewhere(heap, shift, draw);
        if (AB_LIKELY(slot != NULL)) {
            return ab_bags_activate(&heap->owner, slot, shift, zeroed ? size : 0);
        }
    }
    return ab_large_allocate(size, alignment, AB_LARGE_AT_END);
}

void ab_plugin_release(void *block) {
    const ab_bag *bag = ab_bags_retire(block);
    subheap *heap = bag != NULL ? (subheap *)ab_this_thread() : NULL;
    if (AB_UNLIKELY(heap == NULL)) {
        return;
    }
    if (AB_LIKELY(bag->owner == heap->mailer.thread.id)) {
        enlist(heap, block, bag->shift);
    } else {
        ab_mail_post(&heap->mailer, bag->owner, block, (size_t)1 << bag->shift);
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
