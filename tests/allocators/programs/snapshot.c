/* Stops in a debugger with live blocks of many sizes, each of which holds a known string. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 150 };
char *blocks[COUNT];

int main(void) {
    for (size_t i = 0; i < COUNT; i++) {
        blocks[i] = malloc(20 + i * i);
        snprintf(blocks[i], 20, "kept-%zu", i);
    }
    return raise(SIGTRAP);
}
