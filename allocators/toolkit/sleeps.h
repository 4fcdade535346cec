/* Lets a thread that was stopped by a signal go back to sleep.
 *
 * Even with SA_RESTART, a handler ends sleep, poll, select and pause with EINTR, which a program
 * without handlers does not expect. These functions restart the calls that the kernel itself
 * restarts after SIGSTOP and SIGCONT. A signal's context lacks either the call's number or its
 * first argument, so those are read from /proc just before the signal is sent. A call that begins
 * in between, or in a process that may not read that file, still ends with EINTR. */
#ifndef AB_TOOLKIT_SLEEPS_H
#define AB_TOOLKIT_SLEEPS_H

#include "allocbench.h"

#include <ucontext.h>

#define AB_STOP_SIGNAL 33 /* world.c says why */

typedef struct {
    long number;
    uintptr_t first_argument;
    uintptr_t fingerprint; /* of the other arguments and of the place of the call, or 0 */
} ab_sleep;

#pragma GCC visibility push(hidden)

ab_sleep ab_sleep_of(pid_t thread);

/* Call this last in a handler that blocks every signal. It may sleep, and may leave by a jump to an
 * earlier call of itself on the same thread. */
void ab_sleep_again(ab_sleep sleep, ucontext_t *context);

#pragma GCC visibility pop

#endif
