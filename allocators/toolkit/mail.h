/* Returns slots that one thread frees to the thread that owns them, in batches and without a lock.
 * A slot is checked and marked free before it is posted, so only its reuse waits for delivery. */
#ifndef AB_TOOLKIT_MAIL_H
#define AB_TOOLKIT_MAIL_H

#include "chunks.h"

#define AB_OUTBOXES 16
/* A batch goes out once it holds this much, which bounds what an idle sender keeps from reuse. */
#define AB_BATCH_BYTES ((size_t)64 << 10)

typedef struct {
    ab_chunk *batch;
    uint32_t owner;
    uint32_t count;
    size_t bytes;
} ab_outbox;

/* A plugin that uses mail starts its per-thread state with this. */
typedef struct {
    ab_thread thread;
    ab_spares spares;
    ab_outbox outboxes[AB_OUTBOXES]; /* indexed by the low bits of the owner's id */
    /* Other threads write here, so it has a cache line to itself. */
    _Alignas(64) ab_chunk *_Atomic inbox;
} ab_mailer;

#pragma GCC visibility push(hidden)

/* Adds a slot of `size` bytes to the batch for its owner, and delivers the batch if it is full. */
void ab_mail_post(ab_mailer *sender, uint32_t owner, void *slot, size_t size);

/* Delivers every batch, full or not. Call it when the sender's thread exits. */
void ab_mail_flush(ab_mailer *sender);

/* Passes each slot that has arrived to `accept`, in the order that its sender freed them. */
void ab_mail_collect(ab_mailer *owner, void (*accept)(ab_mailer *owner, void *slot));

#pragma GCC visibility pop

static inline bool ab_mail_waiting(ab_mailer *owner) {
    return atomic_load_explicit(&owner->inbox, memory_order_relaxed) != NULL;
}

#endif
