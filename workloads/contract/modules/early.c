/* A library whose constructor runs before the allocator's, and whose destructor runs after it.
 * CONTRACT_EARLY says what it should do; the functions are the main program's. */
#include "../contract.h"

void allocate_early(void);
void allocate_in_fork_handler(void);
void free_late(void);
void lock_library(void);
void unlock_library(void);

static bool asked_for(const char *action) {
    const char *asked = getenv("CONTRACT_EARLY");
    return asked && strcmp(asked, action) == 0;
}

__attribute__((constructor)) static void before_main(void) {
    if (asked_for("allocate"))
        allocate_early();
    if (asked_for("atfork"))
        pthread_atfork(allocate_in_fork_handler, allocate_in_fork_handler,
                       allocate_in_fork_handler);
    if (asked_for("lock"))
        pthread_atfork(lock_library, unlock_library, unlock_library);
}

__attribute__((destructor)) static void after_main(void) {
    if (asked_for("late"))
        free_late();
}
