/* Many threads block every signal that they can. This file therefore borrows the signal by
 * which glibc makes all threads change their user id, because glibc lets no program block it, wait
 * for it or handle it. glibc's own signals have a different si_code, and are passed on to its
 * handler. */
#include "world.h"

#include "procfs.h"
#include "sleeps.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>

#define PATIENCE_NS 5000000000
#define FIRST_PAUSE_NS 100000
#define LONGEST_PAUSE_NS 50000000
#define MOST_FOREIGN 8
#define KERNEL_IO_WORKER 0x10 /* This bit of a task's flags marks a worker of io_uring. */

typedef void handler(int, siginfo_t *, void *);

/* This is the kernel's own struct sigaction. glibc's sigaction refuses to touch our signal. */
typedef struct {
    handler *run;
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
} kernel_action;

typedef struct {
    pid_t id;
    _Atomic uint32_t stopped_in; /* the last epoch in which the thread stopped */
    ab_sleep sleep;
} thread;

static handler *_Atomic libc_handler;
static _Atomic uint32_t epoch; /* It is odd while the other threads must stay stopped. */
static thread *threads;
static size_t thread_count;
static pid_t foreign[MOST_FOREIGN];
static size_t foreign_count;

static void on_signal(int number, siginfo_t *info, void *context) {
    if (info->si_code != SI_QUEUE) {
        libc_handler(number, info, context);
        return;
    }
    int kept = errno;
    uintptr_t message = (uintptr_t)info->si_value.sival_ptr;
    uint32_t asked_in = (uint32_t)(message / AB_MAX_THREADS);
    ab_sleep sleep = {0};
    if (asked_in == epoch) { /* Otherwise the sender has already given up waiting. */
        sleep = threads[message % AB_MAX_THREADS].sleep;
        _Atomic uint32_t *answer = &threads[message % AB_MAX_THREADS].stopped_in;
        *answer = asked_in;
        syscall(SYS_futex, answer, FUTEX_WAKE_PRIVATE, 1, NULL);
        while (epoch == asked_in) {
            syscall(SYS_futex, &epoch, FUTEX_WAIT_PRIVATE, asked_in, NULL);
        }
    }
    errno = kept;
    ab_sleep_again(sleep, context);
}

/* Puts our handler in front of glibc's, which is installed before glibc starts a second thread. */
static bool take_signal(void) {
    kernel_action action;
    if (syscall(SYS_rt_sigaction, AB_STOP_SIGNAL, NULL, &action, sizeof action.mask) != 0 ||
        !(action.flags & SA_SIGINFO)) {
        return false;
    }
    if (action.run == on_signal) {
        return true;
    }
    libc_handler = action.run;
    action.run = on_signal;
    action.mask = UINT64_MAX; /* No handler of the program's may run in a stopped thread. */
    return syscall(SYS_rt_sigaction, AB_STOP_SIGNAL, &action, NULL, sizeof action.mask) == 0;
}

/* Calls `visit` for every other thread. It fails if `visit` does, or if /proc cannot be read. */
static bool each_other_thread(bool (*visit)(pid_t id)) {
    static _Alignas(struct dirent64) char entries[4096];
    pid_t self = (pid_t)syscall(SYS_gettid);
    int folder = ab_open_in(AT_FDCWD, "/proc/self/task");
    bool good = true, saw_self = false; /* The /proc of another namespace lists other ids. */
    long size = 0;
    while (good && (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
        for (long at = 0; good && at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            pid_t id = (pid_t)ab_parse_decimal(entry->d_name);
            saw_self |= id == self;
            good = id == 0 || id == self || visit(id);
            at += entry->d_reclen;
        }
    }
    ab_close_file(folder);
    return good && saw_self && size == 0;
}

static bool add_foreign(pid_t id) {
    foreign[foreign_count++] = id;
    return foreign_count < MOST_FOREIGN;
}

bool ab_world_note_foreign_threads(void) {
    foreign_count = 0;
    each_other_thread(add_foreign);
    return foreign_count != 0;
}

void ab_world_init(void) {
    threads = ab_metadata(AB_MAX_THREADS * sizeof(thread));
    if (threads == NULL) {
        ab_fail("no memory to list the threads; raise the limit on virtual memory (ulimit -v)");
    }
}

static bool is_known(pid_t id) {
    for (size_t i = 0; i < foreign_count; i++) {
        if (foreign[i] == id) {
            return true;
        }
    }
    for (size_t i = 0; i < thread_count; i++) {
        if (threads[i].id == id) {
            return true;
        }
    }
    return false;
}

static bool ask_to_stop(pid_t id) {
    if (is_known(id)) {
        return true;
    }
    if (thread_count == AB_MAX_THREADS || (thread_count == 0 && !take_signal())) {
        return false;
    }
    siginfo_t info = {.si_signo = AB_STOP_SIGNAL, .si_code = SI_QUEUE};
    info.si_value.sival_ptr = (void *)((uintptr_t)epoch * AB_MAX_THREADS + thread_count);
    threads[thread_count].sleep = ab_sleep_of(id);
    threads[thread_count++].id = id;
    return syscall(SYS_rt_tgsigqueueinfo, getpid(), id, AB_STOP_SIGNAL, &info) == 0 ||
           errno == ESRCH;
}

/* Whether a thread has ended, or is one of io_uring's, which run none of the program's code. */
static bool never_answers(pid_t id) {
    if (syscall(SYS_tgkill, getpid(), id, 0) != 0) {
        return errno == ESRCH;
    }
    char text[192];
    ab_read_about_thread(id, "stat", text, sizeof text);
    const char *field = strrchr(text, ')'); /* The state, five numbers and the flags follow. */
    if (field != NULL && field[1] == ' ' && field[2] == 'Z') {
        return true;
    }
    for (int skipped = 0; field != NULL && skipped < 7; skipped++) {
        field = strchr(field + 1, ' ');
    }
    return field != NULL && ab_parse_decimal(field + 1) & KERNEL_IO_WORKER;
}

static bool await(thread *thread, uint64_t deadline) {
    struct timespec pause = {0, FIRST_PAUSE_NS};
    for (uint32_t seen; (seen = thread->stopped_in) != epoch;) {
        if (syscall(SYS_futex, &thread->stopped_in, FUTEX_WAIT_PRIVATE, seen, &pause) != 0) {
            if (never_answers(thread->id)) {
                return true;
            }
            if (ab_now_ns() > deadline) {
                return false;
            }
            pause.tv_nsec *= pause.tv_nsec < LONGEST_PAUSE_NS ? 2 : 1;
        }
    }
    return true;
}

/* A thread may start another before it stops, so the list is read until it has nothing new. */
static bool stop(void) {
    epoch++;
    thread_count = 0;
    uint64_t deadline = ab_now_ns() + PATIENCE_NS;
    for (size_t stopped = 0; each_other_thread(ask_to_stop);) {
        if (stopped == thread_count) {
            return true;
        }
        for (; stopped < thread_count; stopped++) {
            if (!await(&threads[stopped], deadline)) {
                return false;
            }
        }
    }
    return false;
}

AB_SLOW bool ab_with_world_stopped(bool (*work)(void)) {
    __builtin_unwind_init(); /* This saves the callers' registers on the stack. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool done = stop() && work();
    epoch++;
    syscall(SYS_futex, &epoch, FUTEX_WAKE_PRIVATE, INT_MAX, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return done;
}
