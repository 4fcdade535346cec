/* Gives the parent and the child of a fork separate heaps.
 *
 * The kernel does not copy shared memory, so the child copies it and points its aliases at the
 * copy. As in the paper, the parent waits meanwhile. Nothing in the child may touch the heap before
 * that, but two things would. One is other libraries' fork handlers, so the core registers ours
 * first. The other is glibc, which resets the locks of FILEs and the data of other threads. The
 * child of a threaded program therefore starts with no aliases at all, and makes its copy at the
 * first fault. */
#include "release.h"
#include "stats.h"
#include "toolkit/atomics.h"
#include "toolkit/procfs.h"
#include "toolkit/world.h"
#include "views.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

static pid_t parent;
static volatile bool separated;
static bool sharing;  /* There is shared memory, which the child must copy. */
static bool withheld; /* The child starts with no aliases. */
static struct sigaction program_action;
static sigset_t program_mask;
static stack_t program_stack;

/* The parent waits for a byte on this pipe. If the fork or the child fails, it sees the end of the
 * pipe instead. With no descriptors to spare, it watches a shared word for a limited time. */
static int copying[2];
static _Atomic int *progress;
enum { NOT_STARTED, COPYING, COPIED };
#define START_PATIENCE_NS 2000000000
#define COPY_PATIENCE_NS 60000000000

static void let_parent_go(void) {
    if (copying[1] >= 0) {
        syscall(SYS_write, copying[1], "", 1);
    }
    ab_close_file(copying[0]);
    ab_close_file(copying[1]);
    if (progress != NULL) {
        *progress = COPIED;
        munmap((void *)progress, ab_page_size);
    }
}

static void separate(void) {
    if (separated) {
        return;
    }
    separated = true;
    if (progress != NULL) {
        *progress = COPYING;
    }
    bool copied = heap_copy();
    if (copied) {
        let_parent_go();
    }
    bool done = (copied && views_rebuild()) || (shared_is_refused() && views_unshare());
    if (!copied) {
        let_parent_go();
    }
    if (!done) {
        ab_fail("no memory or mappings for the child's copy of the heap");
    }
}

static void wait_for_copy(void) {
    if (copying[0] >= 0) {
        ab_close_file(copying[1]);
        char nothing;
        while (syscall(SYS_read, copying[0], &nothing, 1) < 0 && errno == EINTR) {
        }
        ab_close_file(copying[0]);
    } else if (progress != NULL) {
        uint64_t start = ab_now_ns();
        while (*progress != COPIED &&
               ab_now_ns() - start <
                   (*progress == COPYING ? COPY_PATIENCE_NS : START_PATIENCE_NS)) {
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
        if (info->si_code <= 0) { /* A real fault happens again by itself. */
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
        if (meanwhile.sa_sigaction != on_fault) { /* Another thread has installed a handler. */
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
    release_batch(); /* The child must not inherit a dead alias of the parent's memory. */
    sharing = !heap_is_empty();
    if (!sharing) {
        errno = kept;
        return;
    }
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
    sigset_t all_but_faults; /* The program's signal handlers may write to the heap too. */
    sigfillset(&all_but_faults);
    sigdelset(&all_but_faults, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all_but_faults, &program_mask);
    withheld = !AB_SINGLE_THREADED;
    if (withheld) {
        withhold_aliases();
    }
    errno = kept;
}

void ab_plugin_fork_parent(void) {
    int kept = errno;
    if (sharing) {
        if (withheld) {
            views_set_inherited(true);
        }
        wait_for_copy();
        restore_signals();
    }
    errno = kept;
}

void ab_plugin_fork_child(void) {
    int kept = errno;
    stats_fork_child();
    if (sharing) {
        separate();
        restore_signals();
    } else {
        shared_leave_parent();
    }
    if (shared_needs_file()) {
        ab_world_note_foreign_threads();
    }
    errno = kept;
}
