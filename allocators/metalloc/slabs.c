#include "slabs.h"

#include "toolkit/atomics.h"
#include "toolkit/unchecked.h"

#define LEAST_SLAB_BYTES ((size_t)32 << 10)
#define LEAST_SLOTS 8
#define MOST_SLOTS (LEAST_SLAB_BYTES / AB_MIN_ALIGNMENT)
#define NO_SLOT SLOT_LINK

/* A ledger holds the states of a slab's slots, followed by their entries. When the slab is
 * dissolved, the ledger is kept for the next slab of the same class. */
typedef struct ledger {
    struct ledger *next_spare;
    _Atomic uint16_t states[];
} ledger;

typedef struct {
    _Alignas(64) ab_lock lock;
    span_list open; /* the slabs that have a slot to give */
    ledger *spare;
    size_t slab_count, taken_slots;
} free_list;

AB_COUNTER(slabs_made);

static free_list lists[CLASS_COUNT];

void slabs_init(void) {
    for (unsigned class = 0; class < CLASS_COUNT; class++) {
        ab_lock_init(&lists[class].lock);
    }
}

static size_t slab_bytes(unsigned class) {
    size_t bytes = LEAST_SLOTS * ab_class_size(class);
    return bytes > LEAST_SLAB_BYTES ? bytes : LEAST_SLAB_BYTES;
}

static size_t entry_stride(void) {
    return value_bytes + (ab_options.bounds ? sizeof(short_end) : 0);
}

static size_t entry_bytes_per_page(unsigned class) {
    return ab_options.tracking ? (PAGE >> class_alignment_log2(class)) * entry_stride() : 0;
}

static size_t state_bytes(unsigned class) {
    size_t slots = slab_bytes(class) / ab_class_size(class);
    return ab_round_up(slots * sizeof(uint16_t), sizeof(uint64_t));
}

static size_t ledger_bytes(unsigned class) {
    size_t pages = slab_bytes(class) / PAGE;
    return sizeof(ledger) + state_bytes(class) + pages * entry_bytes_per_page(class);
}

static void keep_ledger(free_list *list, ledger *kept) {
    kept->next_spare = list->spare;
    list->spare = kept;
}

static span *make_slab(unsigned class) {
    free_list *list = &lists[class];
    size_t size = ab_class_size(class), pages = slab_bytes(class) / PAGE;
    size_t per_page = entry_bytes_per_page(class);
    ledger *book = list->spare;
    if (book != NULL) {
        list->spare = book->next_spare;
        ab_unchecked.fill((void *)book->states, SLOT_UNUSED, state_bytes(class));
    } else if ((book = ab_metadata(ledger_bytes(class))) == NULL) {
        return NULL;
    }
    bool is_zero;
    span *slab = span_take(pages, SPAN_SLAB, &is_zero);
    if (slab == NULL) {
        keep_ledger(list, book);
        return NULL;
    }
    slab->states = book->states;
    slab->class = (uint8_t)class;
    slab->slot_size = (uint32_t)size;
    /* Multiplying by this divides exactly while offset * (size * reciprocal - 2^32) < 2^32, which
     * holds in every slab. */
    slab->slot_reciprocal = (uint32_t)(UINT32_MAX / size + 1);
    slab->slot_count = (uint16_t)(pages * PAGE / size);
    slab->first_free = NO_SLOT;
    const unsigned char *entries = (unsigned char *)book->states + state_bytes(class);
    for (size_t i = 0; ab_options.tracking && i < pages; i++) {
        table_store((uintptr_t)slab->start + i * PAGE,
                    page_word(entries + i * per_page, entry_stride(), class_alignment_log2(class)));
    }
    LIST_INSERT_HEAD(&list->open, slab, link);
    list->slab_count++;
    ab_count(&slabs_made, 1);
    return slab;
}

static void dissolve(free_list *list, span *slab) {
    LIST_REMOVE(slab, link);
    list->slab_count--;
    if (ab_options.tracking) {
        table_clear((uintptr_t)slab->start, slab->pages * PAGE);
    }
    keep_ledger(list, (ledger *)((char *)slab->states - offsetof(ledger, states)));
    span_give(slab);
}

