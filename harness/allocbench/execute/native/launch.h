/* What the launcher's files share. The report format is described in launch.c. */
#pragma once

#include <errno.h>
#include <limits.h>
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

_Noreturn void fail(const char *what);

/* proc.c: reading /proc. */
struct task_status {
    pid_t process, parent;
    pid_t own_id;    /* what getpid gives the process, which differs inside a PID namespace */
    bool has_memory; /* false for a zombie, and for a main thread that has exited */
    int64_t private_kib, shared_kib, page_tables_kib;
};
bool read_status(pid_t task, struct task_status *status);
struct task_stat {
    char state;
    pid_t parent, group;
    uint64_t started; /* in clock ticks since boot */
    int cpu;          /* where it last ran */
};
bool read_stat(pid_t process, pid_t thread, struct task_stat *stat);
struct runner {
    pid_t process, thread;
    int cpu;
};
/* Lists up to `most` threads that are ready to run, from among the first `among`. */
int list_runners(pid_t process, struct runner *runners, int most, int among);
bool is_stopped(struct runner runner);
struct system_call {
    long number;
    uint64_t arguments[6];
};
bool read_system_call(pid_t stopped_task, struct system_call *call);
pid_t own_id(pid_t process);
void read_program(pid_t process, char program[PATH_MAX]);
uint64_t exec_mark(pid_t process);
pid_t live_thread(pid_t process);
void for_each_child(pid_t parent, void (*visit)(pid_t));
void for_each_descendant(void (*visit)(pid_t process, pid_t parent));
bool share_memory(pid_t first, pid_t second);

/* shmem.c: shared memory objects, which hold pages whether or not anything maps them. */
size_t shmem_count(void);
bool shmem_any_hidden(void);
void shmem_discover(pid_t task); /* finds those that the task has open */
void shmem_begin_walk(void);
/* Takes the first line of a mapping in smaps, and returns whether shmem_kib covers its pages. */
bool shmem_counts_mapping(pid_t task, char *line);
void shmem_end_walk(void); /* drops the objects that are gone */
bool shmem_may_unmap_hidden(pid_t stopped_task);
void shmem_forget_pages(void); /* for when pages of a hidden object may have been freed */
int64_t shmem_kib(void);
int64_t shmem_unseen_kib(void); /* the most that hidden objects can hold beyond shmem_kib */

/* poller.c: finds the workload's processes and programs where there is no tracer. */
void poller_scan(FILE *report);

/* footprint.c: the peak of PSS + page tables + shared memory over a set of processes. */
void footprint_add(pid_t process);
void footprint_remove(pid_t process);
void footprint_measure(void);
void footprint_before_release(pid_t task);
void footprint_tick(bool traced);
void footprint_report(FILE *report, int64_t start_ns);

/* tracer.c: stops the workload just before each call that can shrink its footprint. */
bool tracer_attach(pid_t child, bool screen);
bool tracer_install_filter(void);
bool tracer_install_counter(void); /* in place of that filter: counts calls that manage memory */
struct traced_call {
    long number;
    int argument; /* unless this is negative, the call is traced only if it has a bit of the mask */
    uint32_t mask;
};
bool tracer_install_screen(const struct traced_call *calls, size_t count);
void tracer_report_counts(FILE *report);
void tracer_handle_stop(pid_t task, int status, FILE *report);

/* members.c: the tree's processes, as they were at the last discovery. */
bool members_discover(void); /* returns whether it found new ones */
bool members_running(void);
void members_signal(int number);
enum { MOST_THREADS = 64 };
int members_list_runners(struct runner runners[MOST_THREADS]); /* only looks at so many threads */

/* turns.c: runs the tree in turns. */
bool turns_await_first(int socket, int lifeline); /* returns false if the harness has gone */
void turns_place_child(void);
void turns_begin(void);       /* once the child exists */
int64_t turns_clock_ns(void); /* a clock that stands still between turns */
int64_t turns_due_ns(void);   /* when, by now_ns, the turn must end */
void turns_end(int64_t start_ns);
bool turns_take_order(void); /* returns false if the harness has gone */

/* screen.c: looks for reasons why a workload should not take turns. */
bool screen_install_filter(void);
bool screen_before_call(pid_t stopped_task, FILE *report); /* returns whether it is of interest */
void screen_after_call(pid_t stopped_task, FILE *report);
void screen_tick(void);
void screen_report(FILE *report);
