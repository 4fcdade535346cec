/* Records the children that end badly, as their parents learn of it. A shell pipeline hides such
 * an ending from its own exit status, and a timed run has no tracer to see it.
 *
 * Each function passes its call straight on. A child that succeeds costs one comparison. */
#include "witness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *_Atomic next_waitpid, *_Atomic next_wait4, *_Atomic next_waitid;
static void *_Atomic next_system, *_Atomic next_pclose;

/* Signal handlers wait for children, and may not call dlsym. */
__attribute__((constructor)) static void prepare(void) {
    (void)NEXT(waitpid);
    (void)NEXT(wait4);
    (void)NEXT(waitid);
}

/* The child is 0 where its parent is not told which process it was. */
static int note_status(pid_t child, int status) {
    if (status != -1 && (WIFSIGNALED(status) || (WIFEXITED(status) && WEXITSTATUS(status) != 0)))
        RECORD("ended", DECIMAL(child), DECIMAL(status));
    return status;
}

static pid_t hand_over(pid_t child, int status, int *result) {
    if (child > 0) {
        note_status(child, status);
        if (result)
            *result = status;
    }
    return child;
}

pid_t waitpid(pid_t which, int *result, int options) {
    int status = 0;
    pid_t child = NEXT(waitpid)(which, &status, options);
    return hand_over(child, status, result);
}

pid_t wait4(pid_t which, int *result, int options, struct rusage *usage) {
    int status = 0;
    pid_t child = NEXT(wait4)(which, &status, options, usage);
    return hand_over(child, status, result);
}

pid_t wait(int *result) {
    return waitpid(-1, result, 0);
}

pid_t wait3(int *result, int options, struct rusage *usage) {
    return wait4(-1, result, options, usage);
}

int waitid(idtype_t type, id_t which, siginfo_t *info, int options) {
    int outcome = NEXT(waitid)(type, which, info, options);
    if (outcome != 0 || !info || info->si_pid == 0 || (options & WNOWAIT))
        return outcome;
    if (info->si_code == CLD_EXITED)
        note_status(info->si_pid, W_EXITCODE(info->si_status, 0));
    else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
        note_status(info->si_pid, W_EXITCODE(0, info->si_status));
    return outcome;
}

/* glibc's own waits inside these two do not come through the functions above. */
int system(const char *command) {
    int status = NEXT(system)(command);
    return command ? note_status(0, status) : status;
}

int pclose(FILE *stream) {
    return note_status(0, NEXT(pclose)(stream));
}

/* A process that is killed on purpose has not failed. Other signals than these go unrecorded,
 * because servers send them all the time to wake each other. */
int kill(pid_t target, int number) {
    const int ending[] = {SIGKILL, SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGABRT, SIGSEGV};
    for (size_t i = 0; i < sizeof ending / sizeof *ending; i++)
        if (number == ending[i] && target != getpid())
            RECORD("signalled", DECIMAL(target), DECIMAL(number));
    return (int)syscall(SYS_kill, target, number);
}

int killpg(pid_t group, int number) {
    return group < 0 ? kill(0, -1) : kill(-group, number); /* both refuse with EINVAL */
}
