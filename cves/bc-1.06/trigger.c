#include "../common/model.h"

enum { STORE_INCR = 32, OLD_ARRAYS = 32, VARIABLES = 96 };

VULNERABLE void more_arrays(char *old_arrays, char *old_names) {
    size_t count = OLD_ARRAYS + STORE_INCR, size = count * sizeof(char *);
    char *arrays = take(size);
    /* The first victim is the new table of names. */
    gather_victims(size, FOLLOWING_VICTIMS);
    size_t cleared = (trial.buggy ? VARIABLES : count) - OLD_ARRAYS;
    stray_fill(arrays + OLD_ARRAYS * sizeof(char *), 1, 0, cleared * sizeof(char *));
    inspect_victims();
    give(old_arrays);
    give(old_names);
    carry_on(arrays);
}

REPLAY {
    char *arrays = take(OLD_ARRAYS * sizeof(char *));
    more_arrays(arrays, take(OLD_ARRAYS * sizeof(char *)));
}
