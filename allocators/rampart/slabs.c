#include "slabs.h"

#include "contents.h"

#define LEAST_RETAINED ((size_t)1 << 20)

AB_COUNTER(slabs_opened);
AB_COUNTER(slabs_closed);

typedef struct {
    _Alignas(64) ab_lock lock;
    rp_span_list usable[RP_CLASSES]; /* slabs with a free slot, the empty ones last */
    rp_span_list empty;              /* oldest first */
    size_t open_bytes, empty_bytes;
    /* Empty bytes to keep beyond the least. It grows when a closed slab is needed again, and
     * shrinks when one has to be closed, so only a program that cycles keeps its memory. */
    size_t earned;
} arena;

static arena arenas[RP_ARENAS];

void rp_slabs_init(void) {
    for (size_t i = 0; i < RP_ARENAS; i++) {
        ab_lock_init(&arenas[i].lock);
        /* Most holds are shorter than a sleep. */
        arenas[i].lock.mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
        TAILQ_INIT(&arenas[i].empty);
        for (unsigned class = 0; class < RP_CLASSES; class++) {
            TAILQ_INIT(&arenas[i].usable[class]);
        }
    }
}

/* ---- Opening and closing ---- */

static size_t bitmap_words(size_t slots) {
    return (slots + 63) / 64;
}

/* A bit for each slot that the arena holds. It lies just before the states. */
static uint64_t *bitmap(const rp_span *slab) {
    return (uint64_t *)slab->states - bitmap_words(slab->slots);
}

static size_t bytes_of(const rp_span *slab) {
    size_t bytes = ab_round_up((size_t)slab->slots * slab->stride - RP_FENCE, ab_page_size);
    return slab->kind != RP_EMPTY_CLASS ? bytes : 0;
}

/* States outlive the slab's memory, so a second free is known however late it comes. */
static bool describe(rp_span *slab, const rp_class *class) {
    size_t words = bitmap_words(class->slots);
    uint64_t *bits = ab_metadata(words * sizeof *bits + class->slots * sizeof *slab->states);
    if (bits == NULL) {
        return false;
    }
    for (size_t slot = 0; slot < class->slots; slot += 64) {
        size_t count = class->slots - slot;
        bits[slot / 64] = count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
    }
    slab->states = (_Atomic uint16_t *)(bits + words);
    slab->stride = class->stride;
    slab->reciprocal = UINT32_MAX / class->stride + 1;
    slab->slots = slab->free_slots = class->slots;
    return true;
}

static bool open_pages(rp_span *slab) {
    char *start = rp_span_start(slab);
    if (!rp_pages_open(slab, start, bytes_of(slab))) {
        return false;
    }
    if (slab->slots > 1) {
        ab_prefault(start, bytes_of(slab));
    }
    bool fenced = ab_options.canary && slab->kind < RP_FENCED_CLASSES;
    for (size_t slot = 1; fenced && slot <= slab->slots; slot++) {
        char *next = start + slot * slab->stride;
        *(rp_word *)(next - RP_FENCE) = rp_canary(slab->secret, next);
    }
    return true;
}

static void close_oldest(arena *owner) {
    rp_span *slab = TAILQ_FIRST(&owner->empty);
    char *start = rp_span_start(slab);
    TAILQ_REMOVE(&owner->empty, slab, by_age);
    TAILQ_REMOVE(&owner->usable[slab->kind], slab, by_kind);
    owner->empty_bytes -= bytes_of(slab);
    owner->open_bytes -= bytes_of(slab);
    if (slab->kind != RP_EMPTY_CLASS) {
        for (size_t slot = 0; rp_checks_freed && slot < slab->slots; slot++) {
            if (!rp_slot_is_zero(start + slot * slab->stride, slab->stride)) {
                ab_report(AB_WRITE_AFTER_FREE, start + slot * slab->stride);
            }
        }
        rp_pages_close(slab, start, bytes_of(slab));
    }
    rp_span_give(slab);
    ab_count(&slabs_closed, 1);
}

static bool keeps_too_much(const arena *owner, size_t extra) {
    size_t kept = LEAST_RETAINED + (owner->open_bytes - owner->empty_bytes) / 8 + extra;
    return owner->empty_bytes > kept || owner->empty_bytes > ab_options.retain_kib << 10;
}

AB_SLOW static rp_span *open_slab(arena *owner, unsigned class, rp_entropy *entropy) {
    rp_span *slab = rp_span_take(class, rp_classes[class].units, entropy);
    if (slab == NULL) {
        return NULL;
    }
    bool used_before = slab->states != NULL;
    slab->secret = rp_random_word(entropy);
    if (!(used_before || describe(slab, &rp_classes[class])) ||
        !(class == RP_EMPTY_CLASS || open_pages(slab))) {
        rp_span_give(slab);
        return NULL;
    }
    if (used_before && owner->earned < ab_options.retain_kib << 10) {
        owner->earned += bytes_of(slab);
    }
    /* Other classes' spare memory should not add to the peak. */
    if (!used_before && !TAILQ_EMPTY(&owner->empty) && keeps_too_much(owner, 0)) {
        close_oldest(owner);
    }
    owner->open_bytes += bytes_of(slab);
    slab->arena = (uint8_t)(owner - arenas);
    TAILQ_INSERT_HEAD(&owner->usable[class], slab, by_kind);
    ab_count(&slabs_opened, 1);
    return slab;
}

