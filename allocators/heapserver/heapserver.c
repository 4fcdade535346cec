/* Heap Server. The program holds only its data, and another process decides where that data goes.
 * Each arrow below means "calls".
 *
 *   client  this file -> session -> lists, sizes -> link
 *   both    protocol, channel, handover, process
 *   server  server -> service -> frees -> heap -> bins -> bitmap, vault */
#include "counters.h"
#include "link.h"
#include "session.h"
#include "sizes.h"

#include <stdlib.h>
#include <string.h>

#define QUERIES_BEFORE_CACHING 64
#define ZERO_BY_KERNEL ((size_t)32 << 20)

static size_cache sizes;
static size_t listed_below;    /* requests smaller than this may come from a thread's lists */
static atomic_bool last_calls; /* no later drain will come, so every free waits for its answer */

/* The granules of the block that this thread measured last. The core always measures a block just
 * before it resizes it. */
static _Thread_local uint64_t measured __attribute__((tls_model("initial-exec")));

void ab_plugin_init(void) {
    listed_below = ab_options.mode >= PREALLOC ? ab_options.prealloc_below : 0;
    session_init();
}

static uint64_t granules(size_t size) {
    return (size + (size == 0) + GRANULE - 1) / GRANULE;
}

/* The client knows the heap's bounds, and nothing else about a pointer. */
static bool locate(const void *block, uint64_t *chunk) {
    size_t offset = (uintptr_t)block - (uintptr_t)heap_region.base;
    *chunk = offset / GRANULE;
    return offset % GRANULE == 0 &&
           offset < atomic_load_explicit(&heap_extent, memory_order_relaxed);
}

static void *hand_out(uint64_t chunk, uint64_t size) {
    sizes_remember(&sizes, chunk, size);
    return address_of(chunk);
}

/* A block that is large enough for the kernel to zero is huge, and so starts on a page. */
static void zero(char *block, size_t size) {
    size_t pages = size >= ZERO_BY_KERNEL ? size & ~(ab_page_size - 1) : 0;
    if (pages != 0) {
        /* An emulator may report success and do nothing, so one byte serves as a test. */
        *(volatile char *)block = 1;
        ab_discard(block, pages);
        pages = *(volatile char *)block == 0 ? pages : 0;
    }
    memset(block + pages, 0, size - pages);
}

static reply take_preallocated(const session *call, uint64_t list) {
    uint64_t taken = lists_take(call->thread, list);
    if (taken == 0) {
        reply batch = session_ask(call, PREALLOCATE, list, lists_next_batch(call->thread, list));
        lists_refill(call->thread, list, link_offers(), batch.offers);
        taken = lists_take(call->thread, list);
    }
    return (reply){taken != 0 ? DONE : REFUSED, .chunk = offered_chunk(taken),
                   .size = offered_size(taken), .used_before = offered_size(taken)};
}

AB_SLOW static void *request_chunk(size_t size, size_t alignment, bool zeroed) {
    session call = session_enter_to_allocate();
    reply answer;
    if (size < listed_below && alignment == GRANULE && call.thread != NULL &&
        tally.single_allocations >= ab_options.prealloc_after && lists_create(call.thread)) {
        answer = take_preallocated(&call, class_of(granules(size)));
    } else {
        answer = session_ask(&call, ALLOCATE, granules(size), alignment / GRANULE);
        tally.single_allocations++;
    }
    session_leave(&call);
    if (answer.status != DONE) {
        return NULL;
    }
    if (zeroed) {
        size_t used = answer.used_before * GRANULE;
        zero(address_of(answer.chunk), used < size ? used : size);
    }
    return hand_out(answer.chunk, answer.size);
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    client_thread *self = (client_thread *)ab_current_thread;
    if (AB_LIKELY(size < listed_below && alignment == GRANULE && self != NULL &&
                  self->first != NULL)) {
        ab_idle_enter(&self->activity);
        uint64_t list = class_of(granules(size)), taken = lists_take(self, list);
        /* Recycled chunks are seldom still in the cache, but the next one is known early. */
        __builtin_prefetch(address_of(lists_upcoming(self, list)), 1);
        ab_idle_leave(&self->activity);
        if (AB_LIKELY(taken != 0)) {
            void *block = hand_out(offered_chunk(taken), offered_size(taken));
            return zeroed ? memset(block, 0, size) : block;
        }
    }
    return request_chunk(size, alignment, zeroed);
}

