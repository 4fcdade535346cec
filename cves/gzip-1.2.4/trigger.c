#include "../common/model.h"

enum { BUFFER = 1024, NAME = 1200 };

VULNERABLE void get_istat(char *buffer) {
    stray_fill(buffer, 1, STRAY, trial.buggy ? NAME : BUFFER);
}

REPLAY {
    char *buffer = block_before_victims(BUFFER);
    get_istat(buffer);
    carry_on(buffer);
}
