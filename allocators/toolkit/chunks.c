#include "chunks.h"

/* Chunks move between a thread and the pool this many at a time. */
#define BATCH ((size_t)16)

static ab_lock lock;
static ab_spares pool;
static ab_chunk *unused, *unused_end;

void ab_chunks_init(void) {
    ab_lock_init(&lock);
}

static void push(ab_spares *list, ab_chunk *chunk) {
    chunk->next = list->first;
    list->first = chunk;
    list->count++;
}

static ab_chunk *pop(ab_spares *list) {
    ab_chunk *chunk = list->first;
    list->first = chunk->next;
    list->count--;
    return chunk;
}

static void move_batch(ab_spares *from, ab_spares *to) {
    for (size_t i = 0; i < BATCH && from->first != NULL; i++) {
        push(to, pop(from));
    }
}

/* New chunks go out singly, so that a thread with few lists touches little memory. */
static ab_chunk *carve(void) {
    enum { SUPPLY = 256 };
    if (unused == unused_end) {
        void *memory = ab_metadata((SUPPLY + 1) * sizeof(ab_chunk));
        if (memory == NULL) {
            return NULL;
        }
        unused = (ab_chunk *)ab_round_up((uintptr_t)memory, AB_CHUNK_BYTES);
        unused_end = unused + SUPPLY;
    }
    return unused++;
}

AB_SLOW ab_chunk *ab_chunk_take(ab_spares *spares) {
    ab_chunk *fresh = NULL;
    if (spares->first == NULL) {
        ab_lock_acquire(&lock);
        move_batch(&pool, spares);
        fresh = spares->first == NULL ? carve() : NULL;
        ab_lock_release(&lock);
    }
    return spares->first != NULL ? pop(spares) : fresh;
}

AB_SLOW void ab_chunk_give(ab_spares *spares, ab_chunk *chunk) {
    push(spares, chunk);
    if (spares->count > 4 * BATCH) {
        ab_lock_acquire(&lock);
        move_batch(spares, &pool);
        ab_lock_release(&lock);
    }
}
