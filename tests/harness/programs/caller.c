/* Takes malloc's address, which makes a non-PIE build export a PLT stub under that name. */
#include <stdlib.h>

int main(void) {
    void *(*volatile allocate)(size_t) = malloc;
    void (*volatile release)(void *) = free;
    release(allocate(1));
    return 0;
}