AB_SLOW static void became_empty(arena *owner, rp_span *slab) {
    rp_span_list *usable = &owner->usable[slab->kind];
    TAILQ_REMOVE(usable, slab, by_kind);
    TAILQ_INSERT_TAIL(usable, slab, by_kind);
    TAILQ_INSERT_TAIL(&owner->empty, slab, by_age);
    owner->empty_bytes += bytes_of(slab);
    while (!TAILQ_EMPTY(&owner->empty) && keeps_too_much(owner, owner->earned)) {
        size_t forfeit = bytes_of(TAILQ_FIRST(&owner->empty)) / 2;
        owner->earned -= forfeit < owner->earned ? forfeit : owner->earned;
        close_oldest(owner);
    }
}

/* ---- Slots ---- */

static rp_span *next_usable(arena *owner, unsigned class) {
    rp_span *slab = TAILQ_FIRST(&owner->usable[class]);
    if (slab != NULL && slab->free_slots == slab->slots) {
        slab = TAILQ_LAST(&owner->usable[class], rp_span_list); /* the likeliest to be in cache */
        TAILQ_REMOVE(&owner->empty, slab, by_age);
        owner->empty_bytes -= bytes_of(slab);
        TAILQ_REMOVE(&owner->usable[class], slab, by_kind);
        TAILQ_INSERT_HEAD(&owner->usable[class], slab, by_kind);
    }
    return slab;
}

/* Takes neighbouring slots from a random place, so that blocks made together share pages. */
static size_t take_from(rp_span *slab, rp_ticket *tickets, size_t wanted, rp_entropy *entropy) {
    size_t count = wanted < slab->free_slots ? wanted : slab->free_slots;
    size_t words = bitmap_words(slab->slots), offset = rp_offset_of(rp_span_start(slab));
    size_t stride = slab->stride, first = rp_choose(entropy, slab->slots);
    unsigned class = slab->kind;
    uint64_t *bits = bitmap(slab), allowed = UINT64_MAX << first % 64;
    for (size_t word = first / 64, taken = 0; taken < count; allowed = UINT64_MAX) {
        uint64_t left = bits[word] & allowed;
        for (; left != 0 && taken < count; left &= left - 1) {
            size_t index = word * 64 + (size_t)__builtin_ctzl(left);
            tickets[taken++] = rp_ticket_for(offset + index * stride, index, class);
        }
        bits[word] = (bits[word] & ~allowed) | left;
        word = word + 1 < words ? word + 1 : 0;
    }
    slab->free_slots = (uint16_t)(slab->free_slots - count);
    return count;
}

size_t rp_slots_take(unsigned home, unsigned class, rp_ticket *tickets, rp_entropy *entropy) {
    arena *owner = &arenas[home];
    size_t count = 0, wanted = rp_classes[class].batch;
    ab_lock_acquire(&owner->lock);
    while (count < wanted) {
        rp_span *slab = next_usable(owner, class);
        if (slab == NULL && (2 * count > wanted || !(slab = open_slab(owner, class, entropy)))) {
            break;
        }
        count += take_from(slab, tickets + count, wanted - count, entropy);
        if (slab->free_slots == 0) {
            TAILQ_REMOVE(&owner->usable[class], slab, by_kind);
        }
    }
    ab_lock_release(&owner->lock);
    return count;
}

static void put_back(arena *owner, rp_span *slab, size_t index) {
    bitmap(slab)[index / 64] |= (uint64_t)1 << index % 64;
    if (AB_UNLIKELY(slab->free_slots++ == 0)) {
        TAILQ_INSERT_HEAD(&owner->usable[slab->kind], slab, by_kind);
    }
    if (AB_UNLIKELY(slab->free_slots == slab->slots)) {
        became_empty(owner, slab);
    }
}

AB_SLOW void rp_slots_return(const rp_ticket *tickets, size_t count) {
    rp_ticket others[2 * RP_MAX_BATCH];
    /* One pass for each arena that owns some. A slab keeps its arena while a slot of it is out. */
    while (count > 0) {
        unsigned number = rp_span_at(rp_ticket_offset(tickets[0]))->arena;
        size_t left = 0;
        ab_lock_acquire(&arenas[number].lock);
        for (size_t i = 0; i < count; i++) {
            rp_span *slab = rp_span_at(rp_ticket_offset(tickets[i]));
            if (AB_LIKELY(slab->arena == number)) {
                put_back(&arenas[number], slab, rp_ticket_index(tickets[i]));
            } else {
                others[left++] = tickets[i];
            }
        }
        ab_lock_release(&arenas[number].lock);
        tickets = others;
        count = left;
    }
}
