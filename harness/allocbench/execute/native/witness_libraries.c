/* Records the libraries that may go round the allocator. One that is opened with RTLD_DEEPBIND
 * prefers its own dependencies to any preload, and so calls glibc's malloc.
 *
 * All loaded libraries are listed if ALLOCBENCH_LIBRARIES is set, which it never is in a timed run,
 * or after RTLD_DEEPBIND was used. A list shows which file the loader found for a bare name. */
#include "witness.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static void *_Atomic next_dlopen, *_Atomic next_dlclose;
static _Atomic bool listing;

static int record_library(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    if (strchr(library->dlpi_name, '/'))
        RECORD("library", library->dlpi_name);
    return 0;
}

__attribute__((destructor)) static void list_libraries(void) {
    if (listing)
        dl_iterate_phdr(record_library, NULL);
}

__attribute__((constructor)) static void list_at_start(void) {
    if (getenv("ALLOCBENCH_LIBRARIES")) {
        listing = true;
        list_libraries();
    }
}

/* A library that is already loaded keeps the bindings that it has. */
__attribute__((noinline)) static void note_deep_binding(const char *file) {
    int saved = errno;
    char path[PATH_MAX];
    void *loaded = NEXT(dlopen)(file, RTLD_LAZY | RTLD_NOLOAD);
    bool searched = !strchr(file, '/') || strchr(file, '$');
    if (loaded) {
        NEXT(dlclose)(loaded);
    } else if (searched || realpath(file, path)) {
        RECORD("deep", searched ? basename(file) : path);
        listing = true;
    }
    errno = saved;
}

/* The loader searches the run path of whichever object the return address is in. This must
 * therefore end in a jump and not in a call, which the optimiser sees to. */
void *dlopen(const char *file, int mode) {
    if (file && (mode & RTLD_DEEPBIND) && !(mode & RTLD_NOLOAD))
        note_deep_binding(file);
    return NEXT(dlopen)(file, mode);
}

int dlclose(void *handle) {
    list_libraries();
    return NEXT(dlclose)(handle);
}
