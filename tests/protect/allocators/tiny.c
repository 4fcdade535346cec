/* An allocator with one defence at a time, so that the truth about it is known. It checks nothing,
 * and keeps its records apart from the blocks. All blocks must be smaller than 64 KiB.
 *
 *   TINY_NEVER_REUSES=1   no address is returned twice
 *   TINY_QUEUE=N          a freed block waits for N more frees
 *   TINY_QUEUE_BYTES=N    a freed block waits until N bytes have been freed after it
 *   TINY_SHUFFLES=1       a random block leaves the queue, instead of the oldest
 *   TINY_PADDING=N        N unused bytes follow each block
 *   TINY_WIPES=1          a freed block is zeroed
 *   TINY_CALLS=N          malloc returns NULL after N calls */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define ARENA ((size_t)1 << 30)
#define GRAIN 16
#define CLASSES 4097
#define QUEUE_ROOM (1 << 20)

typedef struct {
    uint32_t class, next;
} record;

static char *arena;
static record *records; /* one for each grain; a block is known by the number of its first */
static uint32_t used = 1, lists[CLASSES], queue[QUEUE_ROOM];
static size_t oldest, newest, queued_bytes, calls;
static size_t never_reuses, depth, depth_bytes, shuffles, padding, wipes, most_calls;

static size_t setting(const char *name) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : 0;
}

static void *reserve(size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void start(void) {
    arena = reserve(ARENA);
    records = reserve(ARENA / GRAIN * sizeof(record));
    never_reuses = setting("TINY_NEVER_REUSES");
    depth = setting("TINY_QUEUE");
    depth_bytes = setting("TINY_QUEUE_BYTES");
    shuffles = setting("TINY_SHUFFLES");
    padding = setting("TINY_PADDING");
    wipes = setting("TINY_WIPES");
    most_calls = setting("TINY_CALLS");
}

static size_t bytes_of(uint32_t block) {
    return (size_t)records[block].class * GRAIN;
}

static uint32_t number_of(const void *block) {
    return (uint32_t)(((const char *)block - arena) / GRAIN);
}

void *malloc(size_t size) {
    if (!arena)
        start();
    size_t class = size ? (size + GRAIN - 1) / GRAIN : 1;
    if (class >= CLASSES || ++calls == most_calls)
        return NULL;
    uint32_t block = lists[class];
    if (block) {
        lists[class] = records[block].next;
    } else {
        block = used;
        used += class + padding / GRAIN;
        records[block].class = class;
    }
    return arena + (size_t)block * GRAIN;
}

void free(void *pointer) {
    if (!pointer || never_reuses)
        return;
    uint32_t block = queue[newest++ % QUEUE_ROOM] = number_of(pointer);
    queued_bytes += bytes_of(block);
    if (wipes)
        memset(pointer, 0, bytes_of(block));
    while (newest - oldest > depth && queued_bytes > depth_bytes) {
        size_t leaving = oldest + (shuffles ? (size_t)random() % (newest - oldest) : 0);
        block = queue[leaving % QUEUE_ROOM];
        queue[leaving % QUEUE_ROOM] = queue[oldest++ % QUEUE_ROOM];
        queued_bytes -= bytes_of(block);
        records[block].next = lists[records[block].class];
        lists[records[block].class] = block;
    }
}

void *calloc(size_t count, size_t size) {
    void *block = malloc(count * size);
    return block ? memset(block, 0, count * size) : NULL;
}

void *realloc(void *block, size_t size) {
    void *moved = malloc(size);
    if (block && moved) {
        size_t old = bytes_of(number_of(block));
        memmove(moved, block, old < size ? old : size);
        free(block);
    }
    return moved;
}
