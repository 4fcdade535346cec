#include "mail.h"

AB_SLOW static void deliver(ab_outbox *outbox) {
    ab_chunk *batch = outbox->batch;
    if (outbox->count < AB_CHUNK_SLOTS) {
        batch->slots[outbox->count] = NULL;
    }
    /* The owner only ever takes the whole list, so this push has no ABA problem. */
    ab_mailer *owner = (ab_mailer *)ab_thread_by_id(outbox->owner);
    batch->next = atomic_load_explicit(&owner->inbox, memory_order_relaxed);
    while (!atomic_compare_exchange_weak_explicit(&owner->inbox, &batch->next, batch,
                                                  memory_order_release, memory_order_relaxed)) {
    }
    outbox->batch = NULL;
}

AB_SLOW static bool start_batch(ab_mailer *sender, ab_outbox *outbox, uint32_t owner) {
    if (outbox->batch != NULL) {
        deliver(outbox);
    }
    *outbox = (ab_outbox){.batch = ab_chunk_take(&sender->spares), .owner = owner};
    return outbox->batch != NULL;
}

AB_SLOW void ab_mail_post(ab_mailer *sender, uint32_t owner, void *slot, size_t size) {
    ab_outbox *outbox = &sender->outboxes[owner % AB_OUTBOXES];
    if (AB_UNLIKELY(outbox->batch == NULL || outbox->owner != owner) &&
        !start_batch(sender, outbox, owner)) {
        return; /* metadata memory has run out, so the slot is never reused */
    }
    outbox->batch->slots[outbox->count++] = slot;
    outbox->bytes += size;
    if (AB_UNLIKELY(outbox->count == AB_CHUNK_SLOTS || outbox->bytes >= AB_BATCH_BYTES)) {
        deliver(outbox);
    }
}

void ab_mail_flush(ab_mailer *sender) {
    for (size_t i = 0; i < AB_OUTBOXES; i++) {
        if (sender->outboxes[i].batch != NULL) {
            deliver(&sender->outboxes[i]);
        }
    }
}

void ab_mail_collect(ab_mailer *owner, void (*accept)(ab_mailer *owner, void *slot)) {
    ab_chunk *newest = atomic_exchange_explicit(&owner->inbox, NULL, memory_order_acquire);
    ab_chunk *oldest = NULL;
    while (newest != NULL) {
        ab_chunk *batch = newest;
        newest = batch->next;
        batch->next = oldest;
        oldest = batch;
    }
    while (oldest != NULL) {
        ab_chunk *batch = oldest;
        oldest = batch->next;
        for (size_t i = 0; i < AB_CHUNK_SLOTS && batch->slots[i] != NULL; i++) {
            accept(owner, batch->slots[i]);
        }
        ab_chunk_give(&owner->spares, batch);
    }
}
