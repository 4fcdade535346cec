/* The public header, on the heap and on globals. */
#include "scenario.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* The program looks at the metadata of blocks that it never frees, or has freed. */
/* NOLINTBEGIN(clang-analyzer-unix.Malloc) */

static size_t next_size(size_t size) {
    return size + 1 + size / 5;
}

SCENARIO(heap_objects) {
    for (size_t size = 1; size < 5 << 20; size = next_size(size)) {
        char *blocks[] = {malloc(size), calloc(1, size), malloc(size), memalign(256, size),
                          memalign(1 << 16, size)};
        for (size_t i = 0; i < 5; i++) {
            label(blocks[i], size, METALLOC_HEAP, 1 + i);
        }
        for (size_t i = 0; i < 5; i++) {
            expect(blocks[i], size, METALLOC_HEAP, 1 + i);
            free(blocks[i]);
            CHECK(!metalloc_set(blocks[i], 1));
        }
    }
    char *empty = malloc(0); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
    CHECK(metalloc_set(empty, 9) && metalloc_get(empty) == 9);
}

SCENARIO(resized) {
    size_t size = 1;
    char *block = malloc(size);
    CHECK(metalloc_set(block, 77));
    /* NOLINTBEGIN(bugprone-suspicious-realloc-usage) */
    for (; size < 9 << 20; size = next_size(size)) {
        expect(block = realloc(block, size), size, METALLOC_HEAP, 77);
    }
    for (; size > 0; size = size * 3 / 4) {
        expect(block = realloc(block, size), size, METALLOC_HEAP, 77);
    }
    /* NOLINTEND(bugprone-suspicious-realloc-usage) */
}

SCENARIO(shrunk_mapping) {
    char *block = realloc(malloc(8 << 20), 2 << 20);
    CHECK(metalloc_alignment_log2(block + (2 << 20) - 1) == 12);
    CHECK(metalloc_alignment_log2(block + (2 << 20)) == -1);
    CHECK(metalloc_alignment_log2(block + (8 << 20) - 1) == -1);
}

SCENARIO(untracked) {
    char *mapped = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const void *pointers[] = {NULL, mapped, (void *)(1UL << 45), (void *)(1UL << 63), (void *)-1};
    for (size_t i = 0; i < 5; i++) {
        CHECK(metalloc_get(pointers[i]) == 0 && !metalloc_set(pointers[i], 1));
        CHECK(metalloc_find(pointers[i]).home == METALLOC_UNTRACKED && !metalloc_node(pointers[i]));
    }
    char *block = malloc(20);
    CHECK(!metalloc_set(block + 20, 1));
}

/* Prints, for each size: its alignment class, and how many entries an object has. */
SCENARIO(layout) {
    for (; *arguments != NULL; arguments++) {
        size_t size = strtoul(*arguments, NULL, 10), entries = 0;
        uintptr_t start = (uintptr_t)malloc(size);
        int log2 = metalloc_alignment_log2((void *)start);
        CHECK(log2 >= 0 && start % (1U << log2) == 0);
        const unsigned char *last = NULL;
        for (uintptr_t at = start; at < start + size; at += 16) {
            const unsigned char *entry = metalloc_entry_in(metalloc_table.pages[at / 4096], at);
            entries += entry != last;
            last = entry;
        }
        printf("%d,%zu ", 1 << log2, entries);
    }
}

/* Follows the paper's figure 1 by hand, and prints the distance between entries. */
SCENARIO(by_hand) {
    char *block = malloc(48);
    CHECK(metalloc_set(block, 0x5a));
    uintptr_t address = (uintptr_t)block + 40;
    uint64_t word = metalloc_table.pages[address / 4096], stride = word >> 8 & 255;
    CHECK(((unsigned char *)(word >> 16))[(address % 4096 >> (word & 255)) * stride] == 0x5a);
    printf("%d ", (int)stride);
}

SCENARIO(widest_value) {
    char *block = malloc(48);
    CHECK(metalloc_set(block, 255));
    printf("%d ", metalloc_set(block, UINT64_MAX));
    printf("%llx ", (unsigned long long)metalloc_get(block + 47));
}

SCENARIO(pages_change_class) {
    enum { COUNT = 20000 };
    static char *blocks[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        blocks[i] = malloc(48);
    }
    char *watched = blocks[COUNT / 2];
    for (size_t i = 0; i < COUNT; i++) {
        CHECK(i > COUNT / 2 || metalloc_alignment_log2(watched) == 4);
        free(blocks[i]);
    }
    CHECK(metalloc_alignment_log2(watched) == -1);
    for (size_t i = 0; i < COUNT / 10; i++) {
        CHECK(malloc(1024));
    }
    CHECK(metalloc_alignment_log2(watched) == 10);
}

