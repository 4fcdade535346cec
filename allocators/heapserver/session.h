/* The client's slow path. One thread at a time enters a session, makes its requests, and leaves. */
#ifndef HEAPSERVER_SESSION_H
#define HEAPSERVER_SESSION_H

#include "lists.h"

extern ab_region heap_region __attribute__((visibility("hidden")));
/* The most bytes of the region that have ever been mapped. Every chunk there has been lies below.
 */
extern _Atomic size_t heap_extent __attribute__((visibility("hidden")));

typedef struct {
    client_thread *thread; /* NULL in the modes without lists, or if it could get no state */
    uint32_t id;
    int errno_before;
} session;

static inline char *address_of(uint64_t chunk) {
    return heap_region.base + chunk * GRANULE;
}

void session_init(void);

/* Takes the lock and sends the thread's queued events, so that the server sees its calls in order.
 */
session session_enter(void);

/* The same, but without pre-allocation the events stay queued: otherwise, in a program that
 * allocates as often as it frees, bulk requests would never fill. */
session session_enter_to_allocate(void);

/* Unlocks, and reports any misuse that the server has found. */
void session_leave(const session *self);

/* Grows the heap and gives pages back as the server asks. The status is DONE or REFUSED. */
reply session_ask(const session *self, operation what, uint64_t first, uint64_t second);

/* Has the server judge every free made so far, by any thread. */
void session_drain(void);

#endif
