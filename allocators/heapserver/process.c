/* The server is a grandchild whose parent exits at once. A child would do, if made without an exit
 * signal, until the client calls exec: the kernel then sends SIGCHLD for it after all. Processes
 * are made by raw system calls, so that no fork handler runs. */
#include "process.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIGNAL_SET_BYTES 8
#define WATCHER_STACK (64 << 10)
#define THREAD_FLAGS                                                                               \
    (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM)

/* This is glibc's clone, under a name that sanitizers do not mistake for a fork. */
extern int __clone(int (*body)(void *), void *stack, int flags, void *argument, ...);

static _Noreturn void leave(int code) {
    for (;;) {
        syscall(SYS_exit_group, code);
    }
}

static long copy_process(int exit_signal) {
    return syscall(SYS_clone, exit_signal, NULL, NULL, NULL, NULL);
}

static void close_between(unsigned first, unsigned last) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, last, 0) == 0) {
        return;
    }
#endif
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    for (unsigned file = first; file <= last && file < limit.rlim_cur; file++) {
        syscall(SYS_close, file);
    }
}

/* Lets go of the program's pipes, its folder, and the signals sent to its process group. */
static void detach(int kept) {
    if (kept > 0) {
        close_between(0, (unsigned)kept - 1);
    }
    close_between((unsigned)kept + 1, ~0U);
    syscall(SYS_chdir, "/");
    setpgid(0, 0);
    prctl(PR_SET_NAME, "heapserver");
}

static bool publish_pid(int file, long pid) {
    int value = (int)pid;
    return syscall(SYS_pwrite64, file, &value, sizeof value, offsetof(channel, server_pid)) > 0;
}

/* If this process adopts orphans, an orphaned server would come straight back as its child. */
static bool adopts_orphans(void) {
    int reaper = 0;
    return getpid() == 1 || (prctl(PR_GET_CHILD_SUBREAPER, &reaper) == 0 && reaper);
}

static spawned spawn_with_signals_blocked(int file) {
    uint64_t pending = 0, child_signal = (uint64_t)1 << (SIGCHLD - 1);
    syscall(SYS_rt_sigpending, &pending, SIGNAL_SET_BYTES);
    bool direct = adopts_orphans();
    long child = copy_process(0);
    bool signals = child < 0 && errno == EINVAL; /* an emulator insists on SIGCHLD */
    if (signals) {
        child = copy_process(SIGCHLD);
    }
    if (child == 0) {
        detach(file);
        long server = direct ? 0 : copy_process(SIGCHLD);
        if (server == 0) {
            return IN_SERVER;
        }
        leave(server > 0 && publish_pid(file, server) ? 0 : 1);
    }
    if (child < 0 || direct) {
        return child > 0 && publish_pid(file, child) ? IN_CALLER : SPAWN_FAILED;
    }
    int ending = 0;
    while (syscall(SYS_wait4, child, &ending, __WALL, NULL) < 0 && errno == EINTR) {
    }
    if (signals && !(pending & child_signal)) {
        syscall(SYS_rt_sigtimedwait, &child_signal, NULL, &(struct timespec){0}, SIGNAL_SET_BYTES);
    }
    return ending == 0 ? IN_CALLER : SPAWN_FAILED;
}

/* The server keeps every signal blocked for life. */
spawned process_spawn(int file) {
    uint64_t all = ~(uint64_t)0, before;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, SIGNAL_SET_BYTES);
    spawned side = spawn_with_signals_blocked(file);
    if (side != IN_SERVER) {
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, SIGNAL_SET_BYTES);
    }
    return side;
}

/* This runs in a bare thread that has no thread-local storage, because pthread_create would call
 * malloc. */
__attribute__((no_sanitize("thread"))) static int await_end_of_client(void *file) {
    while (syscall(SYS_flock, (long)file, LOCK_EX) != 0 && errno == EINTR) {
    }
    return (int)syscall(SYS_exit_group, 0);
}

static void start_pulse(channel *shared) {
    static struct robust_list_head head;
    static struct robust_list entry;
    head.list.next = &entry;
    entry.next = &head.list;
    head.futex_offset = (long)((uintptr_t)&shared->pulse - (uintptr_t)&entry);
    if (syscall(SYS_set_robust_list, &head, sizeof head) == 0) {
        shared->pulse = (uint32_t)syscall(SYS_gettid);
    }
}

channel *process_attach(int file) {
    static _Alignas(16) char stack[WATCHER_STACK];
    channel *shared = channel_map(file);
    if (shared == NULL) {
        leave(1);
    }
    start_pulse(shared);
    if (__clone(await_end_of_client, stack + sizeof stack, THREAD_FLAGS, (void *)(long)file) < 0) {
        leave(1);
    }
    return shared;
}

/* The pulse is not set while the server starts, nor under an emulator, so the pid is tried then. */
bool process_has_died(const channel *shared) {
    uint32_t pulse = shared->pulse;
    if (pulse != 0) {
        return pulse & FUTEX_OWNER_DIED;
    }
    return shared->server_pid == 0 || (kill(shared->server_pid, 0) != 0 && errno == ESRCH);
}
