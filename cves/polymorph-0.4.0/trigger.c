#include "../common/model.h"

enum { BUFFER = 2048, NAME = 2200 };

VULNERABLE void grok_commandLine(char *buffer) {
    stray_fill(buffer, 1, STRAY, trial.buggy ? NAME : BUFFER);
}

REPLAY {
    char *buffer = block_before_victims(BUFFER);
    grok_commandLine(buffer);
    carry_on(buffer);
}
