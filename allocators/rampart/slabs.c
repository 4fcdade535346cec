#include "slabs.h"

#include "books.h"
#include "contents.h"
#include "pages.h"
#include "spares.h"
#include "toolkit/idle.h"

#define LEAST_RETAINED ((size_t)1 << 20)

AB_COUNTER(slabs_opened);
AB_COUNTER(slabs_closed);

/* A slab is empty when each of its slots is free or parked. */
typedef struct {
    _Alignas(64) ab_lock lock;
    uint32_t last_taker;             /* the id of a thread */
    rp_span_list usable[RP_CLASSES]; /* slabs with a free slot, the empty ones last */
    rp_span_list empty;              /* oldest first */
    size_t open_bytes, empty_bytes;
    /* The bytes of empty slabs to keep beyond the least. This grows when a closed slab is needed
     * again and shrinks when one has to be closed, so only a program that cycles keeps memory. */
    size_t earned;
} arena;

static arena arenas[RP_ARENAS];
static _Atomic size_t closed_bytes;

void rp_slabs_init(void) {
    for (size_t i = 0; i < RP_ARENAS; i++) {
        ab_lock_init(&arenas[i].lock);
        /* The lock is mostly held for less time than a sleep would take, so waiters spin first. */
        arenas[i].lock.mutex = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
        TAILQ_INIT(&arenas[i].empty);
        for (unsigned class = 0; class < RP_CLASSES; class++) {
            TAILQ_INIT(&arenas[i].usable[class]);
        }
    }
}

/* ---- A slab's metadata ---- */

static bool is_empty(const rp_span *slab) {
    return slab->free_slots + rp_book_of(slab)->parked == slab->slots;
}

/* The states outlive the slab's pages, so a second free is recognised however late it comes. */
static bool describe(rp_span *slab, const rp_class *class) {
    size_t words = rp_bitmap_words(class->slots);
    uint64_t *bits = ab_metadata(rp_book_bytes(class->slots));
    if (bits == NULL) {
        return false;
    }
    for (size_t slot = 0; slot < class->slots; slot += 64) {
        size_t count = class->slots - slot;
        bits[slot / 64] = count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
    }
    slab->states = (_Atomic uint16_t *)((rp_book *)(bits + words) + 1);
    slab->stride = class->stride;
    slab->reciprocal = UINT32_MAX / class->stride + 1;
    slab->free_slots = class->slots;
    __atomic_store_n(&slab->slots, class->slots, __ATOMIC_RELEASE); /* for rp_has_book */
    return true;
}

/* ---- Opening and closing ---- */

static size_t bytes_of(const rp_span *slab) {
    return rp_classes[slab->kind].slab_bytes;
}

static void lay_fences(const rp_span *slab) {
    char *start = rp_span_start(slab);
    if (slab->slots > 1) {
        ab_prefault(start, bytes_of(slab));
    }
    bool fenced = ab_options.canary && slab->kind < RP_FENCED_CLASSES;
    for (size_t slot = 1; fenced && slot <= slab->slots; slot++) {
        char *next = start + slot * slab->stride;
        *(rp_word *)(next - RP_FENCE) = rp_canary(slab->secret, next);
    }
}

void rp_slab_check(const rp_span *slab, size_t index) {
    if (rp_checks_freed && slab->kind != RP_EMPTY_CLASS && !rp_book_of(slab)->waiting) {
        rp_check_unwritten(rp_span_start(slab) + index * slab->stride, slab->stride);
    }
}

/* The slab is empty, and is in no list. */
static void close_slab(arena *owner, rp_span *slab) {
    for (size_t slot = 0; slot < slab->slots; slot++) {
        rp_slab_check(slab, slot);
    }
    rp_book_of(slab)->open = false;
    rp_pages_close(slab, bytes_of(slab), 0);
    owner->open_bytes -= bytes_of(slab);
    closed_bytes += bytes_of(slab);
    ab_count(&slabs_closed, 1);
    if (rp_book_of(slab)->parked != 0) {
        rp_book_of(slab)->waiting = true;
    } else {
        rp_span_give(slab);
    }
}

static void close_oldest(arena *owner) {
    rp_span *slab = TAILQ_FIRST(&owner->empty);
    TAILQ_REMOVE(&owner->empty, slab, by_age);
    TAILQ_REMOVE(&owner->usable[slab->kind], slab, by_kind);
    owner->empty_bytes -= bytes_of(slab);
    close_slab(owner, slab);
}

