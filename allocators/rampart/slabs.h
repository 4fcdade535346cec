/* Slabs, and the arenas that own them. A thread takes slots from one arena, and returns each slot
 * to the arena that it came from. Both happen in batches, under that arena's lock. */
#ifndef RP_SLABS_H
#define RP_SLABS_H

#include "spans.h"

#define RP_ARENAS 16

/* A slot's state. That of a live slot is RP_LIVE plus the room that its block leaves unused. */
enum { RP_NEVER_USED, RP_FREED, RP_RESIZING, RP_LIVE };

/* A ticket stands for a free slot on its way through caches and quarantines. From the top, it packs
 * the slot's offset in the heap (40 bits), its index in its slab (12), its arena (4) and its size
 * class (8). A slab keeps its arena for as long as any of its slots is not free. */
typedef uint64_t rp_ticket;
#define RP_NO_TICKET UINT64_MAX
_Static_assert(RP_ARENAS <= 16 && RP_MAX_SLOTS <= 1 << 12, "a ticket has too few bits");

static inline rp_ticket rp_ticket_for(const rp_span *slab, size_t offset, size_t index) {
    return offset << 24 | index << 12 | (uint16_t)(slab->arena << 8 | slab->kind);
}

/* The difference between the tickets of two neighbouring slots. */
static inline rp_ticket rp_ticket_step(size_t stride) {
    return stride << 24 | 1 << 12;
}

static inline size_t rp_ticket_offset(rp_ticket ticket) {
    return ticket >> 24;
}

static inline size_t rp_ticket_index(rp_ticket ticket) {
    return ticket >> 12 & (RP_MAX_SLOTS - 1);
}

static inline unsigned rp_ticket_arena(rp_ticket ticket) {
    return ticket >> 8 & (RP_ARENAS - 1);
}

static inline unsigned rp_ticket_class(rp_ticket ticket) {
    return (uint8_t)ticket;
}

static inline rp_span *rp_slab_of(rp_ticket ticket) {
    return rp_span_at(rp_ticket_offset(ticket));
}

static inline unsigned rp_home_arena(const ab_thread *thread) {
    return thread->id % RP_ARENAS;
}

#pragma GCC visibility push(hidden)

void rp_slabs_init(void);

/* Stores up to a batch of free slots and returns how many. Zero means that memory has run out. */
size_t rp_slots_take(ab_thread *thread, unsigned class, rp_ticket *tickets, rp_entropy *entropy);
/* `count` is at most twice RP_MAX_BATCH. */
void rp_slots_return(const rp_ticket *tickets, size_t count);

void rp_arena_lock(unsigned number);
void rp_arena_unlock(unsigned number);
/* Locks the arena of any slab that has metadata, unless the slab is closed. */
bool rp_slab_lock_if_open(const rp_span *slab);

/* These four need the lock of the slab's arena.
 *
 * A parked slot stays in quarantine or held, so it is not reused, but it no longer keeps its slab
 * open. Since the slab may close at any time, only rp_slab_check may read a parked slot. Unparking
 * checks the slot and makes it free. */
void rp_slab_put_back(rp_span *slab, size_t index);
void rp_slab_park(rp_span *slab);
void rp_slab_unpark(rp_span *slab, size_t index);
void rp_slab_check(const rp_span *slab, size_t index);

/* Closes the empty slabs of a thread's arena, unless another thread has drawn on it since. */
void rp_slabs_trim_after(const ab_thread *thread);
/* Closes the empty slabs of every arena. */
void rp_slabs_trim(void);

/* The bytes in slabs that are open now, and in all slabs that have been closed so far. */
size_t rp_slabs_open_bytes(void);
size_t rp_slabs_closed_bytes(void);
/* The bytes in a slab's live slots. Other threads may be using the slab. */
size_t rp_slab_live_bytes(const rp_span *slab);

#pragma GCC visibility pop

#endif
