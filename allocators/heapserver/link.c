/* The server is duplicated in our fork handler, but other libraries' handlers may allocate between
 * that and the fork itself. Their requests are logged, and the child replays its copy of the log,
 * which ends exactly at the fork. */
#include "link.h"

#include "frees.h"
#include "handover.h"
#include "heap.h"
#include "process.h"
#include "server.h"
#include "service.h"
#include "stack.h"
#include "vault.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE_NS 50000000 /* the wait between checks that the server is alive */
#define WORTH_WAKING (RING_WORDS / 4)
#define RESERVED_WORDS 3 /* kept free, so that an answered request always fits */

AB_COUNTER(messages);
AB_COUNTER(round_trips);
AB_COUNTER(lifetime_ns);
AB_COUNTER(server_allocate_ns);
AB_COUNTER(server_free_ns);
AB_COUNTER(server_preallocate_ns);
AB_COUNTER(server_other_ns);
AB_COUNTER(server_waiting_ns);
AB_COUNTER(server_cpu_ns);
AB_COUNTER(client_polls);
AB_COUNTER(server_polls);

static channel *shared;
static uint32_t written, consumed, answers; /* copies of the channel's counts, as last seen */
static poller polling;
static uint64_t started_ns;
static bool *same_process; /* in a page that any kind of fork wipes */

static struct {
    pid_t parent; /* 0 unless a fork is under way */
    channel *childs;
    stack log;
} forking;

static void connect_to(channel *mapped) {
    shared = mapped;
    written = consumed = answers = 0;
    polling = (poller){0};
    *same_process = true;
    if (shared != NULL) {
        channel_keep_from_children(shared);
    }
}

void link_open(void) {
    started_ns = clock_ns(CLOCK_MONOTONIC);
    if (!has_server()) {
        heap_reseed(0);
        if (ab_options.mode == MPROTECT) {
            vault_lock();
        }
        return;
    }
    channel *mapped = server_start();
    same_process = ab_map(ab_page_size);
    if (mapped == NULL || same_process == NULL) {
        ab_fail("cannot start the server: it needs /proc, and room under the limits on processes, "
                "descriptors, file size and memory");
    }
    madvise(same_process, ab_page_size, MADV_WIPEONFORK);
    connect_to(mapped);
}

static void require_server_alive(void) {
    if (process_has_died(shared)) {
        ab_fail("the server has died");
    }
}

static void await_answer(void) {
    channel_poll(&polling, &shared->answers, answers, &shared->client_cpu, &shared->server_cpu);
    while (shared->answers == answers) {
        shared->client_state = ASLEEP;
        if (shared->answers == answers) {
            channel_sleep(&shared->client_state, ASLEEP, PATIENCE_NS);
        }
        shared->client_state = AWAKE;
        if (shared->answers == answers) {
            require_server_alive();
        }
    }
    consumed = written;
    answers++;
    ab_count(&round_trips, 1);
}

static uint32_t backlog(void) {
    consumed = shared->consumed;
    return written - consumed;
}

static void write_message(header message, const uint64_t *words) {
    memcpy(&shared->ring[written++ % RING_WORDS], &message, sizeof message);
    for (size_t i = 0; i < message.words; i++) {
        shared->ring[written++ % RING_WORDS] = words[i];
    }
    shared->written = written;
    uint32_t state = shared->server_state;
    if (state == ASLEEP ||
        (state == DOZING && (is_answered(message) || backlog() >= WORTH_WAKING))) {
        channel_wake(&shared->server_state);
    }
    ab_count(&messages, 1);
    if (is_answered(message)) {
        await_answer();
    }
}

static void transmit(header message, const uint64_t *words) {
    uint32_t most = RING_WORDS - RESERVED_WORDS - 1 - message.words;
    if (!is_answered(message) && written - consumed > most && backlog() > most) {
        write_message((header){.operation = PING}, words);
    }
    write_message(message, words);
}

static void end_fork(void) {
    forking.parent = 0;
    forking.childs = NULL;
    forking.log.count = 0;
}

static void move_to_own_server(void) {
    /* An emulator ignores the advice about both mappings. */
    if (*same_process && shared != NULL) {
        channel_unmap(shared);
    }
    connect_to(forking.childs);
    for (size_t next = 0; shared != NULL && next < forking.log.count;) {
        header message;
        memcpy(&message, &forking.log.words[next++], sizeof message);
        transmit(message, &forking.log.words[next]);
        next += message.words;
    }
    end_fork();
}

