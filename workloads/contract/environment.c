/* Living with the rest of the process: its break, its signal handlers, its page size and its
 * system-call filter. */
#include "contract.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

CASE(moved_break) {
    enum { ROUNDS = 20, BLOCKS = 500, ODD = 4099 };
    static void *blocks[ROUNDS][BLOCKS];
    void *claimed[ROUNDS];
    step("allocating between calls of sbrk(%d)", ODD);
    for (size_t round = 0; round < ROUNDS; round++) {
        claimed[round] = sbrk(ODD);
        if (claimed[round] == (void *)-1)
            skip("sbrk failed: %s", strerror(errno));
        fill(claimed[round], ODD, round);
        for (size_t i = 0; i < BLOCKS; i++) {
            blocks[round][i] = allocate_filled(16 + 8 * i, i);
            REQUIRE((uintptr_t)blocks[round][i] % 16 == 0, "a block is not aligned to 16");
        }
        exercise(round, 20, 21);
    }
    for (size_t round = ROUNDS; round-- > 0;) {
        for (size_t i = 0; i < BLOCKS; i++) {
            verify(blocks[round][i], 16 + 8 * i, i);
            free(blocks[round][i]);
        }
    }
    for (size_t round = 0; round < ROUNDS; round++)
        verify(claimed[round], ODD, round);
    ok("works, and the program's own memory is intact");
}

static sigjmp_buf recovery;
static void *volatile fault_address;

static void on_fault(int number, siginfo_t *info, void *context) {
    (void)number;
    (void)context;
    if (!fault_address || info->si_addr != fault_address)
        fail("the program's handler got a fault that the program did not cause");
    siglongjmp(recovery, 1);
}

CASE(own_signal_handler) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    step("allocating with a SIGSEGV handler installed");
    exercise(1, 2000, 18);
    struct sigaction current;
    sigaction(SIGSEGV, NULL, &current);

    fault_address = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(fault_address != MAP_FAILED, "mmap failed: %s", strerror(errno));
    step("touching a page that the program protected");
    if (sigsetjmp(recovery, 1) == 0) {
        *(volatile char *)fault_address = 1;
        fail("the fault was swallowed");
    }
    exercise(2, 200, 18);
    ok("%s", current.sa_sigaction == on_fault ? "kept, and called"
                                              : "called through the allocator's own");
}

ROLE(simulated_pages) {
    size_t (*mapped)(void) = module_symbol(RTLD_DEFAULT, "simulated_mappings");
    size_t (*refused)(void) = module_symbol(RTLD_DEFAULT, "simulated_refusals");
    exercise(1, 20000, 12);
    exercise(2, 300, 22);
    if (mapped() == 0)
        skip("the allocator does not call libc's mmap, so its page size cannot be simulated");
    REQUIRE(refused() == 0, "ran, but made %zu calls that such a kernel refuses", refused());
    ok("works");
}

static void try_page_size(const char *variable) {
    Launch launch = {.role = "simulated_pages", .module = "page_size", .variable = variable};
    ok("%s", observe(launch).summary);
}

CASE(pages_16_kib) {
    try_page_size("CONTRACT_PAGE_SIZE=16384");
}

CASE(pages_64_kib) {
    try_page_size("CONTRACT_PAGE_SIZE=65536");
}

#define NAMED(call) [SYS_##call] = #call

enum { MAX_CALL = 1024 };

static const char *const call_names[MAX_CALL] = {
    NAMED(brk),          NAMED(mmap),           NAMED(munmap),
    NAMED(mremap),       NAMED(mprotect),       NAMED(madvise),
    NAMED(mincore),      NAMED(getrandom),      NAMED(futex),
    NAMED(sched_yield),  NAMED(openat),         NAMED(read),
    NAMED(write),        NAMED(close),          NAMED(ftruncate),
    NAMED(fallocate),    NAMED(getpid),         NAMED(gettid),
    NAMED(memfd_create), NAMED(prctl),          NAMED(getcpu),
    NAMED(nanosleep),    NAMED(clone),          NAMED(clock_gettime),
    NAMED(newfstatat),   NAMED(prlimit64),      NAMED(sysinfo),
    NAMED(rt_sigaction), NAMED(rt_sigprocmask),
};

/* getppid, which no allocator needs, brackets the stretch that is traced. */
NORETURN static void traced_workload(void) {
    free(allocate(1));
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0)
        _exit(EXIT_SKIPPED);
    raise(SIGSTOP);
    getppid();
    double deadline = now() + 2;
    for (uint64_t round = 0; round < 200 && now() < deadline; round++) {
        exercise(round, 10000, 8);
        exercise(round, 100, 16);
        free(realloc(allocate(MIB + round * 64 * KIB), 20 * MIB));
    }
    getppid();
    _exit(0);
}

static void trace_calls(pid_t child, bool seen[MAX_CALL]) {
    int status;
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
        skip("ptrace is not permitted here");
    ptrace(PTRACE_SETOPTIONS, child, NULL, (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL));
    bool recording = false;
    for (long pending = 0; WIFSTOPPED(status);) {
        ptrace(PTRACE_SYSCALL, child, NULL, pending);
        waitpid(child, &status, 0);
        pending = WSTOPSIG(status) == (SIGTRAP | 0x80) ? 0 : WSTOPSIG(status);
        if (!WIFSTOPPED(status) || pending)
            continue;
        struct __ptrace_syscall_info call;
        if (ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call) < 0)
            skip("this kernel cannot report a traced system call");
        if (call.op != PTRACE_SYSCALL_INFO_ENTRY || call.entry.nr >= MAX_CALL)
            continue;
        if (call.entry.nr == SYS_getppid)
            recording = !recording;
        else if (recording)
            seen[call.entry.nr] = true;
    }
    REQUIRE(status == 0, "the traced process ended with wait status %#x", (unsigned)status);
}

CASE(system_calls) {
    static bool seen[MAX_CALL];
    pid_t child = fork();
    REQUIRE(child >= 0, "fork failed: %s", strerror(errno));
    if (child == 0)
        traced_workload();
    trace_calls(child, seen);
    List calls = {0};
    for (int call = 0; call < MAX_CALL; call++) {
        char number[16];
        snprintf(number, sizeof number, "number %d", call);
        if (seen[call])
            list_add(&calls, call_names[call] ? call_names[call] : number);
    }
    ok("%s", calls.text[0] ? calls.text : "none");
}
