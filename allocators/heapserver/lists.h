/* What a thread keeps to itself: pre-allocated chunks, and events that the server has yet to hear.
 * Every word is written to both copies, and compared before it is used. */
#ifndef HEAPSERVER_LISTS_H
#define HEAPSERVER_LISTS_H

#include "protocol.h"
#include "toolkit/idle.h"
#include "twins.h"

#define OUTBOX_WORDS MAX_WORDS

/* The owner appends to the outbox without the lock. Any thread that holds the lock may send it. */
typedef struct {
    _Atomic uint64_t queued, sent;
    uint64_t left[CLASSES];
    uint64_t outbox[OUTBOX_WORDS];
    uint64_t offers[CLASSES][MAX_BATCH];
} lists;

typedef struct {
    ab_thread core;
    ab_activity activity;
    lists *first, *second;     /* NULL until the thread has use for them */
    uint32_t frees_left;       /* how many more frees may be queued before a request */
    uint16_t batches[CLASSES]; /* the size of each class's last pre-allocation */
} client_thread;

static inline uint64_t agreed(uint64_t first, uint64_t second, const void *where) {
    if (AB_UNLIKELY(first != second)) {
        ab_report(CORRUPT_LIST, where);
    }
    return first;
}

/* Adds an event to the outbox. Returns false if the outbox is full. */
static inline bool lists_queue(const client_thread *self, uint64_t word) {
    lists *first = self->first, *second = self->second;
    uint64_t queued = agreed(atomic_load_explicit(&first->queued, memory_order_relaxed),
                             atomic_load_explicit(&second->queued, memory_order_relaxed), first);
    if (queued - atomic_load_explicit(&first->sent, memory_order_acquire) >= OUTBOX_WORDS) {
        return false;
    }
    first->outbox[queued % OUTBOX_WORDS] = second->outbox[queued % OUTBOX_WORDS] = word;
    atomic_store_explicit(&second->queued, queued + 1, memory_order_release);
    atomic_store_explicit(&first->queued, queued + 1, memory_order_release);
    return true;
}

/* Returns an offer, or 0 if the list is empty or the outbox is full. The caller must hold the lock,
 * or be between ab_idle_enter and ab_idle_leave. */
static inline uint64_t lists_take(const client_thread *self, uint64_t list) {
    lists *first = self->first, *second = self->second;
    uint64_t last = agreed(first->left[list], second->left[list], &first->left[list]) - 1;
    if (last >= MAX_BATCH) {
        return 0;
    }
    const uint64_t *next = &first->offers[list][last];
    uint64_t taken = agreed(*next, second->offers[list][last], next);
    if (!lists_queue(self, event(TAKEN, offered_chunk(taken)))) {
        return 0;
    }
    first->left[list] = second->left[list] = last;
    return taken;
}

/* Returns the chunk that the list will give next. It is not checked, so it is only a hint. */
static inline uint64_t lists_upcoming(const client_thread *self, uint64_t list) {
    uint64_t left = self->first->left[list];
    return offered_chunk(self->first->offers[list][(left - (left != 0)) % MAX_BATCH]);
}

/* The remaining functions need the lock. */

/* Gives the thread its lists if it has none yet. Returns false if there is no memory for them. */
bool lists_create(client_thread *self);

void lists_send(client_thread *self);
void lists_send_all(void);

uint64_t lists_next_batch(client_thread *self, uint64_t list);
void lists_refill(client_thread *self, uint64_t list, const uint64_t *offers, size_t count);

/* Gives all the thread's pre-allocated chunks back to the server, and the pages that listed them
 * back to the kernel. */
void lists_return(client_thread *self);

#endif
