#include "server.h"

#include "frees.h"
#include "handover.h"
#include "heap.h"
#include "process.h"
#include "service.h"

#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define DOZE_NS 2000000

static channel *shared;
static uint32_t consumed;
static poller polling;
static uint64_t spent_ns[ACTIVITIES], accounted_until;

static void attach(int file) {
    shared = process_attach(file);
    consumed = 0;
    polling = (poller){0};
    memset(spent_ns, 0, sizeof spent_ns);
    accounted_until = clock_ns(CLOCK_MONOTONIC);
}

static void account(int activity) {
    uint64_t now = clock_ns(CLOCK_MONOTONIC);
    spent_ns[activity] += now - accounted_until;
    accounted_until = now;
}

static int activity_of(header message) {
    switch (message.operation) {
    case ALLOCATE:
    case RESIZE:
        return ALLOCATING;
    case EVENTS:
    case RELEASE:
        return FREEING;
    case PREALLOCATE:
        return PREALLOCATING;
    default:
        return OTHER_WORK;
    }
}

static void await_request(void) {
    if (shared->written != consumed) {
        return;
    }
    channel_poll(&polling, &shared->written, consumed, &shared->server_cpu, &shared->client_cpu);
    /* Dozing pays only with bulk requests, which come often and need no prompt answer. */
    uint32_t state = ab_options.mode >= BULK ? DOZING : ASLEEP;
    for (; shared->written == consumed; state = ASLEEP) {
        shared->server_state = state;
        if (shared->written == consumed) {
            channel_sleep(&shared->server_state, state, state == DOZING ? DOZE_NS : 0);
        }
        shared->server_state = AWAKE;
    }
    account(WAITING);
}

/* Copies the request first, so that the client cannot change it once it has been checked. */
static header receive(uint64_t *words) {
    header message;
    memcpy(&message, &shared->ring[consumed++ % RING_WORDS], sizeof message);
    message.words = message.words < MAX_WORDS ? message.words : MAX_WORDS;
    for (size_t i = 0; i < message.words; i++) {
        words[i] = shared->ring[consumed++ % RING_WORDS];
    }
    atomic_store_explicit(&shared->consumed, consumed, memory_order_release);
    return message;
}

static void send_reply(reply answer) {
    shared->reply = answer;
    shared->answers++;
    if (shared->client_state != AWAKE) {
        channel_wake(&shared->client_state);
    }
}

/* This function returns in both servers. The copy exists before the client hears of it, so it
 * survives a parent that exits straight after its fork. */
static void duplicate(uint64_t name, uint64_t token) {
    channel_files files;
    spawned side = SPAWN_FAILED;
    if (channel_create(&files)) {
        bool sent = handover_send(name, token, files.client);
        syscall(SYS_close, files.client);
        side = sent ? process_spawn(files.server) : SPAWN_FAILED;
        if (side == IN_SERVER) {
            channel_unmap(shared);
            attach(files.server);
            return;
        }
        syscall(SYS_close, files.server);
    }
    send_reply((reply){.status = side == IN_CALLER ? DONE : REFUSED});
}

static void carry_out(header message, const uint64_t *words) {
    reply answer = service_answer(message, words, shared->offers);
    uint64_t verdict = frees_verdict();
    if (verdict != 0 && shared->verdict == 0) {
        shared->verdict = verdict;
    }
    if (message.operation == AUDIT) {
        memcpy(shared->spent_ns, spent_ns, sizeof spent_ns);
        shared->polls = polling.polls;
        shared->cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    }
    if (ab_options.mode == BLOCKING) {
        service_follow_up();
    }
    if (is_answered(message)) {
        send_reply(answer);
    }
    service_follow_up();
}

static _Noreturn void serve(void) {
    static uint64_t words[MAX_WORDS];
    for (;;) {
        await_request();
        header message = receive(words);
        if (message.operation == DUPLICATE) {
            duplicate(words[0], words[1]);
        } else {
            carry_out(message, words);
        }
        account(activity_of(message));
    }
}

channel *server_start(void) {
    channel_files files;
    if (!channel_create(&files)) {
        return NULL;
    }
    spawned side = process_spawn(files.server);
    if (side == IN_SERVER) {
        attach(files.server);
        heap_reseed(0); /* only here, so that the client never holds the generator's state */
        serve();
    }
    syscall(SYS_close, files.server);
    channel *mapped = side == IN_CALLER ? channel_map(files.client) : NULL;
    syscall(SYS_close, files.client);
    return mapped;
}
