/* Starts one workload, accounts for its whole process tree and leaves nothing of it running.
 *
 *   launch -r REPORT -l LIFELINE_FD [-t SECONDS] [-m traced|polled | -s | -w | -T SOCKET_FD]
 *          [-e NAME=VALUE]... [-L RESOURCE=LIMIT]... [-c CPU]... [-u UID:GID] -- COMMAND...
 *
 * It exists because a child's max_rss starts at its parent's size, and because the variables given
 * with -e must reach the workload alone. When the lifeline pipe closes, as it does if the harness
 * dies, the tree is killed. SIGTERM, SIGINT and SIGQUIT are passed on to the workload.
 * -m follows memory, and -s counts the system calls that manage it. -T runs the workload in turns,
 * and the timeout and the reported times then leave out the pauses. -w screens it for that.
 * The report has one "key value" pair a line and is complete when it ends with "done 1". */
#include "launch.h"

#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long helpers may outlive the workload, to finish queued work, before they are killed. */
#define GRACE_NS (500 * MILLISECOND)
#define DAY_NS (86400000 * MILLISECOND)
#define OPTIONS "+r:l:t:m:e:L:c:u:swT:"

static enum { NONE, POLLED, TRACED } method;
static bool counting, screening;
static int turns = -1; /* the socket on which turns are given */
static FILE *report;
static pid_t workload;
static int workload_status;
static int64_t end_ns;    /* by the clock of its turns; 0 while the workload lives */
static int64_t paused_ns; /* between its turns */
static bool clearing;     /* whether we have begun to kill the tree */

/* Shared with the child, which fills it in just before exec. */
static struct start {
    int64_t time_ns;
    int error;
    atomic_bool begun; /* until then, time_ns is only that of the fork */
} *start;

_Noreturn void fail(const char *what) {
    fprintf(stderr, "launcher: %s: %s\n", what, strerror(errno));
    _exit(125);
}

static bool set_limit(int resource, rlim_t value) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    return setrlimit(resource, &limit) == 0;
}

/* The kernel ignores a limit of 0 when cores are piped to a program, but obeys exactly 1. */
static void forbid_core_files(void) {
    char first = 0;
    int fd = open("/proc/sys/kernel/core_pattern", O_RDONLY | O_CLOEXEC);
    bool piped = fd >= 0 && read(fd, &first, 1) == 1 && first == '|';
    if (fd >= 0)
        close(fd);
    set_limit(RLIMIT_CORE, piped ? 1 : 0);
}

static bool become_user(const char *ids) {
    char *rest;
    uid_t user = (uid_t)strtoul(ids, &rest, 10);
    gid_t group = (gid_t)strtoul(rest + 1, NULL, 10);
    return setgroups(0, NULL) == 0 && setgid(group) == 0 && setuid(user) == 0 &&
           prctl(PR_SET_PDEATHSIG, SIGKILL) == 0; /* a change of user clears it */
}

static bool apply_workload_options(int argc, char **argv) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    optind = 1;
    for (int option; (option = getopt(argc, argv, OPTIONS)) != -1;) {
        if (option == 'e' && putenv(optarg) != 0)
            return false;
        if (option == 'u' && !become_user(optarg))
            return false;
        if (option == 'c') {
            long cpu = strtol(optarg, NULL, 10);
            CPU_SET(cpu, &cpus);
        }
        if (option == 'L') {
            char *rest;
            int resource = (int)strtol(optarg, &rest, 10);
            if (!set_limit(resource, (rlim_t)strtoll(rest + 1, NULL, 10)))
                return false;
        }
    }
    return CPU_COUNT(&cpus) == 0 || sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

static _Noreturn void become_workload(int argc, char **argv) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    forbid_core_files();
    if (turns >= 0)
        turns_place_child();
    if (apply_workload_options(argc, argv) && (method != TRACED || tracer_install_filter()) &&
        (!counting || tracer_install_counter()) && (!screening || screen_install_filter())) {
        start->time_ns = now_ns();
        start->begun = true;
        execvp(argv[optind], argv + optind);
    }
    start->error = errno;
    _exit(127);
}

