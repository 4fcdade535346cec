/* Some of Juliet's programs seed rand() from the clock and let it choose whether to commit their
 * bug. This library makes them always commit it, so that every trial does what valgrind saw. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

/* Libraries, and so allocators, still get glibc's numbers. */
int rand(void) {
    Dl_info info;
    struct link_map *caller;
    if (dladdr1(__builtin_return_address(0), &info, (void **)&caller, RTLD_DL_LINKMAP) &&
        caller->l_name[0] == '\0')
        return 1;
    return (int)random();
}
