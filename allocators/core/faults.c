/* Lets a plugin name the misuse behind a memory fault. */
#include "core.h"

#include <signal.h>

static struct sigaction previous_segv, previous_bus;

static void on_fault(int number, siginfo_t *info, void *context) {
    bool from_kernel = info->si_code > 0;
    const char *kind = from_kernel ? ab_plugin_classify_fault(info->si_addr) : NULL;
    if (kind != NULL) {
        ab_report_fault(kind, info->si_addr);
    }
    const struct sigaction *previous = number == SIGSEGV ? &previous_segv : &previous_bus;
    if (previous->sa_handler == SIG_DFL || previous->sa_handler == SIG_IGN) {
        /* A real fault happens again on return. A signal that was sent must be sent again. */
        sigaction(number, previous, NULL);
        if (!from_kernel) {
            raise(number);
        }
    } else if (previous->sa_flags & SA_SIGINFO) {
        previous->sa_sigaction(number, info, context);
    } else {
        previous->sa_handler(number);
    }
}

void ab_catch_faults(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &previous_segv);
    sigaction(SIGBUS, &action, &previous_bus);
}
