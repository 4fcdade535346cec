/* Prints the addresses that an allocator returns, for the layout measures. It misuses nothing.
 *
 *   addresses churn COUNT SIZE       each block is freed before the next is allocated
 *   addresses grow COUNT SIZE        none is freed; then "pages ALL INACCESSIBLE"
 *   addresses mixed COUNT SIZE...    none is freed, and the sizes take turns */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_BLOCKS 200000
/* Blocks further apart than this many pages and block sizes are in separate regions. */
#define WIDEST_GAP 16

static uintptr_t blocks[MOST_BLOCKS];

static int ascending(const void *a, const void *b) {
    return (*(const uintptr_t *)a > *(const uintptr_t *)b) -
           (*(const uintptr_t *)a < *(const uintptr_t *)b);
}

/* Counts the pages that hold blocks or lie between neighbours. The kernel does the reading, so an
 * inaccessible page is an error and not a signal. */
static void count_pages(size_t count, size_t size) {
    int ends[2];
    if (pipe(ends) != 0)
        exit(1);
    size_t page = (size_t)getpagesize(), all = 0, inaccessible = 0;
    qsort(blocks, count, sizeof *blocks, ascending);
    for (size_t i = 0; i + 1 < count; i++) {
        if (blocks[i + 1] - blocks[i] > WIDEST_GAP * (page + size))
            continue;
        for (uintptr_t number = blocks[i] / page; number < blocks[i + 1] / page; number++) {
            char byte;
            all++;
            inaccessible +=
                write(ends[1], (void *)(number * page), 1) != 1 || read(ends[0], &byte, 1) != 1;
        }
    }
    printf("pages %zu %zu\n", all, inaccessible);
}

int main(int argc, char **argv) {
    size_t count = argc >= 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (count == 0 || count > MOST_BLOCKS)
        return 2;
    bool churn = strcmp(argv[1], "churn") == 0;
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size = strtoul(argv[3 + i % (size_t)(argc - 3)], NULL, 10);
        void *volatile block = malloc(size);
        if (!(blocks[i] = (uintptr_t)block))
            return 1;
        if (churn)
            free(block);
    }
    /* Only now, because stdio allocates. */
    for (size_t i = 0; i < count; i++)
        printf("%lu\n", (unsigned long)blocks[i]);
    if (strcmp(argv[1], "grow") == 0)
        count_pages(count, size);
    return 0;
}
