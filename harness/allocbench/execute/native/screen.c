/* Watches a workload for anything that would make it unsound or unsafe to take turns with a copy
 * of itself: what it shares with other processes, and how much of the time it only waits.
 *
 * A call is reported as "tries TASK KIND PATH" when it begins, and as "returns TASK ERROR" when it
 * ends. measure/cost/instruments/screen.py judges the calls that did not fail. */
#include "launch.h"

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { NO = -1, WRITING = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC };
enum { SYS_OPENAT2 = 437, SYS_IO_URING_SETUP = 425, SYS_FCHMODAT2 = 452 }; /* for older headers */

/* Arguments are given by their places. A call that has two paths has two rules. */
static const struct rule {
    long number;
    const char *kind;
    int folder, path; /* a descriptor, and a path that starts from it */
    int flags;        /* the call counts only if this argument has a bit of the mask */
    uint32_t mask;
} rules[] = {
#define WRITES(call, folder, path) {call, "write", folder, path, NO, 0}
#define USES(call, kind) {call, kind, NO, NO, NO, 0}
#define USES_IF(call, kind, flags, mask) {call, kind, NO, NO, flags, mask}
#ifdef SYS_open
    {SYS_open, "write", NO, 0, 1, WRITING},
    WRITES(SYS_creat, NO, 0),
    WRITES(SYS_mkdir, NO, 0),
    WRITES(SYS_rmdir, NO, 0),
    WRITES(SYS_unlink, NO, 0),
    WRITES(SYS_rename, NO, 0),
    WRITES(SYS_rename, NO, 1),
    WRITES(SYS_link, NO, 0),
    WRITES(SYS_link, NO, 1),
    WRITES(SYS_symlink, NO, 1),
    WRITES(SYS_mknod, NO, 0),
    WRITES(SYS_chmod, NO, 0),
    WRITES(SYS_chown, NO, 0),
    WRITES(SYS_lchown, NO, 0),
    WRITES(SYS_utime, NO, 0),
    WRITES(SYS_utimes, NO, 0),
    WRITES(SYS_futimesat, 0, 1),
    USES_IF(SYS_alarm, "timer", 0, UINT32_MAX),
#endif
    {SYS_openat, "write", 0, 1, 2, WRITING},
    WRITES(SYS_OPENAT2, 0, 1),
    WRITES(SYS_mkdirat, 0, 1),
    WRITES(SYS_unlinkat, 0, 1),
    WRITES(SYS_renameat, 0, 1),
    WRITES(SYS_renameat, 2, 3),
    WRITES(SYS_renameat2, 0, 1),
    WRITES(SYS_renameat2, 2, 3),
    WRITES(SYS_linkat, 0, 1),
    WRITES(SYS_linkat, 2, 3),
    WRITES(SYS_symlinkat, 1, 2),
    WRITES(SYS_mknodat, 0, 1),
    WRITES(SYS_truncate, NO, 0),
    WRITES(SYS_fchmod, 0, NO),
    WRITES(SYS_fchmodat, 0, 1),
    WRITES(SYS_FCHMODAT2, 0, 1),
    WRITES(SYS_fchown, 0, NO),
    WRITES(SYS_fchownat, 0, 1),
    WRITES(SYS_utimensat, 0, 1),
    WRITES(SYS_setxattr, NO, 0),
    WRITES(SYS_lsetxattr, NO, 0),
    WRITES(SYS_fsetxattr, 0, NO),
    WRITES(SYS_removexattr, NO, 0),
    WRITES(SYS_lremovexattr, NO, 0),
    WRITES(SYS_fremovexattr, 0, NO),
    {SYS_flock, "lock", 0, NO, 1, LOCK_EX},
    {SYS_fcntl, "lock", 0, NO, NO, 0},
    USES(SYS_socket, "network"),
    USES(SYS_bind, "bind"),
    USES(SYS_connect, "connect"),
    USES_IF(SYS_shmget, "ipc", 0, UINT32_MAX), /* a key of 0 is IPC_PRIVATE */
    USES_IF(SYS_semget, "ipc", 0, UINT32_MAX),
    USES_IF(SYS_msgget, "ipc", 0, UINT32_MAX),
    USES(SYS_mq_open, "ipc"),
    USES(SYS_IO_URING_SETUP, "io_uring"),
    USES(SYS_setitimer, "timer"),
    USES(SYS_timer_create, "timer"),
    USES(SYS_timerfd_create, "timer"),
    USES(SYS_ptrace, "stop"),
    USES(SYS_kill, "stop"),
    USES_IF(SYS_wait4, "stop", 2, WUNTRACED | WCONTINUED),
    USES_IF(SYS_waitid, "stop", 3, WSTOPPED | WCONTINUED),
};
enum { RULES = sizeof rules / sizeof *rules };

static unsigned long looks, idle_looks;

bool screen_install_filter(void) {
    struct traced_call calls[RULES];
    for (size_t i = 0; i < RULES; i++)
        calls[i] = (struct traced_call){rules[i].number, rules[i].flags, rules[i].mask};
    return tracer_install_screen(calls, RULES);
}

