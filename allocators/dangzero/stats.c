#include "stats.h"

struct stats stats;

#define DECLARE(name) AB_COUNTER(name);
STATS_LEVELS(DECLARE)
STATS_TOTALS(DECLARE)

/* At exit this runs without the lock, because exit may have been called from a signal handler that
 * interrupted the holder of the lock. */
void stats_copy_to_counters(void) {
#define COPY(name) (name).value = __atomic_load_n(&stats.name, __ATOMIC_RELAXED);
    STATS_LEVELS(COPY)
    STATS_TOTALS(COPY)
}

AB_SLOW void stats_publish(void) {
    int cancellable; /* A thread must not be cancelled while it holds the lock. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    stats_copy_to_counters();
    ab_publish_counters();
    pthread_setcancelstate(cancellable, NULL);
}

void stats_fork_child(void) {
#define RESET(name) stats.name = 0;
    STATS_TOTALS(RESET)
}
