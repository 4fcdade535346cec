#include "../common/model.h"

enum { STORE_INCR = 32, OLD_ARRAYS = 32, VARIABLES = 96 };

VULNERABLE void more_arrays(char *old_arrays, char *old_names) {
    size_t count = OLD_ARRAYS + STORE_INCR, size = count * sizeof(char *);
    char *arrays = take(size);
    /* The first victim is the new table of names. */
    gather_victims(size, FOLLOWING_VICTIMS);
    /* The number of variables grows in steps too, so the overflow is a whole number of those. */
    size_t step = STORE_INCR * sizeof(char *);
    size_t extra = trial.buggy ? overrun((VARIABLES - count) * sizeof(char *), step) : 0;
    overflow(arrays + OLD_ARRAYS * sizeof(char *), 0, step + extra);
    give(old_arrays);
    give(old_names);
    carry_on(arrays);
}

REPLAY {
    char *arrays = take(OLD_ARRAYS * sizeof(char *));
    more_arrays(arrays, take(OLD_ARRAYS * sizeof(char *)));
}
