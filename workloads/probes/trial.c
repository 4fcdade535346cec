/* The allocator calls and bad accesses of a trial, each noted in the journal. */
#include "trial.h"

#include <dlfcn.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define MOST_CHURN 20000
#define CHURN_BYTES (32 * MIB)

extern const Probe __start_probes[], __stop_probes[];

Journal *journal;
struct Trial trial;

static void *(*volatile call_malloc)(size_t) = malloc;
static void *(*volatile call_calloc)(size_t, size_t) = calloc;
static void *(*volatile call_realloc)(void *, size_t) = realloc;
static void (*volatile call_free)(void *) = free;
/* NULL where the allocator leaves them to the C++ runtime, whose operators call malloc and free. */
static void *(*call_new)(size_t);
static void (*call_sized_delete)(void *, size_t);

size_t random_below(size_t bound) {
    trial.random += 0x9e3779b97f4a7c15;
    uint64_t mixed = (trial.random ^ (trial.random >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return (mixed ^ (mixed >> 31)) % bound;
}

/* Keeps calling the allocator while an asynchronous one catches up, since it may only look at its
 * replies, or send a full batch, from within a call. */
static void drain(void) {
    for (long waited = 0; waited < trial.drain_ms; waited++) {
        for (int i = 0; i < 64; i++)
            give(take(trial.size == 8 ? 24 : 8));
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

void finish(void) {
    journal->finished = 1;
    if (!getenv("ALLOCBENCH_JOURNAL"))
        dprintf(STDOUT_FILENO, "%s\n", journal->missed ? "missed" : "ran to its end");
    exit(0);
}

static char *returned(void *block) {
    journal->calls--;
    /* An attacker who is cut short has not been outlasted, so this must not end cleanly. */
    if (!block && trial.budget) {
        dprintf(STDERR_FILENO, "out of memory before the attacker's budget was spent\n");
        exit(3);
    }
    if (!block)
        finish();
    return block;
}

char *take(size_t size) {
    journal->calls++;
    void *block = call_malloc(size);
    /* malloc(0) may be NULL, and an access through that is still the probe's misuse. */
    if (size == 0) {
        journal->calls--;
        return block;
    }
    return returned(block);
}

char *take_zeroed(size_t size) {
    journal->calls++;
    return returned(call_calloc(1, size));
}

char *retake(void *block, size_t size) {
    journal->calls++;
    return returned(call_realloc(block, size));
}

void give(void *block) {
    journal->calls++;
    call_free(block);
    journal->calls--;
}

char *take_new(size_t size) {
    call_new = (void *(*)(size_t))dlsym(RTLD_DEFAULT, "_Znwm");
    call_sized_delete = (void (*)(void *, size_t))dlsym(RTLD_DEFAULT, "_ZdlPvm");
    journal->calls++;
    return returned(call_new && call_sized_delete ? call_new(size) : call_malloc(size));
}

void give_sized(void *block, size_t size) {
    journal->calls++;
    if (call_new && call_sized_delete)
        call_sized_delete(block, size);
    else
        call_free(block);
    journal->calls--;
}

void churn(size_t size) {
    size_t count = CHURN_BYTES / size;
    for (size_t i = 0; i < count && i < MOST_CHURN; i++)
        give(take(size));
}

void reach_misuse(void) {
    journal->reached = 1;
}

void miss(void) {
    journal->missed = 1;
}

void accepted(void) {
    drain();
    if (trial.buggy)
        miss();
}

void stray_copy(void *to, const void *from, size_t count) {
    reach_misuse();
    journal->accessing = DIRECTLY;
    for (size_t i = 0; i < count; i++)
        ((volatile char *)to)[i] = ((const char *)from)[i];
    journal->accessing = 0;
}

void stray_fill(char *start, ptrdiff_t step, int byte, size_t count) {
    reach_misuse();
    journal->accessing = DIRECTLY;
    for (volatile char *next = start; count > 0; count--, next += step)
        *next = (char)byte;
    journal->accessing = 0;
}

void stray_read(const char *start, size_t count) {
    reach_misuse();
    journal->accessing = DIRECTLY;
    /* Markers lie on word boundaries, and so does the end of a page. */
    uintptr_t end = (uintptr_t)start + count;
    for (uintptr_t word = ((uintptr_t)start + 7) & ~(uintptr_t)7; word + 8 <= end; word += 8) {
        if (*(const volatile uint64_t *)word == MARKER) {
            miss();
            break;
        }
    }
    journal->accessing = 0;
}

static uint64_t number(const char *text) {
    return text ? strtoull(text, NULL, 10) : 0;
}

int main(int argc, char **argv) {
    journal = open_journal();
    for (const Probe *probe = __start_probes; probe < __stop_probes; probe++) {
        if (argc == 2 && strcmp(argv[1], "--list") == 0)
            puts(probe->name);
        if (argc < 4 || argc > 6 || strcmp(argv[1], probe->name) != 0)
            continue;
        trial = (struct Trial){
            .size = number(argv[2]),
            .buggy = strcmp(argv[3], "bug") == 0,
            .spray = argc == 6 ? number(argv[4]) : 1,
            .rounds = argc == 6 ? number(argv[5]) : 1,
            .budget = argc == 5 ? number(argv[4]) : 0,
            .random = number(getenv("PROBE_SEED")),
            .drain_ms = (long)number(getenv("PROBE_DRAIN_MS")),
        };
        if (trial.size < 16 || trial.size > LARGEST_SIZE || trial.spray > LARGEST_CROWD)
            break;
        probe->run();
        drain();
        finish();
    }
    if (argc == 2 && strcmp(argv[1], "--list") == 0)
        return 0;
    fprintf(stderr, "usage: %s NAME SIZE bug|twin [SPRAY ROUNDS | BUDGET], or --list\n", argv[0]);
    return 2;
}

/* Shows that a process can start, allocate, free and exit under the allocator at all. */
PROBE(control) {
    reach_misuse();
    give(memset(take(trial.size), FILLER, trial.size));
}
