/* Lets the workload run only in the turns that the harness gives it.
 *
 * The harness sends a `struct turn` with the length of the next turn. The launcher continues the
 * tree, stops it when the time is up, and replies with the total of its turns so far. A length of 0
 * stops the tree at once. A negative one lets it run until the next order, and gets no reply.
 * When the workload has ended, the launcher's exit closes the socket. */
#include "launch.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define LOOK_EVERY_NS 20000
/* A process that has changed its user may be beyond our signals. */
#define PATIENCE_NS (2000 * MILLISECOND)

/* Each CPU has noise of its own, so a turn begins on the CPUs where the last one ended, whichever
 * workload that was. The scheduler still chooses them, and may move a thread at any time. */
struct turn {
    int64_t time_ns;
    cpu_set_t cpus; /* empty if there is no preference */
};

static int orders = -1;
static struct turn order;
static int64_t due_ns = INT64_MAX;
static int64_t stopped_at_ns; /* 0 while the tree runs */
static int64_t stopped_ns;    /* the total of the pauses that are over */
static cpu_set_t all_cpus;
static struct runner runners[MOST_THREADS]; /* the threads that were running at the last stop */
static int runner_count;

static bool receive(void) {
    return recv(orders, &order, sizeof order, MSG_WAITALL) == sizeof order;
}

static void reply(int64_t total_ns) {
    struct turn done = {.time_ns = total_ns};
    for (int i = 0; i < runner_count; i++)
        CPU_SET(runners[i].cpu, &done.cpus);
    send(orders, &done, sizeof done, MSG_NOSIGNAL);
}

static void set_due(void) {
    due_ns = order.time_ns < 0 ? INT64_MAX : now_ns() + order.time_ns;
}

/* Confines a thread to the order's CPUs, if it may use any, and returns its own set in `usual`. */
static bool confine(pid_t thread, cpu_set_t *usual) {
    cpu_set_t wanted;
    if (sched_getaffinity(thread, sizeof *usual, usual) != 0)
        return false;
    CPU_AND(&wanted, usual, &order.cpus);
    return sched_setaffinity(thread, sizeof wanted, &wanted) == 0;
}

/* A thread is not woken on a CPU that we occupy. */
static void step_aside(void) {
    cpu_set_t others;
    CPU_XOR(&others, &all_cpus, &order.cpus);
    CPU_AND(&others, &others, &all_cpus);
    sched_setaffinity(0, sizeof others, CPU_COUNT(&others) ? &others : &all_cpus);
}

bool turns_await_first(int socket, int lifeline) {
    orders = socket;
    sched_getaffinity(0, sizeof all_cpus, &all_cpus);
    /* Stopping and continuing the workload must not wake us. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    members_discover();
    struct pollfd watched[] = {{orders, POLLIN, 0}, {lifeline, POLLIN, 0}};
    while (poll(watched, 2, -1) > 0 && !watched[1].revents && receive()) {
        if (order.time_ns != 0)
            return true;
        reply(0);
    }
    return false;
}

void turns_place_child(void) {
    cpu_set_t usual;
    if (confine(0, &usual))
        sched_setaffinity(0, sizeof usual, &usual);
}

void turns_begin(void) {
    set_due();
    prctl(PR_SET_TIMERSLACK, 1);
    step_aside();
    members_discover();
}

/* A thread obeys SIGSTOP only when it leaves the kernel, and a long munmap must count towards the
 * turn that it began in. Returns the time by which every member had stopped. */
static int64_t stop_members(void) {
    for (int64_t first_ns = now_ns();;) {
        members_signal(SIGSTOP);
        int64_t look_ns = now_ns();
        if (!members_running() || look_ns - first_ns > PATIENCE_NS)
            return look_ns;
        nanosleep(&(struct timespec){0, LOOK_EVERY_NS}, NULL);
    }
}

static void stop(void) {
    runner_count = members_list_runners(runners);
    stopped_at_ns = stop_members();
    while (members_discover()) {
        bool overran = members_running();
        int64_t time_ns = stop_members();
        if (overran)
            stopped_at_ns = time_ns;
    }
}

/* The kernel picks a thread's CPU while it sends SIGCONT, so a stray thread is confined for just
 * that call. It has all its CPUs back within microseconds, while it is still being woken. */
static void resume(void) {
    static cpu_set_t usual[MOST_THREADS];
    bool confined[MOST_THREADS] = {0}, fits = runner_count <= CPU_COUNT(&order.cpus);
    step_aside();
    for (int i = 0; i < runner_count; i++)
        confined[i] = fits && !CPU_ISSET(runners[i].cpu, &order.cpus) && is_stopped(runners[i]) &&
                      confine(runners[i].thread, &usual[i]);
    stopped_ns += now_ns() - stopped_at_ns;
    stopped_at_ns = 0;
    members_signal(SIGCONT);
    for (int i = 0; i < runner_count; i++)
        if (confined[i])
            sched_setaffinity(runners[i].thread, sizeof *usual, &usual[i]);
}

int64_t turns_due_ns(void) {
    return due_ns;
}

int64_t turns_clock_ns(void) {
    return (stopped_at_ns ? stopped_at_ns : now_ns()) - stopped_ns;
}

void turns_end(int64_t start_ns) {
    if (!stopped_at_ns)
        stop();
    due_ns = INT64_MAX;
    reply(turns_clock_ns() - start_ns);
}

bool turns_take_order(void) {
    if (!receive())
        return false;
    if (order.time_ns != 0 && stopped_at_ns)
        resume();
    set_due();
    return true;
}
