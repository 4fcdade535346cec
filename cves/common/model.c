#include "model.h"

char *block_before_victims(size_t size) {
    char *block = memset(take(size), FILLER, size);
    gather_victims(size, FOLLOWING_VICTIMS);
    return block;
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
