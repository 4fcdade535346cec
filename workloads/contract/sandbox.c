/* Kernel features that a process loses after start-up, to a seccomp filter or by locking memory. */
#include "contract.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define REFUSE(error) (SECCOMP_RET_ERRNO | (error))

enum { ADVICE_DONTNEED_LOCKED = 24 };

static struct sock_filter rules[256];
static unsigned short rule_count;

static void emit(uint16_t code, uint32_t operand, uint8_t skip_if_true, uint8_t skip_if_false) {
    rules[rule_count++] = (struct sock_filter){code, skip_if_true, skip_if_false, operand};
}

static void answer(unsigned call, uint32_t action) {
    emit(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    emit(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1);
    emit(BPF_RET | BPF_K, action, 0, 0);
}

/* `test` is BPF_JEQ for an argument that equals `value`, or BPF_JSET for one that shares a bit. */
static void answer_if(unsigned call, unsigned argument, uint16_t test, uint32_t value,
                      uint32_t action) {
    emit(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    emit(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3);
    emit(BPF_LD | BPF_W | BPF_ABS,
         offsetof(struct seccomp_data, args) + sizeof(uint64_t) * argument, 0, 0);
    emit(BPF_JMP | test | BPF_K, value, 0, 1);
    emit(BPF_RET | BPF_K, action, 0, 0);
}

/* The first rule that matches a call answers it, and `otherwise` answers the rest. */
static void enter_sandbox(uint32_t otherwise) {
    emit(BPF_RET | BPF_K, otherwise, 0, 0);
    struct sock_fprog filter = {rule_count, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
        skip("there is no seccomp here");
}

static void refuse_files(void) {
    answer(SYS_openat, REFUSE(EACCES));
    answer(SYS_newfstatat, REFUSE(EACCES));
    answer(SYS_fstat, REFUSE(EACCES));
#ifdef SYS_open
    answer(SYS_open, REFUSE(EACCES));
#endif
}

/* These are the calls that OpenSSH's sshd answers with an error before it authenticates a client.
 */
static void refuse_as_sshd_does(void) {
    static const uint32_t advice[] = {MADV_NORMAL,    MADV_DONTNEED, ADVICE_DONTNEED_LOCKED,
                                      MADV_FREE,      MADV_DONTFORK, MADV_DONTDUMP,
                                      MADV_WIPEONFORK};
    for (size_t i = 0; i < COUNT(advice); i++)
        answer_if(SYS_madvise, 2, BPF_JEQ, advice[i], SECCOMP_RET_ALLOW);
    answer(SYS_madvise, REFUSE(EINVAL));
    uint32_t plain = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_FIXED_NOREPLACE;
    answer_if(SYS_mmap, 3, BPF_JSET, ~plain, REFUSE(EINVAL));
    refuse_files();
}

/* Leaves freed blocks of all sizes behind, which a later request may have to reopen. */
static void warm_up(void) {
    exercise(1, 3000, 12);
    exercise(2, 400, 20);
}

static void work_at_all_sizes(void) {
    enum { KEPT = 3000 };
    static void *kept[KEPT];
    static size_t sizes[KEPT];
    uint64_t random = 3;
    for (size_t i = 0; i < KEPT; i++) {
        sizes[i] = random_size(&random, i % 8 ? 14 : 20);
        kept[i] = hide(calloc(1, sizes[i]));
        REQUIRE(kept[i], "calloc of %zu bytes returned NULL", sizes[i]);
        verify_zero(kept[i], sizes[i]);
        fill(kept[i], sizes[i], i);
        exercise(i, 1, i % 8 ? 14 : 20);
    }
    void *growing = allocate_filled(KIB, 1);
    for (size_t size = KIB; size < 24 * MIB; size += size / 3) {
        growing = reallocate(growing, size);
        verify(growing, KIB, 1);
    }
    free(growing);
    for (size_t i = 0; i < KEPT; i++) {
        verify(kept[i], sizes[i], i);
        free(kept[i]);
    }
}

CASE(sandbox_refusals) {
    warm_up();
    refuse_as_sshd_does();
    enter_sandbox(SECCOMP_RET_ALLOW);
    step("allocating in a sandbox that refuses open, and the newer flags of mmap and madvise");
    work_at_all_sizes();
    ok("works");
}

static void *exercise_in_thread(void *index) {
    exercise((uintptr_t)index, 2000, 14);
    return NULL;
}

CASE(sandbox_without_getrandom) {
    warm_up();
    refuse_files();
    answer(SYS_getrandom, REFUSE(ENOSYS));
    enter_sandbox(SECCOMP_RET_ALLOW);
    step("allocating in new threads, in a sandbox that refuses getrandom and open");
    run_threads(4, exercise_in_thread);
    ok("works");
}

static void on_forbidden_call(int number, siginfo_t *info, void *context) {
    (void)number;
    (void)context;
    fail("it would be killed for calling %s", call_name(info->si_syscall));
}

/* sshd kills its process for any call that it does not list. */
CASE(sandbox_of_sshd) {
    static const unsigned allowed[] = {
        SYS_brk,   SYS_mmap,          SYS_mprotect,       SYS_mremap,     SYS_munmap,
        SYS_futex, SYS_getpid,        SYS_gettid,         SYS_getrandom,  SYS_read,
        SYS_write, SYS_writev,        SYS_close,          SYS_ppoll,      SYS_nanosleep,
        SYS_exit,  SYS_clock_gettime, SYS_rt_sigprocmask, SYS_exit_group, SYS_clock_nanosleep,
#ifdef SYS_poll
        SYS_poll,
#endif
    };
    warm_up();
    struct sigaction action = {.sa_sigaction = on_forbidden_call, .sa_flags = SA_SIGINFO};
    sigaction(SIGSYS, &action, NULL);
    refuse_as_sshd_does();
    answer_if(SYS_mremap, 3, BPF_JSET, ~(uint32_t)MREMAP_MAYMOVE, SECCOMP_RET_TRAP);
    for (size_t i = 0; i < COUNT(allowed); i++)
        answer(allowed[i], SECCOMP_RET_ALLOW);
    enter_sandbox(SECCOMP_RET_TRAP);
    work_at_all_sizes();
    /* Like sshd's child, this leaves without running exit handlers. */
    static const char verdict[] = "ok: works\n";
    _exit(write(STDOUT_FILENO, verdict, strlen(verdict)) < 0);
}

/* A protection that was there before a feature was lost must stay, or its loss must be reported. */

enum { TRIALS = 100 };

static size_t unreadable_after_free(size_t size) {
    size_t count = 0;
    for (size_t i = 0; i < TRIALS; i++) {
        char *block = allocate(size);
        const char *middle = hide(memset(block + size / 2, 1, 1));
        free(block);
        count += !is_readable(middle);
    }
    return count;
}

NORETURN static void require_guards_after(void (*lose_feature)(void)) {
    static const size_t sizes[] = {320 * KIB, 5 * MIB};
    size_t before[COUNT(sizes)];
    mallopt(M_MMAP_THRESHOLD, 256 * KIB); /* or glibc would stop unmapping these by itself */
    for (size_t i = 0; i < COUNT(sizes); i++)
        before[i] = unreadable_after_free(sizes[i]);
    int messages = memfd_create("messages", MFD_CLOEXEC);
    int real_stderr = dup(STDERR_FILENO);
    if (messages < 0 || real_stderr < 0)
        skip("cannot capture the allocator's messages: %s", strerror(errno));
    lose_feature();
    dup2(messages, STDERR_FILENO);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t after = unreadable_after_free(sizes[i]);
        if (after >= before[i] / 2)
            continue;
        char note[200] = "";
        REQUIRE(pread(messages, note, sizeof note - 1, 0) > 0,
                "%zu of %d freed blocks of %zu KiB were unreadable before, and %zu after, with no "
                "message",
                before[i], TRIALS, sizes[i] / KIB, after);
        ok("freed blocks became readable, and it said \"%.*s\"", (int)strcspn(note, "\n"), note);
    }
    dup2(real_stderr, STDERR_FILENO);
    work_at_all_sizes();
    ok("freed large blocks are %s",
       before[0] + before[1] >= TRIALS / 2 ? "still unreadable" : "readable, as they were before");
}

static void enter_refusing_sandbox(void) {
    refuse_as_sshd_does();
    enter_sandbox(SECCOMP_RET_ALLOW);
    step("allocating and freeing in a sandbox");
}

CASE(sandbox_keeps_guards) {
    require_guards_after(enter_refusing_sandbox);
}

/* MCL_ONFAULT keeps a large reservation from filling the machine's memory. */
static void lock_all_memory(void) {
    void *beyond_limit = MAP_FAILED;
    if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0)
        beyond_limit = mmap(NULL, 4 * GIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (beyond_limit == MAP_FAILED)
        skip("needs the right to lock memory without limit (ulimit -l)");
    munmap(beyond_limit, 4 * GIB);
    step("allocating and freeing after mlockall");
}

CASE(mlockall_keeps_guards) {
    require_guards_after(lock_all_memory);
}

/* Programs lock the pages of a secret, and often free it without unlocking them. The kernel then
 * refuses to discard those pages, so an allocator must not assume that they read as zero. */
CASE(locked_blocks) {
    enum { ROUNDS = 300 };
    static const size_t sizes[] = {100, 5000, 40 * KIB, 300 * KIB};
    size_t locked = 0;
    step("freeing blocks that have a locked page, and calling calloc for their sizes");
    for (size_t i = 0; i < ROUNDS * COUNT(sizes); i++) {
        size_t size = sizes[i % COUNT(sizes)];
        char *block = hide(calloc(1, size));
        REQUIRE(block, "calloc of %zu bytes returned NULL", size);
        verify_zero(block, size);
        fill(block, size, i);
        locked += mlock(block + size / 2, 1) == 0;
        free(block);
    }
    if (locked == 0)
        skip("mlock is not permitted here");
    ok("every block from calloc was zero");
}
