#include "../common/model.h"

enum { SIZE = 16 };

VULNERABLE void fptr_finalize(char *object) {
    stray_fill(object, 1, 0xFF, sizeof(int));
}

REPLAY {
    replay_use_after_free(SIZE, fptr_finalize);
}
