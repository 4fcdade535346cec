/* A footprint peaks just before something releases memory, and only a few system calls do that.
 * A seccomp filter stops the workload at those calls and lets all others run untouched. Tracing
 * also names every process and every program of the tree, however briefly it lives. */
#include "launch.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "allocbench supports x86-64 and AArch64"
#endif

enum reason { RELEASE, THREAD_EXIT, EXIT, EXEC, NEW_FILE, HOLE, SCREENED };

/* When counting, a stop's reason is FIRST_COUNTED plus the call's place in this list. */
enum { FIRST_COUNTED = 16 };
static struct {
    const char *name;
    unsigned number;
    unsigned long calls;
} counted[] = {
    {"mmap", SYS_mmap, 0},         {"munmap", SYS_munmap, 0},   {"mremap", SYS_mremap, 0},
    {"mprotect", SYS_mprotect, 0}, {"madvise", SYS_madvise, 0}, {"brk", SYS_brk, 0},
};
enum { COUNTED = sizeof counted / sizeof *counted };

/* Smaller releases are left to the timer: an allocator may make one for every object. */
enum { LARGE_RELEASE = 128 * 1024 };

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define LOAD_HIGH_HALF(member)                                                                     \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member) + 4)
#define SKIP(test, value, if_true, if_false)                                                       \
    BPF_JUMP(BPF_JMP | (test) | BPF_K, value, if_true, if_false)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define STOP(reason) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | (reason))
#define STOP_AT(call, reason) SKIP(BPF_JEQ, call, 0, 1), STOP(reason)

