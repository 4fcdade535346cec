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

/* The kernel grants a hint wherever nothing is mapped yet, so these pages can land in the very
 * addresses that an allocator meant to grow into. */
CASE(own_mappings) {
    enum { KINDS = 3, DISTANCES = 9 };
    static const size_t sizes[KINDS] = {48, 3000, 300 * KIB};
    static const size_t counts[KINDS] = {36000, 8000, 200};
    void *pages[KINDS * DISTANCES];
    size_t page = (size_t)getpagesize();
    uintptr_t first_blocks[KINDS];
    for (size_t kind = 0; kind < KINDS; kind++)
        first_blocks[kind] = (uintptr_t)allocate(sizes[kind]);
    for (size_t i = 0; i < COUNT(pages); i++) {
        uintptr_t hint = first_blocks[i % KINDS] + (MIB << (i / KINDS));
        pages[i] = mmap((void *)(hint - hint % page), page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(pages[i] != MAP_FAILED, "mmap failed: %s", strerror(errno));
        fill(pages[i], page, i);
    }
    step("growing the heap past pages that the program mapped near it");
    size_t refused = 0;
    for (size_t kind = 0; kind < KINDS; kind++) {
        for (size_t i = 0; i < counts[kind]; i++) {
            void *block = hide(malloc(sizes[kind]));
            refused += !block;
            if (block)
                memset(block, 1, sizes[0]);
        }
    }
    step("reading the program's own pages");
    for (size_t i = 0; i < COUNT(pages); i++)
        verify(pages[i], page, i);
    ok("all %zu pages are intact%s", COUNT(pages),
       refused ? ", but malloc returned NULL when the heap met one" : "");
}

typedef struct {
    char *blocks[200];
    size_t saved;
} Snapshot;

/* gdb's gcore reads a mapping from its start, and gives up at the first page that it cannot read.
 */
static void save_like_gcore(Mapping mapping, void *context) {
    Snapshot *snapshot = context;
    uintptr_t reached = mapping.start;
    for (size_t i = 0; i < COUNT(snapshot->blocks); i++) {
        uintptr_t block = (uintptr_t)snapshot->blocks[i];
        if (block < mapping.start || block >= mapping.end)
            continue;
        if (block - mapping.start > 4 * GIB)
            skip("the heap's mappings are too long to read through");
        while (reached <= block && is_readable((void *)reached))
            reached += (size_t)getpagesize();
        snapshot->saved += reached > block;
    }
}

CASE(debugger_snapshot) {
    Snapshot snapshot = {0};
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT(snapshot.blocks); i++)
        snapshot.blocks[i] = allocate_filled(random_size(&random, 13), i);
    visit_mappings(save_like_gcore, &snapshot);
    measured((double)snapshot.saved);
    if (snapshot.saved >= COUNT(snapshot.blocks))
        ok("gcore can read every block");
    ok("gcore would lose blocks that lie behind an unreadable page of their mapping");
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
    NAMED(rt_sigaction), NAMED(rt_sigprocmask), NAMED(tgkill),
    NAMED(lseek),        NAMED(getrusage),      NAMED(sendto),
    NAMED(recvfrom),     NAMED(wait4),          NAMED(kill),
    NAMED(fcntl),
};

const char *call_name(int call) {
    static char number[24];
    snprintf(number, sizeof number, "number %d", call);
    return call >= 0 && call < MAX_CALL && call_names[call] ? call_names[call] : number;
}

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

/* The request PTRACE_GET_SYSCALL_INFO and the start of its answer, which glibc 2.28 lacks. */
enum { GET_SYSCALL_INFO = 0x420e, SYSCALL_ENTRY = 1 };
struct syscall_info {
    uint8_t op;
    uint32_t arch;
    uint64_t instruction, stack, number;
};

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
        struct syscall_info call;
        if (syscall(SYS_ptrace, (long)GET_SYSCALL_INFO, (long)child, sizeof call, &call) < 0)
            skip("this kernel cannot report a traced system call");
        if (call.op != SYSCALL_ENTRY || call.number >= MAX_CALL)
            continue;
        if (call.number == SYS_getppid)
            recording = !recording;
        else if (recording)
            seen[call.number] = true;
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
    for (int call = 0; call < MAX_CALL; call++)
        if (seen[call])
            list_add(&calls, call_name(call));
    ok("%s", calls.text[0] ? calls.text : "none");
}
