/* A thread-per-connection server. Each connection's thread serves some requests and exits. A
 * request parses headers into small blocks, builds a response, and stores a session in a table
 * that all threads share, evicting one that another thread, usually a dead one, allocated.
 *
 * Which thread evicts a session depends on scheduling. The checksum does not, because each session
 * is counted exactly once. */
#include "workload.h"

#include <stdatomic.h>

enum { SESSIONS = 8192, MAX_HEADERS = 16, REQUESTS = 500, CONNECTIONS_PER_SCALE = 4 };

typedef struct {
    Block user, state;
} Session;

typedef struct {
    uint64_t random;
    uint64_t checksum;
} Connection;

static Session *_Atomic sessions[SESSIONS];

static Block random_block(uint64_t *random, size_t low, unsigned doublings) {
    size_t size = random_size(random, low, doublings);
    return make_block(size, next_random(random));
}

static uint64_t drop_session(Session *session) {
    if (!session)
        return 0;
    uint64_t checksum = drop_block(&session->user) + drop_block(&session->state);
    free(session);
    return checksum;
}

static uint64_t serve_request(uint64_t *random) {
    Block headers[MAX_HEADERS];
    size_t count = 4 + random_below(random, MAX_HEADERS - 3);
    for (size_t i = 0; i < count; i++)
        headers[i] = random_block(random, 12, 4);
    Block response = random_block(random, 128, 6);

    Session *session = allocate(sizeof *session);
    session->user = random_block(random, 8, 3);
    session->state = random_block(random, 64, 4);
    Session *evicted = atomic_exchange(&sessions[random_below(random, SESSIONS)], session);

    uint64_t checksum = drop_session(evicted) + drop_block(&response);
    for (size_t i = 0; i < count; i++)
        checksum += drop_block(&headers[i]);
    return checksum;
}

static void *serve_connection(void *argument) {
    Connection *connection = argument;
    for (unsigned i = 0; i < REQUESTS; i++)
        connection->checksum += serve_request(&connection->random);
    return NULL;
}

static uint64_t accept_connections(Worker *worker) {
    uint64_t checksum = 0;
    for (uint64_t i = 0; i < worker->arguments.scale * CONNECTIONS_PER_SCALE; i++) {
        Connection connection = {.random = next_random(&worker->random)};
        pthread_join(start_thread(serve_connection, &connection), NULL);
        checksum += connection.checksum;
    }
    return checksum;
}

int main(int argc, char **argv) {
    uint64_t checksum = run_workers(parse_arguments(argc, argv), accept_connections, NULL);
    for (size_t i = 0; i < SESSIONS; i++)
        checksum += drop_session(sessions[i]);
    return report("server", checksum);
}
