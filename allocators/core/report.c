/* Misuse reports, notes and fatal errors. */
#include "core.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <sysexits.h>
#include <unistd.h>

static void write_process(void) {
    ab_line line = {0};
    ab_line_add(&line, "program ");
    ab_line_add(&line, ab_program());
    ab_line_add(&line, ", process ");
    ab_line_add_number(&line, (uint64_t)getpid(), 10);
    ab_line_add(&line, ", thread ");
    ab_line_add_number(&line, (uint64_t)syscall(SYS_gettid), 10);
    ab_line_write(&line, STDERR_FILENO);
}

static void write_block(const ab_misuse *misuse) {
    ab_line line = {0};
    ab_line_add(&line, misuse->freed ? "freed block 0x" : "block 0x");
    ab_line_add_number(&line, (uintptr_t)misuse->block, 16);
    ab_line_add(&line, misuse->size_is_limit ? " of at most " : " of ");
    ab_line_add_number(&line, misuse->size, 10);
    ab_line_add(&line, " bytes");
    const char *place = misuse->damage != NULL ? misuse->damage : misuse->address;
    ptrdiff_t offset = place - (const char *)misuse->block;
    if (misuse->damage != NULL || offset != 0) {
        ab_line_add(&line, misuse->damage != NULL ? ", damaged from offset " : ", at offset ");
        ab_line_add(&line, offset < 0 ? "-" : "");
        ab_line_add_number(&line, (uint64_t)labs(offset), 10);
    }
    ab_line_write(&line, STDERR_FILENO);
}

static void write_report(ab_misuse misuse, void (*capture)(ab_stack *)) {
    ab_line line;
    ab_line_start(&line);
    ab_line_add(&line, misuse.kind);
    ab_line_add(&line, " at 0x");
    ab_line_add_number(&line, (uintptr_t)misuse.address, 16);
    ab_line_write(&line, STDERR_FILENO);
    if (ab_stacks_are_enabled()) {
        write_process();
        if (misuse.block == NULL) {
            ab_plugin_describe(&misuse);
        }
        if (misuse.block != NULL) {
            write_block(&misuse);
        }
        ab_stack stack;
        capture(&stack);
        ab_stack_print(misuse.by_culprit ? "committed by" : "only noticed by", &stack);
    }
    ab_plugin_explain(misuse.address);
}

AB_SLOW void ab_write_report(ab_misuse misuse) {
    write_report(misuse, ab_stack_capture);
}

AB_SLOW void ab_report(const char *kind, const void *address) {
    ab_write_report((ab_misuse){.kind = kind, .address = address});
    abort();
}

AB_SLOW void ab_report_call(const char *kind, const void *address) {
    ab_write_report((ab_misuse){.kind = kind, .address = address, .by_culprit = true});
    abort();
}

void ab_report_fault(const char *kind, const void *address) {
    write_report((ab_misuse){.kind = kind, .address = address, .by_culprit = true},
                 ab_stack_capture_fault);
    abort();
}

AB_SLOW void ab_report_bad_free(const void *address, bool already_freed) {
    if (ab_options.free_checks) {
        ab_report_call(already_freed ? AB_DOUBLE_FREE : AB_INVALID_FREE, address);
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
