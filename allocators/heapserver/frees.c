/* A freed chunk may be pre-allocated again at once, and a second free of it would then look valid.
 * So a pre-allocated chunk is only "promised" until a thread tells of handing it out.
 *
 * Threads queue their events separately, so the free of a chunk can reach the server before another
 * thread's report that it handed the chunk out. Such a free is "in doubt". It becomes valid when
 * that report arrives, and anything else that happens to the chunk proves it bad. */
#include "frees.h"

#include "bitmap.h"
#include "heap.h"
#include "stack.h"

#define DOUBT_BUCKETS 16
#define THREAD_BITS 20
#define THREAD_MASK (((uint64_t)1 << THREAD_BITS) - 1)
#define AUDITED ((uint64_t)1 << THREAD_BITS)
#define CHUNK_SHIFT (THREAD_BITS + 1)
#define NOBODY UINT32_MAX
#define SEVERAL (UINT32_MAX - 1)

static stack doubts[DOUBT_BUCKETS]; /* each holds a chunk, AUDITED and the freeing thread */
static size_t doubt_count;
static uint32_t holder = NOBODY; /* the thread that has been given pre-allocated chunks */
static uint64_t verdict;

uint64_t frees_verdict(void) {
    uint64_t first = verdict;
    verdict = 0;
    return first;
}

AB_SLOW static void accuse(misuse kind, uint64_t chunk) {
    if (verdict == 0 && (ab_options.free_checks || kind == FORGED_OFFER)) {
        verdict = chunk << 2 | kind;
    }
}

static void refuse(uint64_t chunk) {
    accuse(heap_was_freed(chunk) ? DOUBLE_FREE : INVALID_FREE, chunk);
}

static stack *bucket_of(uint64_t chunk) {
    return &doubts[(chunk * 0x9e3779b97f4a7c15ULL >> 32) % DOUBT_BUCKETS];
}

/* Ends any doubt about the chunk, and returns the thread that freed it. */
static uint32_t settle(uint64_t chunk) {
    if (AB_LIKELY(doubt_count == 0)) {
        return NOBODY;
    }
    stack *bucket = bucket_of(chunk);
    for (size_t i = 0; i < bucket->count; i++) {
        uint64_t doubt = bucket->words[i];
        if (doubt >> CHUNK_SHIFT == chunk) {
            stack_remove(bucket, i);
            doubt_count--;
            return (uint32_t)(doubt & THREAD_MASK);
        }
    }
    return NOBODY;
}

AB_SLOW static void doubt(uint64_t chunk, uint32_t thread) {
    if (holder == thread || holder == NOBODY) {
        refuse(chunk);
        return;
    }
    if (settle(chunk) != NOBODY) {
        accuse(DOUBLE_FREE, chunk);
    }
    doubt_count += stack_push(bucket_of(chunk), chunk << CHUNK_SHIFT | (thread & THREAD_MASK));
}

bool frees_release(uint64_t chunk, uint32_t thread) {
    if (AB_UNLIKELY(!heap_is_allocated(chunk))) {
        refuse(chunk);
        return false;
    }
    if (AB_UNLIKELY(bit(PROMISED, chunk))) {
        doubt(chunk, thread);
        return false;
    }
    put_bit(WAS_FREED, chunk, true);
    heap_release(chunk);
    return true;
}

void frees_apply(uint64_t word, uint32_t thread) {
    uint64_t chunk = word >> 2, kind = word & 3;
    if (kind == FREED) {
        frees_release(chunk, thread);
        return;
    }
    if (AB_UNLIKELY(!heap_is_allocated(chunk) || !bit(PROMISED, chunk))) {
        accuse(FORGED_OFFER, chunk);
        return;
    }
    put_bit(PROMISED, chunk, false);
    uint32_t freer = settle(chunk);
    if (AB_UNLIKELY(freer != NOBODY)) {
        if (kind == TAKEN && freer != thread) {
            frees_release(chunk, freer);
        } else {
            refuse(chunk);
        }
    }
    if (kind != TAKEN) {
        heap_release(chunk);
    }
}

void frees_offered(const uint64_t *offers, size_t count, uint32_t thread) {
    holder = holder == NOBODY || holder == thread ? thread : SEVERAL;
    for (size_t i = 0; i < count && doubt_count != 0; i++) {
        if (settle(offered_chunk(offers[i])) != NOBODY) {
            refuse(offered_chunk(offers[i]));
        }
    }
}

/* The client sends every thread's events between two audits, so no report is still to come. */
void frees_audit(void) {
    for (stack *bucket = doubts; bucket < doubts + DOUBT_BUCKETS; bucket++) {
        for (size_t i = bucket->count; i-- > 0;) {
            if (bucket->words[i] & AUDITED) {
                refuse(bucket->words[i] >> CHUNK_SHIFT);
                stack_remove(bucket, i);
                doubt_count--;
            } else {
                bucket->words[i] |= AUDITED;
            }
        }
    }
}
