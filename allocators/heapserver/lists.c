#include "lists.h"

#include "counters.h"
#include "link.h"

#define FIRST_BATCH 8

static uint32_t id_bound; /* above the id of every thread that has lists */

bool lists_create(client_thread *self) {
    if (self->first == NULL) {
        twins made = twins_allocate(sizeof(lists));
        self->first = made.first;
        self->second = made.second;
        ab_idle_count_growth(&self->core, 2 * sizeof(lists));
        id_bound = self->core.id < id_bound ? id_bound : self->core.id + 1;
    }
    return self->first != NULL;
}

void lists_send(client_thread *self) {
    static uint64_t words[OUTBOX_WORDS];
    lists *first = self->first, *second = self->second;
    if (first == NULL) {
        return;
    }
    /* The owner may be appending, so the second count can be ahead of the first, but not behind. */
    uint64_t sent = agreed(first->sent, second->sent, &first->sent), queued = first->queued;
    if (queued - sent > OUTBOX_WORDS || second->queued < queued) {
        ab_report(CORRUPT_LIST, first);
    }
    if (queued == sent) {
        return;
    }
    uint64_t kinds[4] = {0};
    for (uint64_t i = 0; i < queued - sent; i++) {
        size_t at = (sent + i) % OUTBOX_WORDS;
        words[i] = agreed(first->outbox[at], second->outbox[at], &first->outbox[at]);
        kinds[FREED] += (words[i] & 3) == FREED;
        kinds[TAKEN] += (words[i] & 3) == TAKEN;
    }
    atomic_store_explicit(&second->sent, queued, memory_order_release);
    atomic_store_explicit(&first->sent, queued, memory_order_release);
    link_tell(EVENTS, self->core.id, words, queued - sent);
    tally.bulk_frees += kinds[FREED];
    tally.preallocated += kinds[TAKEN];
}

void lists_send_all(void) {
    for (uint32_t id = 0; id < id_bound; id++) {
        lists_send((client_thread *)ab_thread_by_id(id));
    }
}

/* Batches start small, so that thousands of threads, or a size that is used once, do not each hold
 * a full one. */
uint64_t lists_next_batch(client_thread *self, uint64_t list) {
    uint64_t count = self->batches[list] != 0 ? 2U * self->batches[list]
                     : list < EXACT_CLASSES   ? FIRST_BATCH
                                              : 1;
    uint64_t most = (ab_options.prealloc_kib << 10) / GRANULE / class_size(list);
    most = most < ab_options.prealloc_count ? most : ab_options.prealloc_count;
    count = count < most && ab_options.prealloc_ramp ? count : most;
    self->batches[list] = (uint16_t)count;
    return count;
}

/* The offers are stored in reverse, so that they are handed out in the order in which the server
 * chose them. */
void lists_refill(client_thread *self, uint64_t list, const uint64_t *offers, size_t count) {
    count = count < MAX_BATCH ? count : MAX_BATCH;
    for (size_t i = 0; i < count; i++) {
        self->first->offers[list][i] = self->second->offers[list][i] = offers[count - 1 - i];
    }
    self->first->left[list] = self->second->left[list] = count;
}

/* The lists start on a page, and the offers run to their end. */
static void discard_offers(lists *copy) {
    size_t kept = ab_round_up(offsetof(lists, offers), ab_page_size);
    ab_discard((char *)copy + kept, ab_round_up(sizeof *copy, ab_page_size) - kept);
}

void lists_return(client_thread *self) {
    static uint64_t words[MAX_BATCH];
    lists *first = self->first, *second = self->second;
    if (first == NULL) {
        return;
    }
    for (size_t list = 0; list < CLASSES; list++) {
        uint64_t left = agreed(first->left[list], second->left[list], &first->left[list]);
        left = left < MAX_BATCH ? left : MAX_BATCH;
        for (size_t i = 0; i < left; i++) {
            const uint64_t *next = &first->offers[list][i];
            words[i] = event(RETURNED, offered_chunk(agreed(*next, second->offers[list][i], next)));
        }
        if (left != 0) {
            link_tell(EVENTS, self->core.id, words, left);
        }
        first->left[list] = second->left[list] = self->batches[list] = 0;
    }
    discard_offers(first);
    discard_offers(second);
}
