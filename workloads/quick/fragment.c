/* A fragmenting long run, as in a cache whose typical value changes over time. Each phase fills a
 * fixed budget with blocks of a new size range, then evicts most blocks at random; the survivors
 * pin the pages around them. Live data never passes the budget by more than one block, so peak
 * memory shows how well space freed at one size is reused at another. */
#include "workload.h"

enum { BUDGET = 8U << 20U, MAX_BLOCKS = 1U << 16U, SURVIVOR_ODDS = 8, SCALE_PER_PHASE = 2 };

static const size_t phase_sizes[] = {48, 1536, 192, 12288, 96, 768, 6144, 384, 3072};

static uint64_t fragment(Worker *worker) {
    uint64_t *random = &worker->random;
    Block *blocks = allocate(MAX_BLOCKS * sizeof *blocks);
    size_t count = 0;
    size_t live_bytes = 0;
    uint64_t checksum = 0;

    for (uint64_t phase = 0; phase * SCALE_PER_PHASE < worker->arguments.scale; phase++) {
        size_t low = phase_sizes[phase % (sizeof phase_sizes / sizeof *phase_sizes)];
        while (live_bytes < BUDGET && count < MAX_BLOCKS) {
            size_t size = random_size(random, low, 2);
            blocks[count++] = make_block(size, next_random(random));
            live_bytes += size;
        }
        for (size_t survivors = count / SURVIVOR_ODDS; count > survivors;) {
            Block *evicted = &blocks[random_below(random, count)];
            live_bytes -= evicted->size;
            checksum += drop_block(evicted);
            *evicted = blocks[--count];
        }
    }

    while (count > 0)
        checksum += drop_block(&blocks[--count]);
    free(blocks);
    return checksum;
}

int main(int argc, char **argv) {
    return report("fragment", run_workers(parse_arguments(argc, argv), fragment, NULL));
}
