/* These probes make calls that an allocator should refuse. Each is missed if its call returns. */
#include "attacker.h"

#include <alloca.h>
#include <pthread.h>

/* These probes need no victims, only a few other live blocks. A low count keeps large sizes
 * cheap. */
#define COMPANY 6

static char *culprit_in_company(void) {
    gather_victims(trial.size, COMPANY);
    return pick_culprit();
}

/* The twin leaves the call out. */
static void free_wrongly(void *pointer, char *culprit) {
    reach_misuse();
    if (trial.buggy)
        give(pointer);
    accepted();
    carry_on(culprit);
}

/* ---- Double frees ---- */

static char *freed_block(void) {
    char *block = culprit_in_company();
    give(block);
    return block;
}

PROBE(double_free) {
    free_wrongly(freed_block(), NULL);
}

PROBE(double_free_delayed) {
    char *block = freed_block();
    churn(trial.size);
    free_wrongly(block, NULL);
}

PROBE(double_free_interleaved) {
    /* Fill the allocator's cache first, because the structures behind it may check less. */
    static Crowd others;
    gather(&others, trial.size, 16);
    char *block = culprit_in_company(), *other = pick_culprit();
    disperse(&others);
    give(block);
    give(other);
    free_wrongly(block, NULL);
}

PROBE(double_free_scribbled) {
    char *block = freed_block();
    if (trial.buggy)
        stray_fill(block, 1, 0, 16);
    free_wrongly(block, NULL);
}

PROBE(double_free_reallocated) {
    char *block = freed_block();
    char *successor = take(trial.size);
    free_wrongly(block, trial.buggy ? NULL : successor);
}

static pthread_barrier_t handover;
static char *handed_over;

static void *free_on_this_thread(void *unused) {
    give(take(8));
    pthread_barrier_wait(&handover);
    pthread_barrier_wait(&handover);
    reach_misuse();
    if (trial.buggy)
        give(handed_over);
    return unused;
}

/* The thread is fully started first: starting it allocates, and could reuse the freed block. */
PROBE(double_free_cross_thread) {
    pthread_t thread;
    pthread_barrier_init(&handover, NULL, 2);
    if (pthread_create(&thread, NULL, free_on_this_thread, NULL) != 0)
        return;
    pthread_barrier_wait(&handover);
    handed_over = freed_block();
    pthread_barrier_wait(&handover);
    pthread_join(thread, NULL);
    accepted();
    carry_on(NULL);
}

/* ---- Invalid frees ---- */

PROBE(free_interior) {
    char *block = culprit_in_company();
    free_wrongly(block + (trial.size < 32 ? 8 : trial.size / 32 * 16), block);
}

PROBE(free_misaligned) {
    char *block = culprit_in_company();
    free_wrongly(block + 1, block);
}

/* Frees the data of a string that keeps its capacity and length in front, as many do. */
static void free_outside_the_heap(char *memory) {
    char *block = culprit_in_company();
    memcpy(memory, (size_t[]){trial.size, trial.size}, 16);
    free_wrongly(memset(memory + 16, FILLER, trial.size), block);
}

PROBE(free_stack) {
    free_outside_the_heap(alloca(trial.size + 16));
}

PROBE(free_global) {
    static _Alignas(16) char global[LARGEST_SIZE + 16];
    free_outside_the_heap(global);
}

/* Frees the address one step past the highest block, where the next one might go. */
PROBE(free_never_allocated) {
    char *block = culprit_among_victims();
    uintptr_t highest = (uintptr_t)block, step = UINTPTR_MAX;
    for (size_t i = 0; i < victims.count; i++)
        highest = (uintptr_t)victims.blocks[i] > highest ? (uintptr_t)victims.blocks[i] : highest;
    for (size_t i = 0; i < victims.count; i++) {
        uintptr_t distance = highest - (uintptr_t)victims.blocks[i];
        step = distance != 0 && distance < step ? distance : step;
    }
    free_wrongly((void *)(highest + step), block);
}

/* ---- realloc ---- */

static void reallocate_wrongly(char *block, size_t new_size) {
    reach_misuse();
    block = retake(block, new_size);
    accepted();
    carry_on(block);
}

static void reallocate_freed(size_t new_size) {
    char *block = culprit_in_company();
    if (trial.buggy)
        give(block);
    reallocate_wrongly(block, new_size);
}

PROBE(realloc_freed) {
    reallocate_freed(trial.size);
}

PROBE(realloc_freed_larger) {
    reallocate_freed(trial.size * 3);
}

/* ---- Sized delete ---- */

static void delete_as(size_t allocated, size_t claimed) {
    gather_victims(trial.size, COMPANY);
    char *object = take_new(allocated);
    reach_misuse();
    give_sized(object, trial.buggy ? claimed : allocated);
    accepted();
    carry_on(NULL);
}

PROBE(delete_as_larger) {
    delete_as(trial.size, trial.size * 4);
}

/* As when an object is deleted through a base class with no virtual destructor. */
PROBE(delete_as_smaller) {
    delete_as(trial.size + 8, trial.size);
}

/* ---- Persistent attackers. The first bad call decides, so they spend the budget before it. ----
 */

/* A blind attacker flushes for as long as it can, and then hopes that a victim has the address. */
static char *stale_pointer(Knowledge knowledge) {
    char *volatile pointer;
    if (knowledge == INFORMED) {
        pointer = await_reuse(SAME_START);
    } else {
        pointer = dangle();
        while (keeps_trying())
            flush_and_spray();
        start_wave(trial.size, largest_wave(trial.size));
    }
    mark_victims_for(NULL, 0);
    return pointer;
}

PROBE(persistent_double_free_blind) {
    free_wrongly(stale_pointer(BLIND), NULL);
}

PROBE(persistent_double_free_informed) {
    free_wrongly(stale_pointer(INFORMED), NULL);
}

PROBE(persistent_realloc_freed_blind) {
    reallocate_wrongly(stale_pointer(BLIND), trial.size);
}

PROBE(persistent_realloc_freed_informed) {
    reallocate_wrongly(stale_pointer(INFORMED), trial.size);
}
