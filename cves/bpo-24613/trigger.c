#include "../common/model.h"

enum { SIZE = 256 };

VULNERABLE void array_fromstring(char *items) {
    char *grown = retake(items, (size_t)2 * SIZE);
    /* The twin appends other bytes. An allocator that grows in place has freed nothing. */
    if (!trial.buggy || grown == items)
        items = memset(grown, FILLER, SIZE);
    stray_read(items, SIZE);
    carry_on(grown);
}

REPLAY {
    char *items = block_before_victims(SIZE);
    mark(items, SIZE);
    array_fromstring(items);
}