static bool may_be_huge(uint64_t chunk) {
    return chunk % HUGE_ALIGNMENT == 0;
}

AB_SLOW static void request_release(uint64_t chunk) {
    session call = session_enter();
    if (ab_options.mode <= BLOCKING || may_be_huge(chunk) || last_calls) {
        session_ask(&call, RELEASE, chunk, 0);
        tally.single_frees++;
    } else if (call.thread != NULL && tally.single_frees >= ab_options.bulk_after &&
               lists_create(call.thread)) {
        lists_queue(call.thread, event(FREED, chunk));
        call.thread->frees_left = (uint32_t)ab_options.bulk_size - 1;
    } else {
        link_tell(EVENTS, call.id, (uint64_t[]){event(FREED, chunk)}, 1);
        tally.single_frees++;
    }
    session_leave(&call);
}

void ab_plugin_release(void *block) {
    uint64_t chunk;
    if (AB_UNLIKELY(!locate(block, &chunk))) {
        ab_report_bad_free(block, false);
        return;
    }
    sizes_forget(&sizes, chunk);
    client_thread *self = (client_thread *)ab_current_thread;
    if (AB_LIKELY(self != NULL && self->frees_left != 0 && !may_be_huge(chunk) &&
                  lists_queue(self, event(FREED, chunk)))) {
        self->frees_left--;
        return;
    }
    request_release(chunk);
}

AB_SLOW static uint64_t request_size(uint64_t chunk) {
    session call = session_enter();
    reply answer = session_ask(&call, MEASURE, chunk, 0);
    if (++tally.size_queries >= QUERIES_BEFORE_CACHING && ab_options.mode >= PREALLOC) {
        sizes_start(&sizes);
    }
    session_leave(&call);
    if (answer.status != DONE) {
        return 0;
    }
    sizes_remember(&sizes, chunk, answer.size);
    return answer.size;
}

size_t ab_plugin_usable_size(const void *block) {
    uint64_t chunk;
    if (!locate(block, &chunk)) {
        return AB_NOT_A_BLOCK;
    }
    uint64_t size = sizes_recall(&sizes, chunk);
    measured = size != 0 ? size : request_size(chunk);
    return measured != 0 ? measured * GRANULE : AB_NOT_A_BLOCK;
}

AB_SLOW static void *request_resize(void *block, uint64_t chunk, size_t size) {
    size_t old_size = measured * GRANULE;
    /* The spare room makes the number of round trips logarithmic in the block's final size. */
    if (ab_options.room_to_grow && size > old_size && size < ab_growth_room(old_size)) {
        size = ab_growth_room(size);
    }
    session call = session_enter();
    reply answer = session_ask(&call, RESIZE, chunk, granules(size));
    tally.single_allocations += answer.status == DONE && answer.chunk != chunk;
    session_leave(&call);
    if (answer.status != DONE) {
        return NULL;
    }
    if (answer.chunk != chunk) {
        memcpy(address_of(answer.chunk), block, size < old_size ? size : old_size);
        ab_plugin_release(block);
    }
    return hand_out(answer.chunk, answer.size);
}

void *ab_plugin_resize(void *block, size_t size) {
    uint64_t chunk, wanted = granules(size);
    if (wanted <= measured && measured <= 2 * wanted) {
        return block;
    }
    /* Moving to a pre-allocated chunk is cheaper than asking. */
    return size >= listed_below && locate(block, &chunk) ? request_resize(block, chunk, size)
                                                         : NULL;
}

void *ab_plugin_allocate_growing(__attribute__((unused)) size_t size, size_t room) {
    return ab_options.room_to_grow ? ab_plugin_allocate(room, GRANULE, false) : NULL;
}

void ab_plugin_thread_exit(__attribute__((unused)) ab_thread *thread) {
    session call = session_enter();
    session_leave(&call);
}

static void after_all_destructors(__attribute__((unused)) int code,
                                  __attribute__((unused)) void *argument) {
    last_calls = true;
    if (ab_current_thread != NULL) {
        ((client_thread *)ab_current_thread)->frees_left = 0;
    }
    session_drain();
}

/* Other libraries' destructors run after this one. A handler registered now runs after those. */
void ab_plugin_exit(void) {
    session_drain();
    if (on_exit(after_all_destructors, NULL) != 0) {
        after_all_destructors(0, NULL);
    }
}
