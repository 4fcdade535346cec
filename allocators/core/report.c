/* Misuse reports, notes and fatal errors. */
#include "core.h"

#include <execinfo.h>
#include <stdlib.h>
#include <sysexits.h>
#include <unistd.h>

#define MAX_FRAMES 64

static bool stacks_wanted;
static atomic_bool can_unwind;

/* The first call of backtrace loads the unwinder and allocates, so it must not be the one made
 * from a corrupt heap. */
void ab_backtrace_init(void) {
    void *frame;
    if (ab_options.backtrace || stacks_wanted) {
        can_unwind = backtrace(&frame, 1) > 0;
    }
}

void ab_stacks_enable(void) {
    stacks_wanted = true;
}

AB_SLOW void ab_stack_capture(ab_stack *stack) {
    static AB_THREAD_LOCAL volatile bool unwinding;
    AB_KEEP_ERRNO;
    stack->depth = 0;
    if (can_unwind && !unwinding) {
        unwinding = true;
        stack->depth = backtrace(stack->frames, sizeof stack->frames / sizeof *stack->frames);
        unwinding = false;
    }
}

void ab_stack_print(const char *title, const ab_stack *stack) {
    if (stack->depth > 0) {
        ab_line line = {0};
        ab_line_add(&line, title);
        ab_line_add(&line, ":");
        ab_line_write(&line, STDERR_FILENO);
        backtrace_symbols_fd(stack->frames, stack->depth, STDERR_FILENO);
    }
}

AB_SLOW void ab_report(const char *kind, const void *address) {
    ab_line line;
    ab_line_start(&line);
    ab_line_add(&line, kind);
    ab_line_add(&line, " at 0x");
    ab_line_add_number(&line, (uintptr_t)address, 16);
    ab_line_write(&line, STDERR_FILENO);
    if (can_unwind) {
        void *frames[MAX_FRAMES];
        backtrace_symbols_fd(frames, backtrace(frames, MAX_FRAMES), STDERR_FILENO);
    }
    ab_plugin_explain(address);
    abort();
}

AB_SLOW void ab_report_bad_free(const void *address, bool already_freed) {
    if (ab_options.free_checks) {
        ab_report(already_freed ? AB_DOUBLE_FREE : AB_INVALID_FREE, address);
    }
}

static void say(const char *label, const char *text) {
    ab_line line;
    ab_line_start(&line);
    ab_line_add(&line, label);
    ab_line_add(&line, text);
    ab_line_write(&line, STDERR_FILENO);
}

AB_SLOW void ab_note(const char *text) {
    say("note: ", text);
}

AB_SLOW void ab_fail(const char *text) {
    say("error: ", text);
    _exit(EX_OSERR);
}