/* Copies from a stopped task up to the first unreadable word, and returns the bytes copied. */
static size_t peek(pid_t task, uint64_t address, void *buffer, size_t size) {
    for (size_t done = 0; done < size; done++) {
        uint64_t at = address + done;
        errno = 0;
        long word = ptrace(PTRACE_PEEKDATA, task, at & ~(sizeof word - 1), 0);
        if (errno)
            return done;
        size_t offset = at % sizeof word, length = sizeof word - offset;
        length = length < size - done ? length : size - done;
        memcpy((char *)buffer + done, (char *)&word + offset, length);
        done += length - 1;
    }
    return size;
}

/* Reads a string a piece at a time, since most are far shorter than the longest. */
static bool peek_text(pid_t task, uint64_t address, char text[PATH_MAX]) {
    enum { PIECE = 64 };
    for (size_t done = 0; done < PATH_MAX; done += PIECE) {
        size_t length = peek(task, address + done, text + done, PIECE);
        if (memchr(text + done, 0, length))
            return true;
        if (length < PIECE)
            break;
    }
    return false;
}

static void keep_on_one_line(char *text) {
    for (char *at = strchr(text, '\n'); at; at = strchr(at, '\n'))
        *at = '?';
}

static void say(FILE *report, const char *kind, pid_t task, char *folder, char *name) {
    keep_on_one_line(folder);
    keep_on_one_line(name);
    fprintf(report, "tries %d %s %s%s%s\n", task, kind, folder, *folder && *name ? "/" : "", name);
}

/* A path that cannot be read is reported as empty, and counts as shared. */
static void say_path(FILE *report, const char *kind, pid_t task, int descriptor, char *name) {
    char link[64], folder[PATH_MAX] = "";
    if (descriptor == AT_FDCWD)
        snprintf(link, sizeof link, "/proc/%d/cwd", task);
    else
        snprintf(link, sizeof link, "/proc/%d/fd/%d", task, descriptor);
    if (name[0] != '/' && readlink(link, folder, sizeof folder - 1) < 0)
        name[0] = '\0';
    say(report, kind, task, folder, name);
}

/* An address on the network, like an abstract name, belongs to the whole machine and has no path.
 */
static void say_address(FILE *report, const char *kind, pid_t task, const uint64_t *arguments) {
    struct sockaddr_un address = {0};
    peek(task, arguments[1], &address,
         arguments[2] < sizeof address ? arguments[2] : sizeof address);
    char name[sizeof address.sun_path + 1] = "";
    if (address.sun_family == AF_NETLINK)
        return;
    if (address.sun_family == AF_UNIX)
        memcpy(name, address.sun_path, sizeof address.sun_path);
    if (name[0])
        say_path(report, kind, task, AT_FDCWD, name);
    else
        say(report, kind, task, name, name);
}

/* Makes the tests that a seccomp filter cannot. */
static bool counts(const struct rule *rule, pid_t task, const uint64_t *arguments) {
    int first = (int)arguments[0], second = (int)arguments[1];
    short lock_type = F_WRLCK;
    uint64_t flags = WRITING;
    switch (rule->number) {
    case SYS_fcntl:
        if (second != F_SETLK && second != F_SETLKW && second != F_OFD_SETLK &&
            second != F_OFD_SETLKW)
            return false;
        peek(task, arguments[2] + offsetof(struct flock, l_type), &lock_type, sizeof lock_type);
        return lock_type == F_WRLCK;
    case SYS_OPENAT2:
        peek(task, arguments[2], &flags, sizeof flags);
        return (flags & WRITING) != 0;
    case SYS_socket:
        return first != AF_UNIX && first != AF_NETLINK;
    case SYS_kill:
        return second == SIGSTOP || second == SIGTSTP || second == SIGCONT;
    default:
        return true;
    }
}

bool screen_before_call(pid_t task, FILE *report) {
    struct system_call call;
    if (!read_system_call(task, &call)) {
        fprintf(report, "tries %d unknown \n", task);
        return true;
    }
    bool tried = false;
    for (const struct rule *rule = rules; rule < rules + RULES; rule++) {
        const uint64_t *arguments = call.arguments;
        if (rule->number != call.number || !counts(rule, task, arguments))
            continue;
        tried = true;
        char name[PATH_MAX] = "";
        bool named = rule->path != NO && arguments[rule->path];
        if (call.number == SYS_bind || call.number == SYS_connect)
            say_address(report, rule->kind, task, arguments);
        else if (named && !peek_text(task, arguments[rule->path], name))
            fprintf(report, "tries %d unknown \n", task);
        else if (rule->folder == NO && rule->path == NO)
            say(report, rule->kind, task, name, name);
        else
            say_path(report, rule->kind, task,
                     rule->folder == NO ? AT_FDCWD : (int)arguments[rule->folder], name);
    }
    return tried;
}

void screen_after_call(pid_t task, FILE *report) {
    struct user_regs_struct registers = {0};
    ptrace(PTRACE_GETREGSET, task, NT_PRSTATUS, &(struct iovec){&registers, sizeof registers});
#if defined(__x86_64__)
    long result = (long)registers.rax;
#else
    long result = (long)registers.regs[0];
#endif
    fprintf(report, "returns %d %ld\n", task, result < 0 ? -result : 0);
}

/* A thread that waits only for a CPU counts as running, so a busy machine changes nothing. */
void screen_tick(void) {
    members_discover();
    looks++;
    idle_looks += !members_running() && !members_discover() && !members_running();
}

void screen_report(FILE *report) {
    fprintf(report, "looks %lu\nidle_looks %lu\n", looks, idle_looks);
}
