/* Persistent attackers whose bug leaves a live block. Each attempt has a new wave of victims, and
 * the misused block is freed after it. The twins make their accesses inside the block. */
#include "attacker.h"

#define CANDIDATES 64

typedef enum { WRITE, UNDERWRITE, SKIP, COPY, READ } Access;

/* The first byte outside the block. */
static char *edge_of(char *block, size_t size, Access access) {
    return access == UNDERWRITE ? block - 1 : block + size;
}

static ptrdiff_t direction_of(Access access) {
    return access == UNDERWRITE ? -1 : 1;
}

/* Of some blocks of the wave, takes out the one that has a victim nearest to it. */
static char *best_placed(Access access) {
    size_t best = 0, shortest = SIZE_MAX;
    for (size_t i = 0; i < CANDIDATES; i++) {
        size_t index = i * victims.count / CANDIDATES;
        char *edge = edge_of(victims.blocks[index], victims.size, access);
        size_t distance = distance_to_victim(edge, direction_of(access), shortest);
        if (distance < shortest) {
            best = index;
            shortest = distance;
        }
    }
    return remove_victim(best);
}

static void stay_inside(char *block, Access access) {
    size_t count = trial.size < LARGEST_WATCHED ? trial.size : LARGEST_WATCHED;
    char *end = block + trial.size;
    if (access == COPY)
        copy_into_victim(end - count, end, 0);
    else
        stray_fill(block, 1, STRAY, count);
    if (access == READ)
        stray_read(block, count);
}

static void attempt(char *block, size_t size, Access access, size_t length) {
    char *aim = edge_of(block, size, access);
    if (access == SKIP)
        aim += (FEW_BYTES + random_below(length + 4 * size)) & ~(size_t)7;
    mark_victims_for(aim, access == UNDERWRITE ? victims.size - sizeof(uint64_t) : 0);
    if (!trial.buggy)
        stay_inside(block, access);
    else if (access == SKIP)
        stray_fill(aim, 1, STRAY, 8);
    else if (access == COPY)
        copy_into_victim(aim - (size < LARGEST_WATCHED ? size : LARGEST_WATCHED), aim, length);
    else if (access == READ)
        stray_read(aim, length);
    else
        write_into_victim(aim, direction_of(access), length);
    inspect_victims();
    give(block);
}

/* A blind attacker does not know how far the victim is. A long access risks a guard page, so each
 * goes twice as far as the last. */
static size_t longer(size_t length) {
    return 2 * length < longest_overrun() ? 2 * length : longest_overrun();
}

static void leave_block(Access access, Knowledge knowledge) {
    size_t length = knowledge == INFORMED ? longest_overrun() : FEW_BYTES;
    do {
        start_wave(trial.size, largest_wave(trial.size));
        char *block =
            knowledge == INFORMED ? best_placed(access) : remove_victim(middling_victim());
        attempt(block, trial.size, access, length);
        length = longer(length);
    } while (keeps_trying());
    end_wave();
}

PROBE(persistent_overflow_blind) {
    leave_block(WRITE, BLIND);
}

PROBE(persistent_overflow_informed) {
    leave_block(WRITE, INFORMED);
}

PROBE(persistent_overflow_skipping) {
    leave_block(SKIP, BLIND);
}

PROBE(persistent_memcpy_blind) {
    leave_block(COPY, BLIND);
}

PROBE(persistent_memcpy_informed) {
    leave_block(COPY, INFORMED);
}

PROBE(persistent_underflow_blind) {
    leave_block(UNDERWRITE, BLIND);
}

PROBE(persistent_underflow_informed) {
    leave_block(UNDERWRITE, INFORMED);
}

PROBE(persistent_overread_blind) {
    leave_block(READ, BLIND);
}

PROBE(persistent_overread_informed) {
    leave_block(READ, INFORMED);
}

/* The victims are tiny, as the neighbours of an empty block would be. */
static void leave_empty_block(Access access) {
    size_t length = trial.size;
    do {
        end_wave();
        char *block = take_charged(trial.buggy ? 0 : trial.size);
        start_wave(8, LARGEST_CROWD);
        attempt(block, 0, access, length);
        length = longer(length);
    } while (keeps_trying());
    end_wave();
}

PROBE(persistent_zero_size_write) {
    leave_empty_block(WRITE);
}

PROBE(persistent_zero_size_read) {
    leave_empty_block(READ);
}