static void start_workload(int argc, char **argv) {
    int gate[2]; /* holds the child until the tracer is attached */
    start = mmap(NULL, sizeof *start, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || pipe2(gate, O_CLOEXEC) != 0)
        fail("set-up");
    start->time_ns = now_ns();
    workload = fork();
    if (workload < 0)
        fail("fork");
    char go = 1;
    if (workload == 0) {
        close(gate[1]);
        if (read(gate[0], &go, 1) != 1)
            _exit(127);
        become_workload(argc, argv);
    }
    if ((method == TRACED || counting || screening) && !tracer_attach(workload, screening))
        fail("ptrace");
    fprintf(report, "pid %d\n", workload);
    fflush(report);
    if (write(gate[1], &go, 1) != 1)
        fail("write");
    close(gate[0]);
    close(gate[1]);
}

/* Waits as waitpid does, and reports a process that died of a signal. What /proc knows of the
 * process is gone once it is reaped, so we look first. */
static pid_t reap(int *status) {
    for (;;) {
        siginfo_t event = {0};
        if (waitid(P_ALL, 0, &event, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
            return -1;
        pid_t task = event.si_pid;
        if (task == 0)
            return 0;
        struct task_status victim;
        bool killed = event.si_code == CLD_KILLED || event.si_code == CLD_DUMPED;
        if (killed && read_status(task, &victim) && victim.process == task) {
            bool by_itself = task != workload && !clearing;
            fprintf(report, "killed %d %d\n", victim.own_id, by_itself ? event.si_status : 0);
        }
        if (waitpid(task, status, WNOHANG | __WALL) == task)
            return task;
    }
}

/* Handles one waiting event. Returns its task, 0 if there is none, or -1 once the tree is gone. */
static pid_t handle_child_event(void) {
    int status;
    pid_t task = reap(&status);
    if (task <= 0)
        return task;
    if (WIFSTOPPED(status)) {
        tracer_handle_stop(task, status, report);
        return task;
    }
    if (task == workload && !end_ns) {
        end_ns = turns_clock_ns();
        paused_ns = now_ns() - end_ns;
        workload_status = status;
    }
    footprint_remove(task);
    return task;
}

static void kill_process(pid_t process) {
    kill(process, SIGKILL);
}

/* Only our own children are signalled: their ids cannot be reused before we reap them. As each
 * dies its children become ours, so the loop ends with the whole tree. */
static void kill_tree(void) {
    clearing = true;
    if (!end_ns)
        kill(-workload, SIGKILL);
    for (pid_t task; (task = handle_child_event()) >= 0;) {
        if (task == 0) {
            for_each_child(getpid(), kill_process);
            usleep(500);
        }
    }
}

/* Sleeps until a signal or `until_ns`. Returns false if the harness has gone. */
static bool wait_for_event(int signals, int lifeline, int64_t until_ns) {
    int64_t wait_ns = until_ns - now_ns(), second = 1000 * MILLISECOND;
    if (wait_ns < 0)
        wait_ns = 0;
    struct timespec timeout = {wait_ns / second, wait_ns % second};
    struct pollfd watched[] = {{signals, POLLIN, 0}, {lifeline, POLLIN, 0}, {turns, POLLIN, 0}};
    ppoll(watched, 3, &timeout, NULL);
    struct signalfd_siginfo received;
    if (watched[0].revents && read(signals, &received, sizeof received) > 0 &&
        received.ssi_signo != SIGCHLD && !end_ns)
        kill(workload, (int)received.ssi_signo);
    return !watched[1].revents && (!watched[2].revents || turns_take_order());
}

/* Returns the time at which to call it again. */
static int64_t tick(void) {
    int64_t before_ns = now_ns();
    if (method == POLLED)
        poller_scan(report);
    if (screening)
        screen_tick();
    else
        footprint_tick(method == TRACED);
    int64_t after_ns = now_ns(), rest_ns = 2 * (after_ns - before_ns);
    return after_ns + (rest_ns > MILLISECOND ? rest_ns : MILLISECOND);
}

static int64_t earlier(int64_t first_ns, int64_t second_ns) {
    return first_ns < second_ns ? first_ns : second_ns;
}

/* Returns why the supervision ended. */
static const char *supervise(int signals, int lifeline, int64_t timeout_at_ns) {
    int64_t tick_ns = method == NONE && !screening ? INT64_MAX : now_ns() + MILLISECOND;
    for (;;) {
        pid_t task = handle_child_event();
        if (task < 0)
            return "finished";
        int64_t left_ns = (end_ns ? end_ns + GRACE_NS : timeout_at_ns) - turns_clock_ns();
        if (left_ns <= 0)
            return end_ns ? "leftovers" : "timeout";
        /* The last turn goes on until the helpers have ended too. */
        int64_t time_ns = now_ns(), turn_due_ns = end_ns ? INT64_MAX : turns_due_ns();
        if (time_ns >= turn_due_ns) {
            if (start->begun) /* a pause before the start would be taken off the time */
                turns_end(start->time_ns);
            else
                sched_yield();
            continue;
        }
        bool tick_due = time_ns >= tick_ns;
        if (tick_due)
            tick_ns = tick();
        /* A busy tree must not keep us from looking at the lifeline. */
        int64_t wake_ns =
            earlier(earlier(tick_ns, turn_due_ns), time_ns + earlier(left_ns, DAY_NS));
        if ((task == 0 || tick_due) && !wait_for_event(signals, lifeline, task ? 0 : wake_ns))
            return "abandoned";
    }
}

static int64_t microseconds(struct timeval time) {
    return time.tv_sec * INT64_C(1000000) + time.tv_usec;
}

static void write_report(const char *ending) {
    /* This process has had one workload only, so its children's totals are that run's. */
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    fprintf(report, "ending %s\nerrno %d\nstatus %d\n", ending, start->error, workload_status);
    fprintf(report, "start_ns %" PRId64 "\nend_ns %" PRId64 "\n", start->time_ns, end_ns);
    fprintf(report, "paused_ns %" PRId64 "\n", paused_ns);
    fprintf(report, "user_us %" PRId64 "\nsystem_us %" PRId64 "\n", microseconds(usage.ru_utime),
            microseconds(usage.ru_stime));
    fprintf(report, "max_rss_kib %ld\n", usage.ru_maxrss);
    if (counting)
        tracer_report_counts(report);
    else if (screening)
        screen_report(report);
    else
        footprint_report(report, start->time_ns);
    fputs("done 1\n", report);
    if (fclose(report) != 0)
        fail("report");
}

int main(int argc, char **argv) {
    const char *report_path = NULL;
    int lifeline = -1;
    double timeout = 0;
    for (int option; (option = getopt(argc, argv, OPTIONS)) != -1;) {
        if (option == 'r')
            report_path = optarg;
        else if (option == 'l')
            lifeline = (int)strtol(optarg, NULL, 10);
        else if (option == 't')
            timeout = strtod(optarg, NULL);
        else if (option == 's')
            counting = true;
        else if (option == 'w')
            screening = true;
        else if (option == 'T')
            turns = (int)strtol(optarg, NULL, 10);
        else if (option == 'm')
            method = strcmp(optarg, "traced") == 0 ? TRACED : POLLED;
    }
    errno = EINVAL;
    if (!report_path || optind == argc || fcntl(lifeline, F_SETFD, FD_CLOEXEC) != 0)
        fail("usage");
    if (!(report = fopen(report_path, "we")))
        fail(report_path);

    sigset_t handled;
    sigemptyset(&handled);
    const int numbers[] = {SIGCHLD, SIGTERM, SIGINT, SIGQUIT};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        sigaddset(&handled, numbers[i]);
        signal(numbers[i], SIG_DFL); /* a background shell job inherits some as ignored */
    }
    sigprocmask(SIG_BLOCK, &handled, NULL);
    int signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        fail("signalfd");
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    if (turns >= 0 &&
        (fcntl(turns, F_SETFD, FD_CLOEXEC) != 0 || !turns_await_first(turns, lifeline)))
        fail("the first turn");
    start_workload(argc, argv);
    if (turns >= 0)
        turns_begin();
    set_limit(RLIMIT_NOFILE, RLIM_INFINITY); /* we hold each object of shared memory open */
    bool limited = timeout > 0 && timeout < 1e9;
    const char *ending =
        supervise(signals, lifeline, limited ? now_ns() + (int64_t)(timeout * 1e9) : INT64_MAX);
    kill_tree();
    write_report(ending);
    return 0;
}
