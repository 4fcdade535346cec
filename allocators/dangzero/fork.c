/* Separate heaps after fork.
 *
 * The kernel does not copy shared memory, so the child does, and points its aliases at the copy.
 * As in the paper, the parent waits meanwhile. Nothing in the child may touch the heap before then,
 * and two things would: other fork handlers, and glibc, which resets the locks of FILEs and the
 * data of other threads. So our handlers are registered first, and the child of a threaded program
 * starts with no aliases at all, and makes its copy at the first fault. */
#include "stats.h"
#include "system.h"
#include "views.h"
#include "world.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

/* glibc 2.32 and later. */
extern char __libc_single_threaded __attribute__((weak));

static pid_t parent;
static volatile bool separated;
static bool withheld; /* whether the child gets no aliases */
static struct sigaction program_action;
static sigset_t program_mask;
static stack_t program_stack;

/* The parent waits for the end of this pipe, which also comes if the fork or the child fails. With
 * no descriptors to spare, it watches a shared word for a while instead. */
static int copying[2];
static _Atomic int *progress;
enum { NOT_STARTED, COPYING, COPIED };
#define START_PATIENCE_NS 2000000000
#define COPY_PATIENCE_NS 60000000000

static void separate(void) {
    if (separated) {
        return;
    }
    separated = true;
    close_file(copying[0]);
    if (progress != NULL) {
        *progress = COPYING;
    }
    bool copied = heap_copy();
    close_file(copying[1]);
    if (progress != NULL) {
        *progress = COPIED;
        munmap((void *)progress, ab_page_size);
    }
    if (!copied || !views_rebuild()) {
        ab_fail("no memory or mappings for the child's copy of the heap");
    }
}

static void wait_for_copy(void) {
    if (copying[0] >= 0) {
        close_file(copying[1]);
        char nothing;
        while (syscall(SYS_read, copying[0], &nothing, 1) < 0 && errno == EINTR) {
        }
        close_file(copying[0]);
    } else if (progress != NULL) {
        uint64_t start = now_ns();
        while (*progress != COPIED &&
               now_ns() - start < (*progress == COPYING ? COPY_PATIENCE_NS : START_PATIENCE_NS)) {
            syscall(SYS_nanosleep, &(struct timespec){0, 100000}, NULL);
        }
        munmap((void *)progress, ab_page_size);
    }
}

static void on_fault(int number, siginfo_t *info, void *context) {
    if (getpid() != parent && !separated) {
        int kept = errno;
        separate();
        errno = kept;
    } else if (program_action.sa_handler == SIG_DFL || program_action.sa_handler == SIG_IGN) {
        sigaction(number, &program_action, NULL);
        if (info->si_code <= 0) { /* a real fault happens again by itself */
            raise(number);
        }
    } else if (program_action.sa_flags & SA_SIGINFO) {
        program_action.sa_sigaction(number, info, context);
    } else {
        program_action.sa_handler(number);
    }
}

static void withhold_aliases(void) {
    sigaction(SIGSEGV, NULL, &program_action);
    struct sigaction action = program_action;
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, NULL);
    /* An alternate stack may lie in the heap, where the child could not take the fault. */
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &program_stack);
    views_set_inherited(false);
}

static void restore_signals(void) {
    if (withheld) {
        struct sigaction meanwhile;
        sigaction(SIGSEGV, &program_action, &meanwhile);
        if (meanwhile.sa_sigaction != on_fault) { /* another thread has installed one */
            sigaction(SIGSEGV, &meanwhile, NULL);
        }
        sigaltstack(&program_stack, NULL);
    }
    pthread_sigmask(SIG_SETMASK, &program_mask, NULL);
}

/* The child could not run at all on a stack that it shares with its parent, or does not have. */
static void refuse_shared_stack(void) {
    view *view = space_view(space_page((uintptr_t)__builtin_frame_address(0)));
    if (view != NULL && view->chunk != NULL) {
        ab_fail("cannot fork on a stack from malloc of two pages or less; make it larger");
    }
}

void ab_plugin_fork_prepare(void) {
    int kept = errno;
    refuse_shared_stack();
    parent = getpid();
    separated = false;
    progress = NULL;
    if (pipe2(copying, O_CLOEXEC) != 0) {
        copying[0] = copying[1] = -1;
        void *word =
            mmap(NULL, ab_page_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        progress = word != MAP_FAILED ? word : NULL;
    }
    sigset_t all_but_faults; /* the program's handlers may write to the heap too */
    sigfillset(&all_but_faults);
    sigdelset(&all_but_faults, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all_but_faults, &program_mask);
    withheld = &__libc_single_threaded == NULL || !__libc_single_threaded;
    if (withheld) {
        withhold_aliases();
    }
    errno = kept;
}

void ab_plugin_fork_parent(void) {
    int kept = errno;
    if (withheld) {
        views_set_inherited(true);
    }
    wait_for_copy();
    restore_signals();
    errno = kept;
}

void ab_plugin_fork_child(void) {
    int kept = errno;
    separate();
    stats_fork_child();
    if (shared_needs_file()) {
        world_note_foreign_threads();
    }
    restore_signals();
    errno = kept;
}

#ifndef AB_PREFIXED
typedef void fork_handler(void);
typedef int registrar(fork_handler *, fork_handler *, fork_handler *, void *);

/* What pthread_atfork calls. Starting the allocator here makes the core's handlers the first. */
AB_EXPORT int __register_atfork(fork_handler *prepare, fork_handler *in_parent,
                                fork_handler *in_child, void *library) {
    if (space.base == NULL) {
        free(malloc(1));
    }
    registrar *next = (registrar *)dlsym(RTLD_NEXT, "__register_atfork");
    return next != NULL ? next(prepare, in_parent, in_child, library) : ENOMEM;
}
#endif