bool link_is_up(void) {
    if (!has_server()) {
        return true;
    }
    if (AB_UNLIKELY(forking.parent != 0) && (!*same_process || getpid() != forking.parent)) {
        move_to_own_server();
    }
    return *same_process && shared != NULL;
}

static void log_for_child(header message, const uint64_t *words) {
    uint64_t first;
    memcpy(&first, &message, sizeof first);
    bool logged = stack_push(&forking.log, first);
    for (size_t i = 0; logged && i < message.words; i++) {
        logged = stack_push(&forking.log, words[i]);
    }
    if (!logged) {
        channel_unmap(forking.childs);
        forking.childs = NULL;
    }
}

static void send_request(header message, const uint64_t *words) {
    if (!link_is_up()) {
        ab_fail(*same_process
                    ? "this child has no server: fork needs two free descriptors, room for another "
                      "process, and the network namespace that the program started in"
                    : "this child has no server: it was made without running the fork handlers");
    }
    if (AB_UNLIKELY(forking.childs != NULL)) {
        log_for_child(message, words);
    }
    transmit(message, words);
}

/* A size query changes no metadata, so it leaves the vault locked. */
static reply serve_in_process(header message, const uint64_t *words) {
    bool unlocks = ab_options.mode == MPROTECT && message.operation != MEASURE;
    if (unlocks) {
        vault_unlock();
    }
    reply answer = service_answer(message, words, NULL);
    service_follow_up();
    if (unlocks) {
        vault_lock();
    }
    return answer;
}

void link_tell(operation what, uint32_t thread, const uint64_t *words, size_t count) {
    header message = {what, (uint16_t)count, thread};
    if (has_server()) {
        send_request(message, words);
    } else {
        serve_in_process(message, words);
    }
}

reply link_ask(operation what, uint32_t thread, uint64_t first, uint64_t second) {
    header message = {what, 2, thread};
    uint64_t words[] = {first, second};
    if (!has_server()) {
        return serve_in_process(message, words);
    }
    send_request(message, words);
    return shared->reply;
}

const uint64_t *link_offers(void) {
    return shared->offers;
}

uint64_t link_verdict(void) {
    if (!has_server()) {
        return frees_verdict();
    }
    return link_is_up() && shared->verdict != 0 ? atomic_exchange(&shared->verdict, 0) : 0;
}

static channel *duplicate_server(void) {
    uint64_t name, token;
    int listener = handover_listen(&name);
    if (listener < 0) {
        return NULL;
    }
    ab_secret(&token, sizeof token);
    bool made = link_ask(DUPLICATE, 0, name, token).status == DONE;
    int file = made ? handover_receive(listener, token) : -1;
    channel *mapped = file >= 0 ? channel_map(file) : NULL;
    syscall(SYS_close, file);
    syscall(SYS_close, listener);
    return mapped;
}

/* If this fails, only the child suffers, and only once it needs a server. Most children just call
 * exec. */
void link_fork_prepare(void) {
    if (has_server() && link_is_up()) {
        forking.childs = duplicate_server();
        forking.parent = getpid();
    }
}

/* If the fork failed, this is the last mapping of the new channel, and the duplicate ends. */
void link_fork_parent(void) {
    if (forking.childs != NULL) {
        channel_unmap(forking.childs);
    }
    end_fork();
}

void link_fork_child(void) {
    started_ns = clock_ns(CLOCK_MONOTONIC);
    if (link_is_up()) {
        uint64_t seed[2];
        ab_secret(seed, sizeof seed[0]);
        link_tell(RESEED, 0, seed, 1);
    }
}

void link_update_counters(void) {
    lifetime_ns.value = clock_ns(CLOCK_MONOTONIC) - started_ns;
    if (has_server()) {
        server_allocate_ns.value = shared->spent_ns[ALLOCATING];
        server_free_ns.value = shared->spent_ns[FREEING];
        server_preallocate_ns.value = shared->spent_ns[PREALLOCATING];
        server_other_ns.value = shared->spent_ns[OTHER_WORK];
        server_waiting_ns.value = shared->spent_ns[WAITING];
        client_polls.value = polling.polls;
        server_polls.value = shared->polls;
        server_cpu_ns.value = shared->cpu_ns;
    }
}
