#include "sleeps.h"

#include "procfs.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

/* The words of a call, in the order in which /proc gives them after its number. */
enum { FIRST, SECOND, THIRD, FOURTH, FIFTH, SIXTH, STACK, INSTRUCTION, WORDS };

/* unmask_and_restart makes two system calls. Meanwhile, the registers of the fifth and sixth
 * arguments hold its `again` and the address of its end, so that a handler can recognise it. */
#define LONGEST_RESTART 32 /* bytes of code */

#ifdef __x86_64__
#define RESULT(context) ((context)->uc_mcontext.gregs[REG_RAX])

static uintptr_t word_of(const ucontext_t *context, int word) {
    static const int names[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10,
                                REG_R8,  REG_R9,  REG_RSP, REG_RIP};
    return (uintptr_t)context->uc_mcontext.gregs[names[word]];
}

static void repeat_on_return(ab_sleep sleep, ucontext_t *context) {
    RESULT(context) = sleep.number;
    context->uc_mcontext.gregs[REG_RIP] -= 2;
}

static long unmask_and_restart(const sigset_t *mask, void *again) {
    register long size __asm__("r10") = sizeof(uint64_t);
    register void *fifth __asm__("r8") = again;
    long result = SYS_rt_sigprocmask;
    __asm__ volatile(
        "lea 1f(%%rip), %%r9; syscall; mov %[restart], %%eax; syscall; 1: xor %%r9, %%r9"
        : "+a"(result)
        : "D"(SIG_SETMASK), "S"(mask), "d"(0), "r"(size),
          "r"(fifth), [restart] "i"(SYS_restart_syscall)
        : "rcx", "r9", "r11", "cc", "memory");
    return result;
}
#else
#define RESULT(context) ((context)->uc_mcontext.regs[0])

static uintptr_t word_of(const ucontext_t *context, int word) {
    const mcontext_t *saved = &context->uc_mcontext;
    return word == STACK ? saved->sp : word == INSTRUCTION ? saved->pc : saved->regs[word];
}

static void repeat_on_return(ab_sleep sleep, ucontext_t *context) {
    RESULT(context) = sleep.first_argument;
    context->uc_mcontext.pc -= 4;
}

static long unmask_and_restart(const sigset_t *mask, void *again) {
    register long result __asm__("x0") = SIG_SETMASK;
    register const void *second __asm__("x1") = mask, *fifth __asm__("x4") = again;
    register long third __asm__("x2") = 0, size __asm__("x3") = sizeof(uint64_t);
    __asm__ volatile(
        "adr x5, 1f; mov x8, %[unmask]; svc 0; mov x8, %[restart]; svc 0; 1: mov x5, 0"
        : "+r"(result)
        : "r"(second), "r"(third), "r"(size),
          "r"(fifth), [unmask] "i"(SYS_rt_sigprocmask), [restart] "i"(SYS_restart_syscall)
        : "x5", "x8", "memory");
    return result;
}
#endif

#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

static THREAD_LOCAL volatile uintptr_t waiting_place;

static uintptr_t mix(uintptr_t fingerprint, uintptr_t word) {
    return (fingerprint ^ word) * 0x9e3779b97f4a7c15 + 1;
}

/* The file holds "running", or -1 outside a call, or a number and then words like "0x7f00". */
ab_sleep ab_sleep_of(pid_t thread) {
    char text[256];
    ab_read_about_thread(thread, "syscall", text, sizeof text);
    ab_sleep sleep = {.number = (long)ab_parse_decimal(text)};
    const char *next = text;
    for (int word = FIRST; word < WORDS; word++) {
        next = strchr(next, 'x');
        if (next == NULL) {
            return (ab_sleep){0};
        }
        next++;
        if (word == FIRST) {
            sleep.first_argument = ab_parse_hex(&next);
        } else {
            sleep.fingerprint = mix(sleep.fingerprint, ab_parse_hex(&next));
        }
    }
    return sleep;
}

static bool is_the_call(ab_sleep sleep, const ucontext_t *context) {
    uintptr_t fingerprint = 0;
    for (int word = SECOND; word < WORDS; word++) {
        fingerprint = mix(fingerprint, word_of(context, word));
    }
    return fingerprint == sleep.fingerprint;
}

/* A signal of the program's own that arrived during the stop must still end the call. */
static bool has_signal_waiting(const ucontext_t *context) {
    uint64_t pending = 0, blocked = context->uc_sigmask.__val[0] | 1UL << (AB_STOP_SIGNAL - 1);
    return syscall(SYS_rt_sigpending, &pending, sizeof pending) != 0 || (pending & ~blocked) != 0;
}

static bool is_on_signal_stack(const ucontext_t *context) {
    return (uintptr_t)context - (uintptr_t)context->uc_stack.ss_sp < context->uc_stack.ss_size;
}

/* The kernel remembers the deadline of an interrupted call only until a handler returns, so the
 * rest of the sleep must happen here. For the same reason, the handler of a later stop jumps back
 * to this place. */
AB_SLOW static void sleep_in_handler(ucontext_t *context) {
    jmp_buf again;
    _setjmp(again);
    waiting_place = (uintptr_t)again;
    RESULT(context) =
        has_signal_waiting(context) ? -EINTR : unmask_and_restart(&context->uc_sigmask, again);
    waiting_place = 0;
}

static bool was_sleeping_in_handler(const ucontext_t *context) {
    uintptr_t ahead = word_of(context, SIXTH) - word_of(context, INSTRUCTION);
    return waiting_place != 0 && word_of(context, FIFTH) == waiting_place &&
           ahead < LONGEST_RESTART && (ahead != 0 || (long)RESULT(context) == -EINTR);
}

/* A call that was repeated after the previous stop may have begun again too late for /proc to show
 * it. Its number is still known, but AArch64 would also need a first argument that may have
 * changed.
 */
static bool identify(ab_sleep *sleep, const ucontext_t *context) {
#ifdef __x86_64__
    static THREAD_LOCAL ab_sleep previous;
    *sleep = previous = is_the_call(*sleep, context) ? *sleep : previous;
#endif
    return is_the_call(*sleep, context);
}

void ab_sleep_again(ab_sleep sleep, ucontext_t *context) {
    if (was_sleeping_in_handler(context)) {
        _longjmp(*(jmp_buf *)waiting_place, 1);
    }
    if ((long)RESULT(context) != -EINTR || !identify(&sleep, context) ||
        has_signal_waiting(context)) {
        return;
    }
    switch (sleep.number) {
    case SYS_clock_nanosleep:
        if (word_of(context, SECOND) & TIMER_ABSTIME) {
            repeat_on_return(sleep, context);
            break;
        }
        __attribute__((fallthrough));
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_nanosleep:
    case SYS_futex:
    case SYS_restart_syscall:
        /* A signal stack may have no room for the second handler. */
        if (!is_on_signal_stack(context)) {
            sleep_in_handler(context);
        }
        break;
#ifdef SYS_pause
    case SYS_pause:
    case SYS_select:
#endif
    case SYS_ppoll: /* The kernel has reduced the timeouts of these calls by the time slept. */
    case SYS_pselect6:
    case SYS_rt_sigsuspend:
    case SYS_msgrcv:
    case SYS_msgsnd:
        repeat_on_return(sleep, context);
        break;
    default:
        break;
    }
}
