/* Slabs, and the arenas that own them. A thread takes slots from one arena, and returns each to the
 * arena that it came from. Both happen in batches, under that arena's lock. */
#ifndef RP_SLABS_H
#define RP_SLABS_H

#include "spans.h"

#define RP_ARENAS 16

/* A slot's state. A live one is RP_LIVE plus the room that its block leaves unused. */
enum { RP_NEVER_USED, RP_FREED, RP_LIVE };

/* A free slot on its way through caches and quarantine: its offset, index in the slab, and class.
 */
typedef uint64_t rp_ticket;

static inline rp_ticket rp_ticket_for(size_t offset, size_t index, unsigned class) {
    return offset << 24 | index << 8 | class;
}

static inline size_t rp_ticket_offset(rp_ticket ticket) {
    return ticket >> 24;
}

static inline size_t rp_ticket_index(rp_ticket ticket) {
    return (uint16_t)(ticket >> 8);
}

static inline unsigned rp_ticket_class(rp_ticket ticket) {
    return (uint8_t)ticket;
}

#pragma GCC visibility push(hidden)

void rp_slabs_init(void);

/* Gives up to a batch of free slots, and how many. None means that memory has run out. */
size_t rp_slots_take(unsigned home, unsigned class, rp_ticket *tickets, rp_entropy *entropy);
/* `count` is at most twice RP_MAX_BATCH. */
void rp_slots_return(const rp_ticket *tickets, size_t count);

#pragma GCC visibility pop

#endif
