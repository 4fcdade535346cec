/* What the launcher's files share. The report format is described in launch.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>
#include <time.h>

#define MILLISECOND INT64_C(1000000)

static inline int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

/* proc.c: reading /proc. */
struct task_status {
    pid_t process, parent;
    bool has_memory; /* false for a zombie, and for a main thread that has exited */
    int64_t private_kib, shared_kib, page_tables_kib;
};
bool read_status(pid_t task, struct task_status *status);
pid_t live_thread(pid_t process);
void for_each_child(pid_t parent, void (*visit)(pid_t));
void for_each_descendant(void (*visit)(pid_t process, pid_t parent));
bool share_memory(pid_t first, pid_t second);

/* memfd.c: memory files, which hold pages whether or not anything maps them. */
void memfd_discover(pid_t task);
bool memfd_any(void);
bool memfd_mark_used(dev_t device, ino_t inode);
void memfd_forget_unused(void);
int64_t memfd_kib(void);

/* footprint.c: the peak of PSS + page tables + memory files over a set of processes. */
void footprint_add(pid_t process);
void footprint_remove(pid_t process);
void footprint_measure(void);
void footprint_before_release(pid_t task);
int64_t footprint_tick(bool find_processes);
void footprint_report(FILE *report, int64_t start_ns);

/* tracer.c: stops the workload just before each call that can shrink its footprint. */
bool tracer_attach(pid_t child);
bool tracer_install_filter(void);
bool tracer_install_counter(void); /* in place of that filter: counts calls that manage memory */
void tracer_report_counts(FILE *report);
void tracer_handle_stop(pid_t task, int status, FILE *report);