static bool install(struct sock_filter *code, unsigned short length) {
    struct sock_fprog program = {length, code};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

bool tracer_install_counter(void) {
    enum { HEAD = 4 };
    struct sock_filter code[HEAD + 2 * COUNTED + 1] = {LOAD(arch), SKIP(BPF_JEQ, NATIVE_ARCH, 1, 0),
                                                       ALLOW, LOAD(nr)};
    unsigned short length = HEAD;
    for (unsigned i = 0; i < COUNTED; i++) {
        code[length++] = (struct sock_filter)SKIP(BPF_JEQ, counted[i].number, 0, 1);
        code[length++] = (struct sock_filter)STOP(FIRST_COUNTED + i);
    }
    code[length++] = (struct sock_filter)ALLOW;
    return install(code, length);
}

bool tracer_install_screen(const struct traced_call *calls, size_t count) {
    enum { HEAD = 3, LONGEST_TEST = 5 };
    struct sock_filter code[HEAD + LONGEST_TEST * count + 1];
    unsigned short length = 0;
#define EMIT(...) (code[length++] = (struct sock_filter)__VA_ARGS__)
    EMIT(LOAD(arch));
    EMIT(SKIP(BPF_JEQ, NATIVE_ARCH, 1, 0));
    EMIT(ALLOW);
    for (const struct traced_call *call = calls; call < calls + count; call++) {
        EMIT(LOAD(nr));
        EMIT(SKIP(BPF_JEQ, (uint32_t)call->number, 0, call->argument < 0 ? 1 : 3));
        if (call->argument >= 0) {
            EMIT(LOAD(args[0]));
            code[length - 1].k += call->argument * sizeof(uint64_t);
            EMIT(SKIP(BPF_JSET, call->mask, 0, 1));
        }
        EMIT(STOP(SCREENED));
    }
    EMIT(ALLOW);
    return install(code, length);
}

void tracer_report_counts(FILE *report) {
    for (unsigned i = 0; i < COUNTED; i++)
        fprintf(report, "calls %s %lu\n", counted[i].name, counted[i].calls);
}

bool tracer_install_filter(void) {
    struct sock_filter code[] = {
        LOAD(arch),
        SKIP(BPF_JEQ, NATIVE_ARCH, 1, 0),
        ALLOW,
        LOAD(nr),
        STOP_AT(SYS_exit, THREAD_EXIT),
        STOP_AT(SYS_exit_group, EXIT),
        STOP_AT(SYS_execve, EXEC),
        STOP_AT(SYS_execveat, EXEC),
        STOP_AT(SYS_memfd_create, NEW_FILE),
        STOP_AT(SYS_brk, RELEASE),
        STOP_AT(SYS_shmdt, RELEASE),
        STOP_AT(SYS_ftruncate, RELEASE),
        STOP_AT(SYS_fallocate, RELEASE),
        /* A new file may be in /dev/shm, and be closed before the timer finds it. */
        SKIP(BPF_JEQ, SYS_openat, 0, 4),
        LOAD(args[2]),
        SKIP(BPF_JSET, O_CREAT, 0, 1),
        STOP(NEW_FILE),
        ALLOW,
        SKIP(BPF_JEQ, SYS_madvise, 0, 4),
        LOAD(args[2]),
        SKIP(BPF_JEQ, MADV_REMOVE, 0, 1),
        STOP(HOLE),
        LOAD(nr),
        /* These, and mmap over an existing range, go on to the test of their length. */
        SKIP(BPF_JEQ, SYS_munmap, 6, 0),
        SKIP(BPF_JEQ, SYS_madvise, 5, 0),
        SKIP(BPF_JEQ, SYS_mremap, 4, 0),
        SKIP(BPF_JEQ, SYS_mmap, 0, 2),
        LOAD(args[3]),
        SKIP(BPF_JSET, MAP_FIXED, 1, 0),
        ALLOW,
        LOAD_HIGH_HALF(args[1]),
        SKIP(BPF_JEQ, 0, 0, 2),
        LOAD(args[1]),
        SKIP(BPF_JGE, LARGE_RELEASE, 0, 1),
        STOP(RELEASE),
        ALLOW,
    };
    return install(code, sizeof code / sizeof *code);
}

static bool screening;

bool tracer_attach(pid_t child, bool screen) {
    screening = screen;
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD |
                   PTRACE_O_EXITKILL;
    return ptrace(PTRACE_SEIZE, child, 0, options) == 0;
}

static unsigned long event_message(pid_t task) {
    unsigned long message = 0;
    ptrace(PTRACE_GETEVENTMSG, task, 0, &message);
    return message;
}

/* Threads, and processes inside their parent's address space, are already counted. */
static void add_if_separate(pid_t task, pid_t creator) {
    struct task_status status;
    if (read_status(task, &status) && status.process == task && !share_memory(task, creator))
        footprint_add(task);
}

static void report_exec(pid_t process, FILE *report) {
    char program[PATH_MAX];
    read_program(process, program);
    fprintf(report, "exec %d %s\n", own_id(process), program);
}

static bool making_hole;

/* A process leaves the set before its address space is torn down. Otherwise one walk could count
 * its share of a page and then the whole page again in the process that remains. */
static enum __ptrace_request before_call(pid_t task, enum reason reason) {
    struct task_status status;
    switch (reason) {
    case RELEASE:
        footprint_before_release(task);
        return PTRACE_CONT;
    case THREAD_EXIT:
        /* A traced thread's id stays in use until we reap it. An allocator that hands a heap on
         * once its owner is gone would make new heaps meanwhile, so the thread ends untraced. */
        footprint_before_release(task);
        return read_status(task, &status) && status.process != task ? PTRACE_DETACH : PTRACE_CONT;
    case NEW_FILE:
        return PTRACE_SYSCALL;
    case HOLE:
        footprint_before_release(task);
        if (!shmem_any_hidden())
            return PTRACE_CONT;
        making_hole = true;
        return PTRACE_SYSCALL;
    default:
        footprint_measure();
        if (read_status(task, &status))
            footprint_remove(status.process);
        return reason == EXEC ? PTRACE_SYSCALL : PTRACE_CONT;
    }
}

/* Reached after a file is created or a hole is made, and after an exec that failed. A vfork child
 * that searches PATH comes here while it still borrows its parent's memory. */
static void after_call(pid_t task) {
    struct task_status status;
    if (read_status(task, &status) && !share_memory(task, status.parent))
        footprint_add(status.process);
    shmem_discover(task);
    if (making_hole)
        shmem_forget_pages();
    making_hole = false;
}

void tracer_handle_stop(pid_t task, int status, FILE *report) {
    enum __ptrace_request resume = PTRACE_CONT;
    long deliver = 0;
    switch (status >> 16) {
    case PTRACE_EVENT_SECCOMP: {
        unsigned long reason = event_message(task);
        if (reason >= FIRST_COUNTED && reason < FIRST_COUNTED + COUNTED)
            counted[reason - FIRST_COUNTED].calls++;
        else if (reason == SCREENED)
            resume = screen_before_call(task, report) ? PTRACE_SYSCALL : PTRACE_CONT;
        else
            resume = before_call(task, (enum reason)reason);
        break;
    }
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_CLONE:
        add_if_separate((pid_t)event_message(task), task);
        break;
    case PTRACE_EVENT_VFORK: /* counted once it has a program of its own */
        break;
    case PTRACE_EVENT_EXEC:
        footprint_add(task);
        report_exec(task, report);
        break;
    case PTRACE_EVENT_STOP:
        if (WSTOPSIG(status) != SIGTRAP)
            resume = PTRACE_LISTEN; /* stopped by job control, and must stay so */
        break;
    default:
        if (WSTOPSIG(status) != (SIGTRAP | 0x80)) {
            deliver = WSTOPSIG(status);
            footprint_before_release(task); /* the signal may be fatal */
        } else if (screening) {
            screen_after_call(task, report);
        } else {
            after_call(task);
        }
    }
    ptrace(resume, task, 0, deliver);
}
