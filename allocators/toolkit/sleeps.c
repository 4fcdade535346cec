#include "sleeps.h"

#include "procfs.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

/* The words of a call, in the order in which /proc gives them after its number. */
enum { FIRST, SECOND, THIRD, STACK = 6, INSTRUCTION, WORDS };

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
#endif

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
    uint64_t pending = 0, blocked = context->uc_sigmask.__val[0];
    return syscall(SYS_rt_sigpending, &pending, sizeof pending) != 0 || (pending & ~blocked) != 0;
}

static bool is_on_signal_stack(const ucontext_t *context) {
    return (uintptr_t)context - (uintptr_t)context->uc_stack.ss_sp < context->uc_stack.ss_size;
}

static void set_mask(const void *mask) {
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, mask, NULL, sizeof(uint64_t));
}

/* The kernel remembers the deadline of an interrupted call only until a handler returns, so the
 * rest of the sleep must happen here. For the same reason, the handler of a later stop jumps back
 * to this place. It finds the place in the arguments, which the kernel ignores. */
static void sleep_in_handler(ucontext_t *context) {
    int kept_errno = errno;
    jmp_buf again;
    _setjmp(again);
    set_mask(&context->uc_sigmask);
    long result = syscall(SYS_restart_syscall, 0, again, sleep_in_handler);
    RESULT(context) = result < 0 ? -errno : result;
    errno = kept_errno;
}

void ab_sleep_again(ab_sleep sleep, ucontext_t *context) {
    bool was_in_handler = word_of(context, THIRD) == (uintptr_t)sleep_in_handler;
    if ((long)RESULT(context) != -EINTR || !(was_in_handler || is_the_call(sleep, context)) ||
        has_signal_waiting(context)) {
        return;
    }
    if (was_in_handler) {
        _longjmp(*(jmp_buf *)word_of(context, SECOND), 1);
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
