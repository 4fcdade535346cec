/* A second allocator, with a function called ALLOCATE, or with -DCALLER a program that calls it. */
#include <stdlib.h>

#ifndef MESSAGE
#define MESSAGE ""
#endif

void *ALLOCATE(size_t size);

#ifdef CALLER
int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1)
        abort();
    return ALLOCATE(1) == NULL;
}
#else
const char message[] = MESSAGE;

void *ALLOCATE(size_t size) {
    static char heap[64];
    return size <= sizeof heap ? heap : NULL;
}
#endif
