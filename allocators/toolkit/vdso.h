/* The clock and the CPU's number, safe to ask for from a program's first allocation on.
 *
 * Before 2.31, glibc finds the vDSO in its constructor, and its wrappers crash until then. An
 * allocation from .preinit_array comes earlier, so it makes system calls instead. */
#ifndef AB_VDSO_H
#define AB_VDSO_H

#include <sched.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if __GLIBC_PREREQ(2, 31)
static const bool ab_vdso_ready = true;
#else
static bool ab_vdso_ready;

/* This library depends on libc, so its constructors run after libc's. */
__attribute__((constructor)) static void ab_note_vdso_ready(void) {
    ab_vdso_ready = true;
}
#endif

static inline void ab_clock_gettime(clockid_t clock, struct timespec *now) {
    if (ab_vdso_ready) {
        clock_gettime(clock, now);
    } else {
        syscall(SYS_clock_gettime, clock, now);
    }
}

static inline int ab_getcpu(void) {
    unsigned cpu = 0;
    if (ab_vdso_ready) {
        return sched_getcpu();
    }
    return syscall(SYS_getcpu, &cpu, NULL, NULL) == 0 ? (int)cpu : -1;
}

#endif
