/* Times metadata lookups from interior pointers: lookup OBJECTS LOOKUPS.
 *
 * Under metalloc with tracking on, they go through its table. Under any other allocator they go
 * through what the METAlloc paper compares with, a red-black tree of intervals (libc's tsearch).
 * `get` is the time for each of many independent lookups, and `get_latency` for one that must wait
 * for the one before. Both include reading the pointer from an array, in order. */
#include "../../allocators/metalloc/include/metalloc.h"

#include <dlfcn.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    char *start;
    size_t size;
    uint64_t value;
} object;

static const struct metalloc_table *table; /* NULL for the tree */
static bool (*table_set)(const void *, uint64_t);
static void *tree;

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    _Exit(1);
}

static void *allocate(size_t count, size_t size) {
    void *block = calloc(count, size);
    if (!block)
        fail("the allocator returned NULL");
    return block;
}

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static uint64_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 33U;
}

static int by_interval(const void *left, const void *right) {
    const object *a = left, *b = right;
    uintptr_t a_start = (uintptr_t)a->start, b_start = (uintptr_t)b->start;
    return (a_start >= b_start + b->size) - (b_start >= a_start + a->size);
}

static object *in_tree(char *pointer) {
    object **found = (object **)tfind(&(object){pointer, 1, 0}, &tree, by_interval);
    if (!found)
        fail("the tree has lost an object");
    return *found;
}

static inline uint64_t get(char *pointer) {
    return table ? metalloc_get_in(table, pointer) : in_tree(pointer)->value;
}

static inline void set(char *pointer, uint64_t value) {
    if (!table)
        in_tree(pointer)->value = value;
    else if (!table_set(pointer, value))
        fail("metalloc has lost an object");
}

/* Sizes are spread evenly over the doublings from 16 to 511 bytes. */
static object *make_objects(size_t count) {
    object *objects = allocate(count, sizeof *objects);
    table = dlsym(RTLD_DEFAULT, "metalloc_table");
    table_set = (bool (*)(const void *, uint64_t))dlsym(RTLD_DEFAULT, "metalloc_set");
    if (!table_set || !table_set(objects, 0))
        table = NULL;
    for (size_t i = 0; i < count; i++) {
        size_t least = (size_t)16 << next_random() % 5;
        objects[i].size = least + next_random() % least;
        objects[i].start = allocate(1, objects[i].size);
        if (!table && !tsearch(&objects[i], &tree, by_interval))
            fail("no memory for the tree");
    }
    return objects;
}

int main(int argc, char **argv) {
    size_t count = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
    size_t lookups = argc == 3 ? strtoul(argv[2], NULL, 10) : 0;
    if (!count || !lookups)
        fail("usage: lookup OBJECTS LOOKUPS");
    object *objects = make_objects(count);
    char **pointers = (char **)allocate(lookups, sizeof *pointers);
    uint8_t *values = allocate(lookups, sizeof *values);
    uint64_t expected = 0, sum = 0, chained_sum = 0, value = 0;
    for (size_t i = 0; i < lookups; i++) {
        size_t index = next_random() % count;
        pointers[i] = objects[index].start + next_random() % objects[index].size;
        expected += values[i] = (uint8_t)(1 + index % 255);
    }

    double start = now_ns();
    for (size_t i = 0; i < lookups; i++)
        set(pointers[i], values[i]);
    double after_set = now_ns();
    for (size_t i = 0; i < lookups; i++)
        sum += get(pointers[i]);
    double after_get = now_ns();
    for (size_t i = 0; i < lookups; i++)
        /* The shifted value is always 0, but adding it makes each get wait for the last. */
        chained_sum += value = get(pointers[i] + (value >> 8U));
    double end = now_ns(), calls = (double)lookups;

    if (sum != expected || chained_sum != expected)
        fail("a lookup gave the wrong value");
    printf("found %llu\nthrough the %s\n", (unsigned long long)sum, table ? "table" : "tree");
    printf("set %.3f\nget %.3f\nget_latency %.3f\n", (after_set - start) / calls,
           (after_get - after_set) / calls, (end - after_get) / calls);
    free(values);
    free((void *)pointers);
    return 0;
}
