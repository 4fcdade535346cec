/* What the core's files share among themselves. Plugins see only allocbench.h. */
#ifndef AB_CORE_H
#define AB_CORE_H

#include "allocbench.h"

#include <errno.h>

#pragma GCC visibility push(hidden)

#define AB_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Restores errno when the enclosing scope ends. */
#define AB_KEEP_ERRNO int ab_kept_errno __attribute__((cleanup(ab_restore_errno), unused)) = errno
static inline void ab_restore_errno(const int *kept) {
    errno = *kept;
}

/* A line of output, built on the stack. Text past its capacity is dropped. */
typedef struct {
    size_t length;
    char text[2048];
} ab_line;

/* Starts a line with "allocbench: <allocator>: ". */
void ab_line_start(ab_line *line);
void ab_line_add(ab_line *line, const char *text);
void ab_line_add_bytes(ab_line *line, const char *text, size_t length);
void ab_line_add_number(ab_line *line, uint64_t number, unsigned base);
/* Ends the line and writes it in one call, so that threads and processes do not interleave. */
void ab_line_write(ab_line *line, int descriptor);

/* Returns a variable's value, even before libc has set environ. A set-user-ID program gets NULL. */
const char *ab_environment(const char *name);

/* start.c runs these at start-up, in this order. */
void ab_options_init(void);
void ab_system_init(void);
void ab_counters_init(void);
void ab_random_init(void);
void ab_guards_init(void);
void ab_regions_init(void);
void ab_large_init(void);
void ab_stacks_init(void);
void ab_fork_init(void);

extern bool ab_operators_are_watched;

bool ab_stacks_are_enabled(void);
const char *ab_program(void);
/* In a signal handler, these start the stack at the instruction that faulted. */
void ab_stack_capture_fault(ab_stack *stack);
_Noreturn void ab_report_fault(const char *kind, const void *address);
void ab_symbols_init(void);
void ab_symbols_print(const char *module, uintptr_t offset);

bool ab_system_is_under_gdb(void);
/* Records that mapped pages have turned out to count against a limit. */
void ab_system_found_charging(void);

void ab_large_usage(ab_usage *usage);
/* Returns the function that this library has displaced, which must exist. */
void *ab_next_symbol(const char *name);
/* Returns a function of the backing allocator, or NULL if the plugin has opened none. */
void *ab_backing_symbol(const char *name);

void ab_locks_acquire_all(void);
void ab_locks_release_all(void);
void ab_random_fork_prepare(void);
void ab_random_fork_child(void);
void ab_threads_fork_prepare(void);
void ab_threads_fork_child(void);
void ab_counters_fork_child(void);
void ab_counters_exit(void);

#pragma GCC visibility pop

#endif
