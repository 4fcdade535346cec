/* False sharing. The main thread allocates tiny blocks side by side and deals them out. Each worker
 * frees its share, then keeps allocating a counter of the same size and writing to it. An allocator
 * that gives two threads parts of one cache line, by reusing the dealt blocks or by its own
 * placement, makes that line bounce between cores. With one thread there is nothing to share. */
#include "workload.h"

enum { DEALT = 8, WRITES = 2000, COUNTERS_PER_SCALE = 3000 };

static uint64_t count(Worker *worker) {
    Block *dealt = worker->shared;
    uint64_t checksum = 0;
    for (size_t i = 0; i < DEALT; i++)
        checksum += drop_block(&dealt[i * worker->arguments.threads + worker->index]);

    for (uint64_t i = 0; i < worker->arguments.scale * COUNTERS_PER_SCALE; i++) {
        uint64_t *block = allocate(sizeof *block);
        volatile uint64_t *counter = block;
        uint64_t start = next_random(&worker->random);
        *counter = start;
        for (unsigned write = 0; write < WRITES; write++)
            *counter += 1;
        if (*counter != start + WRITES)
            fail("the counter at %p was changed by someone other than its owner", (void *)block);
        checksum += *counter;
        free(block);
    }
    return checksum;
}

int main(int argc, char **argv) {
    static Block dealt[DEALT * MAX_THREADS];
    Arguments arguments = parse_arguments(argc, argv);
    for (size_t i = 0; i < (size_t)DEALT * arguments.threads; i++)
        dealt[i] = make_block(sizeof(uint64_t), mix(i));
    return report("false_sharing", run_workers(arguments, count, dealt));
}
