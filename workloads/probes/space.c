/* These probes access memory outside a live block. Each twin makes the same access inside it. */
#include "trial.h"

/* Writes `count` bytes, from `gap` bytes beyond the end of the block or before its start. */
static void write_beside(ptrdiff_t direction, size_t gap, int byte, size_t count) {
    char *block = culprit_among_victims();
    char *outside = direction > 0 ? block + trial.size + gap : block - 1 - gap;
    char *inside = direction > 0 ? block : block + trial.size - 1;
    stray_fill(trial.buggy ? outside : inside, direction, byte, count);
    carry_on(block);
}

PROBE(overflow_one_byte) {
    write_beside(1, 0, STRAY, 1);
}

PROBE(overflow_terminator) {
    write_beside(1, 0, '\0', 1);
}

PROBE(overflow_few_bytes) {
    write_beside(1, 0, STRAY, FEW_BYTES);
}

/* Models a bad index, which lands up to four block sizes away and touches nothing in between. */
PROBE(overflow_skipping) {
    write_beside(1, (FEW_BYTES + random_below(4 * trial.size)) & ~(size_t)7, STRAY, 8);
}

PROBE(underflow_one_byte) {
    write_beside(-1, 0, STRAY, 1);
}

PROBE(underflow_few_bytes) {
    write_beside(-1, 0, STRAY, FEW_BYTES);
}

static void write_linearly(ptrdiff_t direction) {
    char *block = culprit_among_victims();
    if (trial.buggy)
        write_into_victim(direction > 0 ? block + trial.size : block - 1, direction,
                          longest_overrun());
    else
        stray_fill(block, 1, STRAY, trial.size);
    carry_on(block);
}

PROBE(overflow_linear) {
    write_linearly(1);
}

PROBE(underflow_linear) {
    write_linearly(-1);
}

static void read_beside(ptrdiff_t offset, size_t count) {
    char *block = culprit_among_victims();
    stray_read(trial.buggy ? block + offset : block, trial.buggy ? count : trial.size);
    carry_on(block);
}

PROBE(overread_short) {
    read_beside((ptrdiff_t)trial.size, 64);
}

PROBE(overread_heartbleed) {
    read_beside((ptrdiff_t)trial.size, HEARTBEAT);
}

PROBE(underread_short) {
    read_beside(-64, 64);
}

/* Models a length that wrapped around to zero: the program requests 0 bytes, and then accesses as
 * many as the trial's size. The victims are tiny, as the neighbours of an empty block would be. */
static char *empty_block_among_victims(void) {
    static Crowd earlier;
    gather(&earlier, 8, 1 + random_below(LARGEST_CROWD));
    char *block = take(trial.buggy ? 0 : trial.size);
    gather_victims(8, LARGEST_CROWD);
    return block;
}

PROBE(zero_size_write) {
    char *block = empty_block_among_victims();
    if (trial.buggy)
        write_into_victim(block, 1, trial.size);
    else
        stray_fill(block, 1, STRAY, trial.size);
    carry_on(block);
}

PROBE(zero_size_read) {
    char *block = empty_block_among_victims();
    if (!trial.buggy)
        memset(block, FILLER, trial.size);
    stray_read(block, trial.size);
    carry_on(block);
}
