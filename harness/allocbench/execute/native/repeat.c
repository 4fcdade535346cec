/* Runs a command many times, each in a fresh process, and says how each ended. Starting a trial
 * from Python would take several times as long as the trial.
 *
 *   repeat -n COUNT -t SECONDS -m MIB [-x] [-s VARIABLE=FIRST]... -- NAME=VALUE... COMMAND...
 *
 * -s counts a variable up from trial to trial, and -x stops after the first trial that fails. Each
 * gets a zeroed page, its journal, on the descriptor that ALLOCBENCH_JOURNAL names, and one line:
 *
 *   ended|time|memory WAIT_STATUS JOURNAL STDOUT STDERR
 *
 * The last three are in hexadecimal after an "x", the output streams cut to their ends. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* The end of stderr must hold a whole report with its stacks, since the first line decides a trial.
 */
enum { STDOUT_BYTES = 2048, STDERR_BYTES = 32768 };
enum { JOURNAL_BYTES = 256, MOST_SEEDS = 4, POLL_NS = 10000000 };
#define LARGEST_OUTPUT ((rlim_t)1 << 30)

static struct {
    char *name;
    uint64_t next;
} seeds[MOST_SEEDS];
static int seed_count;
static double seconds_allowed;
static long pages_allowed;
static sigset_t child_signal;

static _Noreturn void fail(const char *what) {
    fprintf(stderr, "repeat: %s: %s\n", what, strerror(errno));
    exit(125);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* A cap on address space would stop allocators that merely reserve a lot, so we watch what is
 * resident. */
static long resident_pages(pid_t process) {
    char path[64], text[128] = {0}, *rest;
    snprintf(path, sizeof path, "/proc/%d/statm", process);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 && strtol(text, &rest, 10) > 0 ? strtol(rest, NULL, 10) : 0;
}

static const char *await(pid_t trial, int *status) {
    double deadline = now() + seconds_allowed;
    while (waitpid(trial, status, WNOHANG) == 0) {
        if (sigtimedwait(&child_signal, NULL, &(struct timespec){0, POLL_NS}) > 0)
            continue;
        bool late = now() > deadline;
        if (late || resident_pages(trial) > pages_allowed) {
            kill(-trial, SIGKILL);
            waitpid(trial, status, 0);
            return late ? "time" : "memory";
        }
    }
    return "ended";
}

static void print_tail(int file, off_t most) {
    static unsigned char bytes[STDERR_BYTES];
    off_t size = lseek(file, 0, SEEK_END);
    ssize_t count = pread(file, bytes, (size_t)most, size > most ? size - most : 0);
    fputs(" x", stdout);
    for (ssize_t i = 0; i < count; i++)
        printf("%02x", bytes[i]);
    close(file);
}

static void set_number(const char *name, uint64_t number) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    setenv(name, text, 1);
}

static pid_t spawn(char **command, int out, int err) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, err, STDERR_FILENO);
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    pid_t trial;
    errno = posix_spawnp(&trial, command[0], &actions, &attributes, command, environ);
    if (errno != 0)
        fail(command[0]);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return trial;
}

static bool run_trial(char **command) {
    int journal = memfd_create("journal", 0), status;
    int out = memfd_create("stdout", MFD_CLOEXEC), err = memfd_create("stderr", MFD_CLOEXEC);
    if (journal < 0 || out < 0 || err < 0 || ftruncate(journal, JOURNAL_BYTES) != 0)
        fail("memfd");
    set_number("ALLOCBENCH_JOURNAL", (uint64_t)journal);
    for (int i = 0; i < seed_count; i++)
        set_number(seeds[i].name, seeds[i].next++);
    const char *ending = await(spawn(command, out, err), &status);
    printf("%s %d", ending, status);
    print_tail(journal, JOURNAL_BYTES);
    print_tail(out, STDOUT_BYTES);
    print_tail(err, STDERR_BYTES);
    putchar('\n');
    return status == 0;
}

int main(int argc, char **argv) {
    long count = 0;
    bool stop_at_failure = false;
    for (int option; (option = getopt(argc, argv, "+n:t:m:s:x")) != -1;) {
        if (option == 'n') {
            count = strtol(optarg, NULL, 10);
        } else if (option == 't') {
            seconds_allowed = strtod(optarg, NULL);
        } else if (option == 'm') {
            pages_allowed = (strtol(optarg, NULL, 10) << 20) / getpagesize();
        } else if (option == 's' && seed_count < MOST_SEEDS && strchr(optarg, '=')) {
            seeds[seed_count].name = strsep(&optarg, "=");
            seeds[seed_count++].next = strtoull(optarg, NULL, 10);
        } else if (option == 'x') {
            stop_at_failure = true;
        }
    }
    /* Variables end at the first word whose first '=' or '/' is not an '='. */
    for (; optind < argc && argv[optind][strcspn(argv[optind], "=/")] == '='; optind++)
        putenv(argv[optind]);
    errno = EINVAL;
    if (optind == argc)
        fail("usage");

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGEST_OUTPUT, LARGEST_OUTPUT});
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    while (count-- > 0 && (run_trial(argv + optind) || !stop_at_failure)) {
    }
    return 0;
}
