/* A closed-loop load for a memcached on the loopback address: client PORT CONNECTIONS REQUESTS.
 *
 * Each connection has keys of its own and one request under way, so it knows every byte that the
 * server must answer. A reply that differs is an error. Every request's latency is kept. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { KEYS = 256, SMALLEST = 32, DOUBLINGS = 6, MESSAGE = 2048 + 128 };

struct connection {
    int socket;
    unsigned index;
    uint64_t random, sent_ns;
    uint32_t tags[KEYS]; /* decides each key's value; 0 until it is set */
    size_t expected_length, received;
    char expected[MESSAGE];
};

static _Noreturn void fail(const char *what) {
    perror(what);
    exit(1);
}

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec;
}

static uint32_t next_random(struct connection *link) {
    link->random = link->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(link->random >> 32U);
}

static size_t value_size(uint32_t tag) {
    size_t base = (size_t)SMALLEST << (tag % DOUBLINGS);
    return base + (tag >> 8U) % base;
}

/* Appends the value and then `ending`, and returns the message's new length. */
static size_t append_value(char *message, size_t length, uint32_t tag, const char *ending) {
    size_t size = value_size(tag);
    memset(message + length, 'a' + (int)(tag % 26), size);
    memcpy(message + length, &tag, sizeof tag);
    length += size;
    return length + (size_t)snprintf(message + length, MESSAGE - length, "%s", ending);
}

static void send_request(struct connection *link) {
    char request[MESSAGE];
    unsigned key = next_random(link) % KEYS;
    size_t length;
    /* A get asks for the nearest key that has been set, so that there are nine gets to each set
     * even at the start. */
    unsigned existing = key;
    while (existing > 0 && !link->tags[existing])
        existing--;
    if (!link->tags[existing] || next_random(link) % 10 == 0) {
        key = link->tags[existing] ? key : 0;
        uint32_t tag = link->tags[key] = next_random(link) | 0x80000000U;
        length = (size_t)snprintf(request, MESSAGE, "set k%u.%u 0 0 %zu\r\n", link->index, key,
                                  value_size(tag));
        length = append_value(request, length, tag, "\r\n");
        link->expected_length = (size_t)snprintf(link->expected, MESSAGE, "STORED\r\n");
    } else {
        uint32_t tag = link->tags[existing];
        length = (size_t)snprintf(request, MESSAGE, "get k%u.%u\r\n", link->index, existing);
        size_t head = (size_t)snprintf(link->expected, MESSAGE, "VALUE k%u.%u 0 %zu\r\n",
                                       link->index, existing, value_size(tag));
        link->expected_length = append_value(link->expected, head, tag, "\r\nEND\r\n");
    }
    link->received = 0;
    link->sent_ns = now_ns();
    if (send(link->socket, request, length, MSG_NOSIGNAL) != (ssize_t)length)
        fail("send");
}

/* Returns whether the reply is now complete. After a wrong one the stream cannot be trusted. */
static int receive_reply(struct connection *link) {
    char reply[MESSAGE];
    ssize_t length = read(link->socket, reply, sizeof reply);
    if (length < 0)
        fail("read");
    if (length == 0 || (size_t)length > link->expected_length - link->received ||
        memcmp(reply, link->expected + link->received, (size_t)length) != 0) {
        puts("errors 1");
        fprintf(stderr, "connection %u got a wrong reply, or none\n", link->index);
        exit(1);
    }
    link->received += (size_t)length;
    return link->received == link->expected_length;
}

static void open_connection(struct connection *link, uint16_t port, int events) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};
    int on = 1;
    link->socket = socket(AF_INET, SOCK_STREAM, 0);
    if (link->socket < 0 || setsockopt(link->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) ||
        connect(link->socket, (struct sockaddr *)&address, sizeof address) ||
        epoll_ctl(events, EPOLL_CTL_ADD, link->socket, &event))
        fail("connect");
}

static int ascending(const void *first, const void *second) {
    float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

static size_t count_argument(int argc, char **argv, int index, size_t most) {
    size_t value = argc == 4 ? strtoul(argv[index], NULL, 10) : 0;
    if (value < 1 || value > most) {
        fprintf(stderr, "usage: %s PORT CONNECTIONS REQUESTS\n", argv[0]);
        exit(2);
    }
    return value;
}

int main(int argc, char **argv) {
    uint16_t port = (uint16_t)count_argument(argc, argv, 1, UINT16_MAX);
    size_t connections = count_argument(argc, argv, 2, 100000);
    size_t requests = count_argument(argc, argv, 3, 1000000000);
    struct connection *links = calloc(connections, sizeof *links);
    float *milliseconds = calloc(requests, sizeof *milliseconds);
    int events = epoll_create1(0);
    if (!links || !milliseconds || events < 0)
        fail("set-up");
    for (unsigned i = 0; i < connections; i++) {
        links[i].index = i;
        links[i].random = (i + 1) * 0x9e3779b97f4a7c15U;
        open_connection(&links[i], port, events);
    }

    uint64_t start_ns = now_ns();
    size_t sent = 0, answered = 0;
    for (; sent < connections && sent < requests; sent++)
        send_request(&links[sent]);
    while (answered < requests) {
        struct epoll_event ready[64];
        int count = epoll_wait(events, ready, 64, -1);
        for (int i = 0; i < count && answered < requests; i++) {
            struct connection *link = ready[i].data.ptr;
            if (!receive_reply(link))
                continue;
            milliseconds[answered++] = (float)(now_ns() - link->sent_ns) / 1e6F;
            if (sent++ < requests)
                send_request(link);
        }
    }
    double seconds = (double)(now_ns() - start_ns) / 1e9;

    qsort(milliseconds, requests, sizeof *milliseconds, ascending);
    printf("requests %zu\nerrors 0\nrate %.2f\n", requests, (double)requests / seconds);
    const size_t per_mille[] = {500, 990, 999};
    for (size_t i = 0; i < sizeof per_mille / sizeof *per_mille; i++)
        printf("p%g %.4f\n", (double)per_mille[i] / 10,
               milliseconds[(requests * per_mille[i] + 999) / 1000 - 1]);
    free(milliseconds);
    free(links);
    return 0;
}
