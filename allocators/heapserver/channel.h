/* The only memory that client and server share: a ring of requests, and room for one reply.
 *
 * It is a nameless memory file, opened twice. The client's opening holds a lock, and is kept alive
 * by the client's mapping alone. The kernel therefore drops the lock exactly when the client's
 * address space ends, by exit, exec or a signal, and no descriptor is left for a program to close.
 */
#ifndef HEAPSERVER_CHANNEL_H
#define HEAPSERVER_CHANNEL_H

#include "protocol.h"

#define RING_WORDS 4096
#define OWN_LINE _Alignas(128)

/* A dozing server looks at the ring again soon, so requests that can wait need not wake it. */
enum { AWAKE, DOZING, ASLEEP };

/* The kinds of work among which the server divides its time. */
enum { ALLOCATING, FREEING, PREALLOCATING, OTHER_WORK, WAITING, ACTIVITIES };

typedef struct {
    OWN_LINE _Atomic uint32_t written; /* words, modulo 2^32 */
    OWN_LINE _Atomic uint32_t consumed;
    OWN_LINE _Atomic uint32_t answers;
    reply reply;

    /* These change seldom. */
    OWN_LINE _Atomic uint32_t server_state, client_state;
    _Atomic int client_cpu, server_cpu;
    _Atomic uint64_t verdict;
    _Atomic int server_pid;
    _Atomic uint32_t pulse; /* a robust futex, which the kernel marks when the server dies */

    OWN_LINE uint64_t spent_ns[ACTIVITIES], cpu_ns, polls; /* as of the last audit */
    OWN_LINE uint64_t offers[MAX_BATCH];
    uint64_t ring[RING_WORDS];
} channel;

typedef struct {
    int server, client;
} channel_files;

bool channel_create(channel_files *files);

/* Maps a channel between two inaccessible pages. Returns NULL on failure. */
channel *channel_map(int file);
void channel_unmap(channel *shared);
void channel_keep_from_children(channel *shared);

/* Polling stops for a while each time that it fails, as it does on a crowded machine. */
typedef struct {
    unsigned rest, penalty;
    uint64_t polls;
} poller;

/* Polls for up to spin_us, and returns whether `word` changed from `old` in that time. */
bool channel_poll(poller *self, const _Atomic uint32_t *word, uint32_t old, _Atomic int *own_cpu,
                  const _Atomic int *other_cpu);

/* Sleeps while `state` is `value`, for at most `nanoseconds`. A time of 0 sets no limit. */
void channel_sleep(_Atomic uint32_t *state, uint32_t value, long nanoseconds);
void channel_wake(_Atomic uint32_t *state);

uint64_t clock_ns(clockid_t clock);

#endif
