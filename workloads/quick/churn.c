/* Small-object churn, as in an interpreter: bursts of temporaries that die young, of which a few
 * survive to replace a random member of an older population. Exercises the fast paths. */
#include "workload.h"

enum { OLD_OBJECTS = 20000, MAX_BURST = 32, SURVIVOR_ODDS = 8, BURSTS_PER_SCALE = 3000 };

static uint64_t churn(Worker *worker) {
    uint64_t *random = &worker->random;
    Block *old = allocate_zeroed(OLD_OBJECTS, sizeof *old);
    uint64_t checksum = 0;

    for (uint64_t burst = 0; burst < worker->arguments.scale * BURSTS_PER_SCALE; burst++) {
        Block young[MAX_BURST];
        size_t count = 1 + random_below(random, MAX_BURST);
        for (size_t i = 0; i < count; i++) {
            size_t size = random_size(random, 8, 5) & ~(size_t)7;
            young[i] = make_block(size, next_random(random));
        }
        while (count-- > 0) {
            if (young[count].tag % SURVIVOR_ODDS == 0) {
                Block *replaced = &old[random_below(random, OLD_OBJECTS)];
                checksum += drop_block(replaced);
                *replaced = young[count];
            } else {
                checksum += drop_block(&young[count]);
            }
        }
    }

    for (size_t i = 0; i < OLD_OBJECTS; i++)
        checksum += drop_block(&old[i]);
    free(old);
    return checksum;
}

int main(int argc, char **argv) {
    return report("churn", run_workers(parse_arguments(argc, argv), churn, NULL));
}