static char tiny[3][1] = {{1}}, odd[13] = {1}, other_odd[3] = {1}, vast[300001];
static const int constant[5] = {1, 2};
long exported_global = 1;

SCENARIO(globals) {
    const void *starts[] = {tiny, odd, other_odd, vast, constant, &exported_global};
    const size_t sizes[] = {3, 13, 3, sizeof vast, sizeof constant, sizeof(long)};
    for (size_t i = 0; i < 6; i++) {
        label(starts[i], sizes[i], METALLOC_GLOBAL, 1 + i);
    }
    for (size_t i = 0; i < 6; i++) {
        expect(starts[i], sizes[i], METALLOC_GLOBAL, 1 + i);
    }
    CHECK(metalloc_alignment_log2(odd) <= 3);
    CHECK(metalloc_page_in(&metalloc_table, (uintptr_t)vast + 5000) ==
          metalloc_page_in(&metalloc_table, (uintptr_t)vast + 290000));
}

/* Arguments: the library, and whether its static array should be found. */
SCENARIO(opened_library) {
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(arguments[0], RTLD_NOW);
        CHECK(library != NULL);
        char *exported = dlsym(library, "exported");
        char *internal = ((char *(*)(void))dlsym(library, "internal_address"))();
        label(exported, 100, METALLOC_GLOBAL, 5);
        if (strcmp(arguments[1], "all") == 0) {
            label(internal, 20000, METALLOC_GLOBAL, 6);
        } else {
            CHECK(!metalloc_set(internal + 10000, 6));
        }
        CHECK(dlclose(library) == 0);
        CHECK(metalloc_get(exported) == 0 && metalloc_alignment_log2(exported) == -1);
    }
}

SCENARIO(overflowed_global) {
    CHECK(metalloc_find(odd).size == sizeof odd);
    memset(odd, 0, strtoul(arguments[0], NULL, 10));
}

/* For node_bytes=40. */
SCENARIO(nodes) {
    static const char zeros[40];
    char *objects[] = {malloc(100), malloc(100), malloc(100000), malloc(3 << 20), odd, vast};
    for (size_t i = 0; i < 6; i++) {
        char *node = metalloc_node(objects[i] + 12);
        CHECK(node != NULL && node == metalloc_node(objects[i]) && memcmp(node, zeros, 40) == 0);
        memset(node, 1 + (int)i, 40);
    }
    for (size_t i = 0; i < 6; i++) {
        CHECK(metalloc_get(objects[i]) == 0x0101010101010101U * (1 + i));
    }
    CHECK(((char *)metalloc_node(realloc(objects[0], 5000)))[39] == 1);
    for (size_t i = 1; i < 4; i++) {
        char *node = metalloc_node(objects[i]);
        free(objects[i]);
        CHECK(metalloc_get(objects[i]) == 0);
        CHECK(metalloc_node(malloc(200)) == node && memcmp(node, zeros, 40) == 0);
    }
}

SCENARIO(nothing_is_tracked) {
    const void *pointers[] = {malloc(10), malloc(100000), malloc(3 << 20), odd};
    for (size_t i = 0; i < 4; i++) {
        CHECK(!metalloc_set(pointers[i], 1) && metalloc_alignment_log2(pointers[i]) == -1);
    }
}

static void *churn(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    static char *_Atomic shelves[64];
    for (int step = 0; step < 5000; step++) {
        size_t size = 1 + (size_t)rand_r(&seed) % ((size_t)16 << rand_r(&seed) % 18);
        char *block = malloc(size);
        CHECK(metalloc_get(block + size - 1) == 0 && metalloc_set(block, size % 251));
        block = __atomic_exchange_n((char **)&shelves[rand_r(&seed) % 64], block, __ATOMIC_ACQ_REL);
        size = block != NULL ? metalloc_find(block).size : 0;
        CHECK(block == NULL || metalloc_get(block + size - 1) == size % 251);
        free(block);
    }
    return NULL;
}

SCENARIO(threads_and_fork) {
    pthread_t threads[3];
    for (uintptr_t i = 0; i < 3; i++) {
        CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
    }
    for (size_t i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
    }
    char *block = malloc(100);
    CHECK(metalloc_set(block, 1));
    if (fork() == 0) {
        _exit(!(metalloc_get(block) == 1 && metalloc_set(block, 2)));
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0 && metalloc_get(block) == 1);
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */
