/* worker MODE AMOUNT: a busy program of one of several shapes.
 *
 * With a COUNTER file in the environment, every thread and process adds to the number in it for as
 * long as it runs, and each process appends its id to COUNTER.pids. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static atomic_long private_counter, *counter = &private_counter;
static double amount;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void spin(clockid_t clock, double length) {
    for (double end = seconds(clock) + length; seconds(clock) < end;) {
        for (int i = 0; i < 1000; i++) {
            void *volatile block = malloc(32);
            free(block);
        }
        (*counter)++;
    }
}

static void *work(void *unused) {
    spin(CLOCK_THREAD_CPUTIME_ID, amount);
    return unused;
}

static void sign_in(const char *path) {
    char name[4096];
    snprintf(name, sizeof name, "%s.pids", path);
    int file = open(name, O_WRONLY | O_CREAT | O_APPEND, 0600);
    dprintf(file, "%d\n", getpid());
    close(file);
}

/* Two threads, a child, and a grandchild that detaches as a daemon does. */
static void work_as_family(const char *path) {
    if (fork() == 0) {
        if (fork() == 0)
            setsid();
        sign_in(path);
        work(NULL);
        _exit(0);
    }
    sign_in(path);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    pthread_join(thread, NULL);
    wait(NULL);
}

static void work_in_short_lived_children(void) {
    for (double end = seconds(CLOCK_MONOTONIC) + amount; seconds(CLOCK_MONOTONIC) < end;) {
        if (fork() == 0) {
            setpgid(0, 0);
            spin(CLOCK_THREAD_CPUTIME_ID, 0.003);
            _exit(0);
        }
        wait(NULL);
    }
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    const char *path = getenv("COUNTER"), *factor = getenv("FACTOR");
    if (path)
        counter = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    amount = strtod(argv[2], NULL) * (factor ? strtod(factor, NULL) : 1);
    if (strcmp(argv[1], "family") == 0 && path)
        work_as_family(path);
    else if (strcmp(argv[1], "forks") == 0)
        work_in_short_lived_children();
    else if (strcmp(argv[1], "deadline") == 0)
        spin(CLOCK_MONOTONIC, amount);
    else
        work(NULL);
    puts("done");
    return 0;
}
