/* Guard pages: by guard markers, which add no mapping, or by mprotect within a budget. */
#include "advice.h"
#include "core.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DEFAULT_MAX_MAP_COUNT 65530

AB_COUNTER(guards_by_marker);
AB_COUNTER(guards_by_mprotect);
AB_COUNTER(guards_skipped);

/* Threads that race to decide these reach the same answer. */
static _Atomic enum { UNTRIED, WORKING, UNUSABLE } markers;
static _Atomic uint64_t budget;

static _Atomic uint64_t mprotect_calls;
static atomic_flag noted = ATOMIC_FLAG_INIT;

AB_SLOW bool ab_mark(void *start, size_t size) {
    AB_KEEP_ERRNO;
    if (markers == UNTRIED) {
        /* An emulator may report success and install nothing, so see whether the page faults. */
        bool working = AB_CHOSEN(guard_method, "auto") &&
                       madvise(start, size, MADV_GUARD_INSTALL) == 0 &&
                       madvise(start, ab_page_size, MADV_POPULATE_READ) != 0 && errno == EFAULT;
        markers = working ? WORKING : UNUSABLE;
        return working;
    }
    return markers == WORKING && madvise(start, size, MADV_GUARD_INSTALL) == 0;
}

AB_SLOW bool ab_unmark(void *start, size_t size) {
    AB_KEEP_ERRNO;
    return madvise(start, size, MADV_GUARD_REMOVE) == 0;
}

static uint64_t max_map_count(void) {
    char text[24] = {0};
    long file = syscall(SYS_openat, AT_FDCWD, "/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        syscall(SYS_read, file, text, sizeof text - 1);
        syscall(SYS_close, file);
    }
    uint64_t count = 0;
    for (const char *digit = text; *digit >= '0' && *digit <= '9'; digit++) {
        count = count * 10 + (uint64_t)(*digit - '0');
    }
    return count != 0 ? count : DEFAULT_MAX_MAP_COUNT;
}

static bool protect(void *start, size_t size) {
    if (budget == 0) {
        /* Each guard adds two mappings, so this leaves the program half of them. */
        budget = ab_options.guard_budget != 0 ? ab_options.guard_budget : max_map_count() / 4;
    }
    return atomic_fetch_add(&mprotect_calls, 1) < budget && mprotect(start, size, PROT_NONE) == 0;
}

AB_SLOW bool ab_guard(void *start, size_t size) {
    AB_KEEP_ERRNO;
    if (ab_mark(start, size)) {
        ab_count(&guards_by_marker, 1);
        return true;
    }
    if (protect(start, size)) {
        ab_count(&guards_by_mprotect, 1);
        return true;
    }
    ab_count(&guards_skipped, 1);
    if (!atomic_flag_test_and_set(&noted)) {
        ab_note("the budget of mappings for guard pages has run out, so new memory gets none; "
                "raise vm.max_map_count or the guard_budget option");
    }
    return false;
}
