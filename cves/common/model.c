#include "model.h"

char *block_before_victims(size_t size) {
    char *block = memset(take(size), FILLER, size);
    gather_victims(size, FOLLOWING_VICTIMS);
    return block;
}

char *block_among_victims(size_t size) {
    gather_victims(size, crowd_count(size));
    return pick_culprit();
}

size_t overrun(size_t example, size_t step) {
    const char *text = getenv("MODEL_LONGEST_OVERRUN");
    if (!text)
        return example;
    size_t longest = (strtoul(text, NULL, 10) + step - 1) / step, length;
    do {
        size_t least = (size_t)1 << random_below((size_t)(64 - __builtin_clzl(longest)));
        length = least + random_below(least);
    } while (length > longest);
    return length * step;
}

void overflow(char *start, int byte, size_t count) {
    enum { SMALLEST_PAGE = 4096 };
    for (char *end = start + count, *stop; start < end; start = stop) {
        stop = start + (SMALLEST_PAGE - (uintptr_t)start % SMALLEST_PAGE);
        stray_fill(start, 1, byte, (size_t)((stop < end ? stop : end) - start));
        inspect_victims();
    }
}

char *freed_too_early(char *block) {
    if (trial.buggy)
        give(block);
    return block;
}

void attempt_reuse(char *dangling, size_t size, void (*use)(char *)) {
    for (size_t round = 1; round <= trial.rounds && !journal->missed; round++) {
        journal->round = (uint32_t)round;
        disperse(&victims);
        gather_victims(size, trial.spray);
        use(dangling);
        inspect_victims();
    }
}

void replay_use_after_free(size_t size, void (*use)(char *)) {
    char *dangling = freed_too_early(memset(take(size), FILLER, size));
    attempt_reuse(dangling, size, use);
    disperse(&victims);
    churn(size);
}
