#include "../common/model.h"

enum { BUFFER = 1024, NAME = 1200 };

VULNERABLE void get_istat(char *buffer) {
    overflow(buffer, STRAY, BUFFER + (trial.buggy ? overrun(NAME - BUFFER, 1) : 0));
}

REPLAY {
    char *buffer = block_before_victims(BUFFER);
    get_istat(buffer);
    carry_on(buffer);
}