static slot take_slot(span *slab) {
    bool reused = slab->first_free != NO_SLOT;
    size_t index = reused ? slab->first_free : slab->carved++;
    slot taken = {slab->start + index * slab->slot_size, &slab->states[index]};
    if (reused) {
        slab->first_free = state_of(taken) & SLOT_LINK;
    }
    slab->taken++;
    return taken;
}

AB_SLOW size_t slabs_take(unsigned class, slot *slots, size_t wanted, size_t *growth) {
    free_list *list = &lists[class];
    size_t count = 0;
    ab_lock_acquire(&list->lock);
    if (LIST_EMPTY(&list->open) && make_slab(class) != NULL) {
        *growth += slab_bytes(class);
    }
    while (count < wanted && !LIST_EMPTY(&list->open)) {
        span *slab = LIST_FIRST(&list->open);
        slots[count++] = take_slot(slab);
        if (slab->taken == slab->slot_count) {
            LIST_REMOVE(slab, link);
        }
    }
    list->taken_slots += count;
    ab_lock_release(&list->lock);
    /* A cache is used from its end, and programs are faster with ascending addresses. */
    for (size_t i = 0; i < count / 2; i++) {
        slot first = slots[i];
        slots[i] = slots[count - 1 - i];
        slots[count - 1 - i] = first;
    }
    return count;
}

AB_SLOW void slabs_give(unsigned class, const slot *slots, size_t count) {
    free_list *list = &lists[class];
    ab_lock_acquire(&list->lock);
    list->taken_slots -= count;
    for (const slot *given = slots; given < slots + count; given++) {
        span *slab = span_at(given->block);
        set_state(*given, (state_of(*given) & SLOT_FREED) | SLOT_FREE | slab->first_free);
        slab->first_free = (uint16_t)(given->state - slab->states);
        slab->trimmed = false;
        if (slab->taken-- == slab->slot_count) {
            LIST_INSERT_HEAD(&list->open, slab, link);
        }
        /* A class's only open slab is kept, or it might make and dissolve one for every batch. */
        if (slab->taken == 0 &&
            (LIST_FIRST(&list->open) != slab || LIST_NEXT(slab, link) != NULL)) {
            dissolve(list, slab);
        }
    }
    ab_lock_release(&list->lock);
}

/* Only slots in the slab's own free list count. A thread may hand out a cached one at any time. */
static bool discard_free_slots(span *slab) {
    uint64_t is_free[MOST_SLOTS / 64] = {0};
    for (size_t index = slab->first_free; index != NO_SLOT;
         index = AB_LOAD(&slab->states[index]) & SLOT_LINK) {
        is_free[index / 64] |= (uint64_t)1 << index % 64;
    }
    bool released = false;
    const char *run = slab->start;
    for (size_t index = 0; index < slab->carved; index++) {
        if (!(is_free[index / 64] >> index % 64 & 1)) {
            const char *block = slab->start + index * slab->slot_size;
            released |= discard_within(run, block);
            run = block + slab->slot_size;
        }
    }
    slab->trimmed = true;
    return discard_within(run, slab->start + slab->pages * PAGE) || released;
}

static bool trim_class(unsigned class) {
    free_list *list = &lists[class];
    bool released = false;
    ab_lock_acquire(&list->lock);
    for (span *slab = LIST_FIRST(&list->open), *next; slab != NULL; slab = next) {
        next = LIST_NEXT(slab, link);
        if (slab->taken == 0) {
            dissolve(list, slab);
        } else if (!slab->trimmed) {
            released |= discard_free_slots(slab);
        }
    }
    for (ledger *book = list->spare; book != NULL; book = book->next_spare) {
        discard_within(book + 1, (char *)book + ledger_bytes(class));
    }
    ab_lock_release(&list->lock);
    return released;
}

bool slabs_trim(void) {
    bool released = false;
    for (unsigned class = 0; class < CLASS_COUNT; class++) {
        released |= trim_class(class);
    }
    return released;
}

void slabs_usage(unsigned class, size_t cached, ab_usage *usage) {
    free_list *list = &lists[class];
    ab_lock_acquire(&list->lock);
    size_t live = list->taken_slots > cached ? list->taken_slots - cached : 0;
    usage->used_bytes += live * ab_class_size(class);
    usage->free_bytes += list->slab_count * slab_bytes(class) - live * ab_class_size(class);
    ab_lock_release(&list->lock);
}