static bool keeps_too_much(const arena *owner, size_t extra) {
    size_t kept = LEAST_RETAINED + (owner->open_bytes - owner->empty_bytes) / 8 + extra;
    return owner->empty_bytes > kept || owner->empty_bytes > ab_options.retain_kib << 10;
}

AB_SLOW static rp_span *open_slab(ab_thread *thread, unsigned class, rp_entropy *entropy) {
    arena *owner = &arenas[rp_home_arena(thread)];
    rp_span *slab = rp_span_open(class, rp_classes[class].slab_bytes, entropy);
    if (slab == NULL) {
        return NULL;
    }
    bool used_before = slab->states != NULL;
    if (!used_before && !describe(slab, &rp_classes[class])) {
        rp_pages_close(slab, bytes_of(slab), 0);
        rp_span_give(slab);
        return NULL;
    }
    slab->secret = rp_random_word(entropy);
    if (class != RP_EMPTY_CLASS) {
        lay_fences(slab);
    }
    if (used_before && owner->earned < ab_options.retain_kib << 10) {
        owner->earned += bytes_of(slab);
    }
    /* The spare memory of other classes should not add to the peak. */
    if (!used_before && !TAILQ_EMPTY(&owner->empty) && keeps_too_much(owner, 0)) {
        close_oldest(owner);
    }
    if (!used_before) {
        rp_spares_yield(bytes_of(slab));
    }
    owner->open_bytes += bytes_of(slab);
    __atomic_store_n(&slab->arena, (uint8_t)(owner - arenas), __ATOMIC_RELAXED);
    rp_book_of(slab)->open = true;
    TAILQ_INSERT_HEAD(&owner->usable[class], slab, by_kind);
    ab_count(&slabs_opened, 1);
    ab_idle_count_growth(thread, bytes_of(slab));
    return slab;
}

AB_SLOW static void became_empty(arena *owner, rp_span *slab) {
    if (slab->free_slots == 0) { /* every slot is parked, so the slab has nothing to offer */
        close_slab(owner, slab);
        return;
    }
    TAILQ_REMOVE(&owner->usable[slab->kind], slab, by_kind);
    TAILQ_INSERT_TAIL(&owner->usable[slab->kind], slab, by_kind);
    TAILQ_INSERT_TAIL(&owner->empty, slab, by_age);
    owner->empty_bytes += bytes_of(slab);
    while (!TAILQ_EMPTY(&owner->empty) && keeps_too_much(owner, owner->earned)) {
        size_t forfeit = bytes_of(TAILQ_FIRST(&owner->empty)) / 2;
        owner->earned -= forfeit < owner->earned ? forfeit : owner->earned;
        close_oldest(owner);
    }
}

/* ---- Taking and returning slots ---- */

