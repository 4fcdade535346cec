/* `sweeps sleep|heap SCENE` does something awkward while rampart sweeps, and prints what came of
 * it. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define DISGUISE 0x5a5a5a5a5a5a5a5aUL
enum { SLEEP_MS = 700, SIZE = 100, CELLS = 6000, CELL_SIZE = 3000, VICTIMS = 16, PAGE = 1 << 16 };

static const char *scene;
static atomic_bool done;

static bool in(const char *name) {
    return strcmp(scene, name) == 0;
}

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* ---- A thread that sleeps through many sweeps ---- */

static struct timespec after_the_sleep(clockid_t clock) {
    struct timespec end;
    clock_gettime(clock, &end);
    end.tv_nsec += SLEEP_MS * 1000000L;
    return (struct timespec){end.tv_sec + end.tv_nsec / 1000000000, end.tv_nsec % 1000000000};
}

static bool sleeps_to_its_end(void) {
    struct timespec length = {0, SLEEP_MS * 1000000L}, end = after_the_sleep(CLOCK_REALTIME);
    sem_t never;
    sem_init(&never, 0, 0);
    return in("nanosleep")  ? nanosleep(&length, NULL) == 0
           : in("absolute") ? clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &end, NULL) == 0
           : in("poll")     ? poll(NULL, 0, SLEEP_MS) == 0
           : in("ppoll")    ? ppoll(NULL, 0, &length, NULL) == 0
           : in("select") ? select(0, NULL, NULL, NULL, &(struct timeval){0, SLEEP_MS * 1000L}) == 0
           : in("semaphore") ? sem_timedwait(&never, &end) != 0 && errno == ETIMEDOUT
           : in("pause")     ? pause() != 0
                             : sleep(100) != 0;
}

static void *sleeper(void *unused) {
    long start = now_ms();
    bool whole = sleeps_to_its_end();
    puts(whole && now_ms() - start >= SLEEP_MS - 1 ? "slept" : "woken");
    done = true;
    return unused;
}

static void ignore(int number) {
    (void)number;
}

static void sweep_beside_a_sleeper(void) {
    signal(SIGUSR1, ignore);
    pthread_t thread;
    pthread_create(&thread, NULL, sleeper, NULL);
    long start = now_ms();
    for (usleep(SLEEP_MS * 1000 / 3); !done; usleep(1000)) {
        malloc_trim(0);
        if ((in("pause") || in("signalled")) && now_ms() - start > 2L * SLEEP_MS) {
            pthread_kill(thread, SIGUSR1);
        }
    }
    pthread_join(thread, NULL);
}

/* ---- Dangling pointers that keep moving through a heap that is read in rounds ---- */

static volatile uintptr_t *cells[CELLS], *homes[VICTIMS], disguised[VICTIMS];
static uintptr_t *locked_away;
static void *volatile last_kept;

APART static void wipe_stack(void) {
    char junk[32 * 1024];
    explicit_bzero(junk, sizeof junk);
}

APART static void leave_dangling(size_t victim) {
    void *block = malloc(SIZE);
    disguised[victim] = (uintptr_t)block ^ DISGUISE;
    homes[victim] = locked_away != NULL ? &locked_away[victim] : &cells[victim][victim];
    *homes[victim] = (uintptr_t)block;
    free(block);
}

APART static void move_pointers(void) {
    static unsigned seed;
    for (size_t victim = 0; victim < VICTIMS; victim++) {
        volatile uintptr_t *next = &cells[rand_r(&seed) % CELLS][victim];
        uintptr_t pointer = *homes[victim];
        *homes[victim] = 0;
        *next = pointer;
        homes[victim] = next;
    }
}

static void *keep_moving(void *unused) {
    while (!done) {
        move_pointers();
        usleep(50);
    }
    return unused;
}

/* The program takes over every descriptor, and must find that they stay its own. */
static void take_descriptors(void) {
    static int taken;
    for (int file = 3; file < 300; file++) {
        if (file == taken && fcntl(file, F_GETFD) < 0) {
            abort();
        }
        if (file >= 100 && fcntl(file, F_GETFD) > 0) {
            taken = dup2(STDERR_FILENO, file);
        }
    }
}

static void stay_in_child(void) {
    int status = 0;
    if (fork() != 0) {
        wait(&status);
        _exit(status != 0);
    }
}

static void disturb(int round) {
    if (in("moving") || in("forking")) {
        move_pointers();
    }
    if (in("forking") && round % 700 == 100) {
        stay_in_child();
    } else if (in("descriptors") && round % 100 == 0) {
        take_descriptors();
    } else if (in("protected")) { /* It is unreadable during the rounds, or during the stop. */
        mprotect(locked_away, PAGE, round % 2 != 0 ? PROT_NONE : PROT_READ);
    }
}

static bool is_victim(const void *block) {
    for (size_t victim = 0; victim < VICTIMS; victim++) {
        if (((uintptr_t)block ^ DISGUISE) == disguised[victim]) {
            return true;
        }
    }
    return false;
}

/* Each round frees its blocks unless `growing` is set. A heap that does not grow may have no need
 * of a free slot. */
static bool finds_a_victim(int rounds, bool growing) {
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < 50; i++) {
            void *block = malloc(SIZE);
            if (growing) {
                last_kept = block;
            }
            bool found = is_victim(block);
            if (!growing) {
                free(block);
            }
            if (found) {
                return true;
            }
        }
        if (!done) {
            disturb(round);
        }
        wipe_stack();
    }
    return false;
}

static const char *fate(int rounds) {
    return finds_a_victim(rounds, false) || finds_a_victim(2000, true) ? "reused" : "kept";
}

static void sweep_a_large_heap(void) {
    for (size_t i = 0; i < CELLS; i++) {
        cells[i] = calloc(1, i % 500 != 0 ? CELL_SIZE : i % 1000 != 0 ? 300000 : 3000000);
    }
    locked_away = in("protected") ? aligned_alloc(PAGE, 4L * PAGE) : NULL;
    for (size_t victim = 0; victim < VICTIMS; victim++) {
        leave_dangling(victim);
    }
    pthread_t thread = pthread_self();
    bool threaded = in("moving_thread");
    if (threaded) {
        pthread_create(&thread, NULL, keep_moving, NULL);
    }
    printf("%s ", fate(2000));
    done = true;
    if (threaded) {
        pthread_join(thread, NULL);
    } else if (locked_away != NULL) {
        mprotect(locked_away, PAGE, PROT_READ | PROT_WRITE);
    }
    for (size_t victim = 0; victim < VICTIMS; victim++) {
        *homes[victim] = 0;
    }
    puts(fate(20000));
}

int main(int count, char **arguments) {
    if (count != 3) {
        return 2;
    }
    scene = arguments[2];
    if (strcmp(arguments[1], "sleep") == 0) {
        sweep_beside_a_sleeper();
    } else {
        sweep_a_large_heap();
    }
}
