#include "holds.h"

#include "books.h"
#include "marks.h"

_Atomic size_t rp_held_bytes;

/* A holder reads this under an arena's lock, after its slot was freed. So a slot that gets the old
 * epoch was freed before the sweep began. One that the sweep walks past waits for a later sweep. */
static _Atomic unsigned epoch;
static atomic_bool no_sweep_expected;

static void set_bit(rp_span *slab, unsigned bitmap, size_t index) {
    rp_hold_bitmap(slab, bitmap)[index / 64] |= (uint64_t)1 << index % 64;
}

static void hold(rp_span *slab, size_t index) {
    rp_book *book = rp_book_of(slab);
    set_bit(slab, epoch % 2, index);
    atomic_store_explicit(&book->held, (uint16_t)(AB_LOAD(&book->held) + 1), memory_order_release);
}

AB_SLOW void rp_slots_hold(const rp_ticket *tickets, size_t count) {
    size_t bytes = 0;
    for (const rp_ticket *end = tickets + count; tickets < end;) {
        unsigned arena = rp_ticket_arena(*tickets);
        rp_arena_lock(arena);
        for (; tickets < end && rp_ticket_arena(*tickets) == arena; tickets++) {
            rp_span *slab = rp_slab_of(*tickets);
            bytes += slab->stride;
            hold(slab, rp_ticket_index(*tickets));
            if (AB_UNLIKELY(AB_LOAD(&no_sweep_expected))) {
                set_bit(slab, RP_HELD_PARKED, rp_ticket_index(*tickets));
                rp_slab_park(slab);
            }
        }
        rp_arena_unlock(arena);
    }
    rp_held_bytes += bytes;
}

AB_SLOW void rp_slot_hold_parked(rp_ticket ticket) {
    rp_span *slab = rp_slab_of(ticket);
    unsigned arena = slab->arena;
    rp_arena_lock(arena);
    hold(slab, rp_ticket_index(ticket));
    set_bit(slab, RP_HELD_PARKED, rp_ticket_index(ticket));
    rp_held_bytes += slab->stride;
    rp_arena_unlock(arena);
}

void rp_holds_begin_epoch(void) {
    epoch++;
    rp_held_bytes = 0;
}

void rp_holds_expect_no_sweep(bool expected) {
    no_sweep_expected = expected;
}

/* Returns whether the slot stays held. A pointer to it may have been used, so it is checked. */
static bool judge(rp_span *slab, size_t index, bool complete) {
    uint64_t *parked = &rp_hold_bitmap(slab, RP_HELD_PARKED)[index / 64];
    uint64_t bit = (uint64_t)1 << index % 64;
    bool was_parked = *parked & bit;
    if (!complete || rp_is_marked(rp_span_start(slab) + index * slab->stride, slab->stride)) {
        set_bit(slab, epoch % 2, index);
        rp_slab_check(slab, index);
        *parked |= bit;
        if (!was_parked) {
            rp_slab_park(slab);
        }
        return true;
    }
    AB_STORE(&rp_book_of(slab)->held, (uint16_t)(AB_LOAD(&rp_book_of(slab)->held) - 1));
    if (was_parked) {
        *parked &= ~bit;
        rp_slab_unpark(slab, index);
    } else {
        rp_slab_put_back(slab, index);
    }
    return false;
}

/* Once its last slot is free, a slab may pass to another arena, so the loop ends there. */
size_t rp_holds_judge(rp_span *span, bool complete) {
    if (!rp_has_book(span) || rp_book_of(span)->held == 0) {
        return 0;
    }
    unsigned arena = span->arena;
    rp_arena_lock(arena);
    uint64_t *earlier = rp_hold_bitmap(span, (epoch + 1) % 2);
    size_t left = AB_LOAD(&rp_book_of(span)->held), kept = 0, words = rp_bitmap_words(span->slots);
    for (size_t word = 0; word < words && left > 0; word++) {
        uint64_t bits = earlier[word];
        earlier[word] = 0;
        for (; bits != 0; bits &= bits - 1, left--) {
            kept += judge(span, word * 64 + (size_t)__builtin_ctzl(bits), complete);
        }
    }
    rp_arena_unlock(arena);
    return kept * span->stride;
}