static rp_span *next_usable(arena *owner, unsigned class) {
    rp_span *slab = TAILQ_FIRST(&owner->usable[class]);
    if (slab != NULL && is_empty(slab)) {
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
    size_t words = rp_bitmap_words(slab->slots), offset = rp_offset_of(rp_span_start(slab));
    size_t stride = slab->stride, first = rp_choose(entropy, slab->slots);
    rp_ticket start = rp_ticket_for(slab, offset, 0), step = rp_ticket_step(stride);
    uint64_t *bits = rp_free_bitmap(slab), allowed = UINT64_MAX << first % 64;
    for (size_t word = first / 64, taken = 0; taken < count; allowed = UINT64_MAX) {
        uint64_t left = bits[word] & allowed;
        for (; left != 0 && taken < count; left &= left - 1) {
            tickets[taken++] = start + (word * 64 + (size_t)__builtin_ctzl(left)) * step;
        }
        bits[word] = (bits[word] & ~allowed) | left;
        word = word + 1 < words ? word + 1 : 0;
    }
    slab->free_slots = (uint16_t)(slab->free_slots - count);
    return count;
}

size_t rp_slots_take(ab_thread *thread, unsigned class, rp_ticket *tickets, rp_entropy *entropy) {
    arena *owner = &arenas[rp_home_arena(thread)];
    size_t count = 0, wanted = rp_classes[class].batch;
    ab_lock_acquire(&owner->lock);
    owner->last_taker = thread->id;
    while (count < wanted) {
        rp_span *slab = next_usable(owner, class);
        if (slab == NULL && (2 * count > wanted || !(slab = open_slab(thread, class, entropy)))) {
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

/* Returns whether this is the slab's only free slot. */
static bool mark_free(rp_span *slab, size_t index) {
    rp_free_bitmap(slab)[index / 64] |= (uint64_t)1 << index % 64;
    return slab->free_slots++ == 0;
}

static void put_back(arena *owner, rp_span *slab, size_t index) {
    if (AB_UNLIKELY(mark_free(slab, index))) {
        TAILQ_INSERT_HEAD(&owner->usable[slab->kind], slab, by_kind);
    }
    if (AB_UNLIKELY(is_empty(slab))) {
        became_empty(owner, slab);
    }
}

AB_SLOW __attribute__((flatten)) void rp_slots_return(const rp_ticket *tickets, size_t count) {
    rp_ticket others[2 * RP_MAX_BATCH];
    /* Each pass returns the slots of one arena. */
    while (count > 0) {
        unsigned number = rp_ticket_arena(tickets[0]);
        size_t left = 0;
        ab_lock_acquire(&arenas[number].lock);
        for (size_t i = 0; i < count; i++) {
            if (AB_LIKELY(rp_ticket_arena(tickets[i]) == number)) {
                put_back(&arenas[number], rp_slab_of(tickets[i]), rp_ticket_index(tickets[i]));
            } else {
                others[left++] = tickets[i];
            }
        }
        ab_lock_release(&arenas[number].lock);
        tickets = others;
        count = left;
    }
}

/* ---- Single slots ---- */

void rp_arena_lock(unsigned number) {
    ab_lock_acquire(&arenas[number].lock);
}

void rp_arena_unlock(unsigned number) {
    ab_lock_release(&arenas[number].lock);
}

bool rp_slab_lock_if_open(const rp_span *slab) {
    unsigned number = __atomic_load_n(&slab->arena, __ATOMIC_RELAXED);
    rp_arena_lock(number);
    if (rp_book_of(slab)->open && __atomic_load_n(&slab->arena, __ATOMIC_RELAXED) == number) {
        return true;
    }
    rp_arena_unlock(number);
    return false;
}

void rp_slab_put_back(rp_span *slab, size_t index) {
    put_back(&arenas[slab->arena], slab, index);
}

void rp_slab_park(rp_span *slab) {
    rp_book_of(slab)->parked++;
    if (is_empty(slab)) {
        became_empty(&arenas[slab->arena], slab);
    }
}

void rp_slab_unpark(rp_span *slab, size_t index) {
    rp_book *book = rp_book_of(slab);
    bool is_first_free = mark_free(slab, index);
    book->parked--;
    rp_slab_check(slab, index);
    if (!book->waiting && is_first_free) {
        TAILQ_INSERT_HEAD(&arenas[slab->arena].usable[slab->kind], slab, by_kind);
    } else if (book->waiting && book->parked == 0) {
        book->waiting = false;
        rp_span_give(slab);
    }
}

/* ---- Trimming and measuring ---- */

static void trim(arena *owner) {
    while (!TAILQ_EMPTY(&owner->empty)) {
        close_oldest(owner);
    }
    owner->earned = 0;
}

void rp_slabs_trim_after(const ab_thread *thread) {
    arena *owner = &arenas[rp_home_arena(thread)];
    ab_lock_acquire(&owner->lock);
    if (owner->last_taker == thread->id) {
        trim(owner);
    }
    ab_lock_release(&owner->lock);
}

void rp_slabs_trim(void) {
    for (arena *owner = arenas; owner < arenas + RP_ARENAS; owner++) {
        ab_lock_acquire(&owner->lock);
        trim(owner);
        ab_lock_release(&owner->lock);
    }
}

size_t rp_slabs_open_bytes(void) {
    size_t bytes = 0;
    for (arena *owner = arenas; owner < arenas + RP_ARENAS; owner++) {
        ab_lock_acquire(&owner->lock);
        bytes += owner->open_bytes;
        ab_lock_release(&owner->lock);
    }
    return bytes;
}

size_t rp_slabs_closed_bytes(void) {
    return closed_bytes;
}

size_t rp_slab_live_bytes(const rp_span *slab) {
    size_t slots = __atomic_load_n(&slab->slots, __ATOMIC_ACQUIRE), live = 0;
    for (size_t slot = 0; slot < slots; slot++) {
        live += AB_LOAD(&slab->states[slot]) >= RP_LIVE;
    }
    /* An empty block has no memory, and the fence of a block of whole pages lies in its guard. */
    size_t bytes = live * rp_classes[slab->kind].stride;
    return bytes < bytes_of(slab) ? bytes : bytes_of(slab);
}
