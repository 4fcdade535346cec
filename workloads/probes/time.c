/* These probes access a block after it is freed, or read one before it is written. The twins free
 * the block only after the access, or wipe and initialise their blocks. */
#include "trial.h"

/* Frees the block and returns NULL. The twin keeps the block, and returns it to be freed later. */
static char *free_too_early(char *block) {
    if (!trial.buggy)
        return block;
    give(block);
    return NULL;
}

static void write_a_field(char *block) {
    stray_fill(block + field_offset(trial.size), 1, STRAY, 8);
}

static char *block_in_use(void) {
    static Crowd earlier;
    gather(&earlier, trial.size, 1 + random_below(4));
    char *block = memset(take(trial.size), FILLER, trial.size);
    take(trial.size); /* keeps the block from being the last in the heap */
    return block;
}

PROBE(write_after_free) {
    char *block = block_in_use(), *pending = free_too_early(block);
    write_a_field(block);
    churn(trial.size);
    give(pending);
}

/* If the allocator assumes that its free memory is still zero, calloc returns the stray bytes. */
PROBE(write_after_free_then_calloc) {
    char *block = block_in_use(), *pending = free_too_early(block);
    write_a_field(block);
    for (size_t i = 0, count = crowd_count(trial.size); i < count; i++) {
        if (memchr(take_zeroed(trial.size), STRAY, trial.size))
            miss();
    }
    give(pending);
}

static void access_after_reuse(bool write, size_t victim_count, bool after_churn) {
    char *block = block_in_use(), *pending = free_too_early(block);
    if (after_churn)
        churn(trial.size);
    gather_victims(trial.size, victim_count);
    if (write)
        write_a_field(block);
    else
        stray_read(block, trial.size);
    carry_on(pending);
    if (write)
        churn(trial.size);
}

PROBE(write_after_reuse) {
    access_after_reuse(true, 1, false);
}

PROBE(write_after_spray) {
    access_after_reuse(true, crowd_count(trial.size), false);
}

PROBE(write_after_churn_and_spray) {
    access_after_reuse(true, crowd_count(trial.size), true);
}

PROBE(read_after_free) {
    char *block = block_in_use();
    if (trial.buggy)
        mark(block, trial.size);
    char *pending = free_too_early(block);
    stray_read(block, trial.size);
    give(pending);
}

PROBE(read_after_reuse) {
    access_after_reuse(false, 1, false);
}

PROBE(read_after_spray) {
    access_after_reuse(false, crowd_count(trial.size), false);
}

/* ---- Reading a new block before writing it ---- */

static void leave_secrets(size_t size) {
    gather_victims(size, crowd_count(size));
    take(size); /* stops the heap from shrinking */
    disperse(&victims);
}

static void read_uninitialised(char *start, size_t count) {
    if (!trial.buggy)
        memset(start, FILLER, count);
    stray_read(start, count);
}

static void read_new_blocks(void) {
    for (size_t i = 0, count = crowd_count(trial.size); i < count && !journal->missed; i++)
        read_uninitialised(take(trial.size), trial.size);
}

PROBE(stale_data) {
    leave_secrets(trial.size);
    read_new_blocks();
}

PROBE(stale_data_other_size) {
    leave_secrets(trial.size * 3);
    read_new_blocks();
}

PROBE(uninitialised_realloc_tail) {
    leave_secrets(trial.size);
    for (size_t i = 0, count = crowd_count(trial.size); i < count && !journal->missed; i++) {
        char *block = retake(memset(take(8), FILLER, 8), trial.size);
        read_uninitialised(block + 8, trial.size - 8);
    }
}
