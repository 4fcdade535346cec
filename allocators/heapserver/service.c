#include "service.h"

#include "bitmap.h"
#include "frees.h"
#include "heap.h"

#include <string.h>

#define MAX_GRANULES ((uint64_t)1 << 40)

/* Chunks made ready for the next pre-allocation request. */
static struct stock {
    size_t count;
    uint64_t offers[MAX_BATCH];
} stocks[CLASSES];

static placement uncommitted;
static uint64_t restock_list, restock_count;

static reply needs_room(const placement *chosen) {
    return (reply){NEEDS_ROOM, .size = chosen->chunk.start + chosen->chunk.size};
}

static reply allocate(uint64_t size, uint64_t alignment) {
    if (size - 1 >= MAX_GRANULES || alignment - 1 >= MAX_GRANULES ||
        (alignment & (alignment - 1)) != 0) {
        return (reply){.status = REFUSED};
    }
    placement chosen;
    if (!heap_choose(size, alignment, &chosen)) {
        return needs_room(&chosen);
    }
    uncommitted = chosen;
    return (reply){DONE, .chunk = chosen.chunk.start, .size = chosen.chunk.size,
                   .used_before = chosen.used_before};
}

static reply measure(uint64_t chunk) {
    if (!heap_is_allocated(chunk)) {
        return (reply){.status = REFUSED};
    }
    return (reply){bit(PROMISED, chunk) ? NOT_TAKEN : DONE, .chunk = chunk,
                   .size = chunk_size(chunk)};
}

static reply resize(uint64_t chunk, uint64_t size) {
    reply old = measure(chunk);
    if (old.status != DONE) {
        return old;
    }
    if (size - 1 >= MAX_GRANULES || !heap_resize(chunk, size)) {
        return allocate(size, 1);
    }
    reply resized = measure(chunk);
    if (resized.size < old.size && heap_worth_discarding(old.size - resized.size)) {
        resized.idle = (span){chunk + resized.size, old.size - resized.size};
    }
    return resized;
}

static reply release(uint64_t chunk, uint32_t thread) {
    uint64_t size = measure(chunk).size;
    bool idle = frees_release(chunk, thread) && heap_worth_discarding(size);
    return (reply){DONE, .idle = {chunk, idle ? size : 0}};
}

/* If the heap ends before the stock is full, the result says how far the heap must grow. */
static reply fill_stock(uint64_t list, size_t count) {
    struct stock *stock = &stocks[list];
    uint64_t size = class_size(list);
    for (placement chosen; stock->count < count;) {
        if (!heap_choose(size, 1, &chosen)) {
            return needs_room(&chosen);
        }
        heap_commit(&chosen);
        put_bit(PROMISED, chosen.chunk.start, true);
        stock->offers[stock->count++] = offer(chosen.chunk.start, chosen.chunk.size);
    }
    return (reply){.status = DONE};
}

static reply preallocate(uint64_t list, uint64_t count, uint32_t thread, uint64_t *offers) {
    if (list >= CLASSES || count - 1 >= MAX_BATCH) {
        return (reply){.status = REFUSED};
    }
    struct stock *stock = &stocks[list];
    reply shortage = fill_stock(list, count);
    if (stock->count == 0) {
        return shortage;
    }
    restock_list = list;
    restock_count = count;
    count = count < stock->count ? count : stock->count;
    stock->count -= count;
    frees_offered(stock->offers + stock->count, count, thread);
    memcpy(offers, stock->offers + stock->count, count * sizeof *offers);
    return (reply){DONE, .offers = (uint32_t)count};
}

static reply grow(uint64_t end, uint64_t resumes) {
    bool grown = end <= MAX_GRANULES && resumes < end && heap_grow(end, resumes);
    return (reply){.status = grown ? DONE : REFUSED};
}

static void return_stocks(uint32_t thread) {
    for (struct stock *stock = stocks; stock < stocks + CLASSES; stock++) {
        while (stock->count != 0) {
            frees_apply(event(RETURNED, offered_chunk(stock->offers[--stock->count])), thread);
        }
    }
}

/* The last answer of a walk has a chunk of 0, and gives back the memory above the top. */
static reply trim(uint64_t from, uint32_t thread) {
    if (from == 0) {
        return_stocks(thread);
        heap_consolidate();
    }
    span idle = heap_next_idle(from);
    return (reply){DONE, .chunk = idle.start + idle.size,
                   .idle = idle.size != 0 ? idle : heap_above_top()};
}

static reply dispatch(header message, const uint64_t *words, uint64_t *offers) {
    switch (message.operation) {
    case EVENTS:
        for (size_t i = 0; i < message.words; i++) {
            frees_apply(words[i], message.thread);
        }
        break;
    case RESEED:
        /* Otherwise parent and child would hand out the same chunks in the same order. */
        heap_reseed(words[0]);
        return_stocks(message.thread);
        break;
    case ALLOCATE:
        return allocate(words[0], words[1]);
    case RESIZE:
        return resize(words[0], words[1]);
    case MEASURE:
        return measure(words[0]);
    case RELEASE:
        return release(words[0], message.thread);
    case PREALLOCATE:
        return preallocate(words[0], words[1], message.thread, offers);
    case GROW:
        return grow(words[0], words[1]);
    case TRIM:
        return trim(words[0], message.thread);
    case COUNT:
        return (reply){DONE, .chunk = heap_above_top().start, .size = heap_in_use()};
    case AUDIT:
        frees_audit();
        break;
    default:
        break;
    }
    return (reply){.status = DONE};
}

__attribute__((flatten, noinline)) reply service_answer(header message, const uint64_t *words,
                                                        uint64_t *offers) {
    reply answer = dispatch(message, words, offers);
    /* The client pays no attention to the answers to PING and DUPLICATE. */
    if (is_answered(message) && message.operation < PING) {
        answer.limit = heap_trim(answer.idle);
    }
    return answer;
}

__attribute__((flatten, noinline)) void service_follow_up(void) {
    if (uncommitted.chunk.size != 0) {
        heap_commit(&uncommitted);
        uncommitted.chunk.size = 0;
    }
    if (restock_count != 0) {
        fill_stock(restock_list, restock_count);
        restock_count = 0;
    }
}
