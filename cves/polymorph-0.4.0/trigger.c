#include "../common/model.h"

enum { BUFFER = 2048, NAME = 2200 };

VULNERABLE void grok_commandLine(char *buffer) {
    overflow(buffer, STRAY, BUFFER + (trial.buggy ? overrun(NAME - BUFFER, 1) : 0));
}

REPLAY {
    char *buffer = block_before_victims(BUFFER);
    grok_commandLine(buffer);
    carry_on(buffer);
}
