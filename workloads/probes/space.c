/* These probes access memory outside a live block. Each twin makes the same access inside it. */
#include "trial.h"

#include <unistd.h>

#define FEW_BYTES 16
#define HEARTBEAT (64 * KIB)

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

/* How many bytes lie between `from` and the nearest victim in that direction, up to `limit`. */
static size_t distance_to_victim(const char *from, ptrdiff_t direction, size_t limit) {
    for (size_t i = 0; i < victims.count; i++) {
        uintptr_t victim = (uintptr_t)victims.blocks[i];
        size_t distance = direction > 0 ? victim - (uintptr_t)from
                                        : (uintptr_t)from - (victim + victims.size - 1);
        limit = distance < limit ? distance : limit;
    }
    return limit;
}

/* Writes consecutive bytes, at most `limit` of them, and stops inside the first victim. A fault
 * therefore always means that no victim was reached. */
static void write_into_victim(char *from, ptrdiff_t direction, size_t limit) {
    size_t count = distance_to_victim(from, direction, limit - 1) + 1;
    /* Under page aliasing a victim can share this page although its address is far away. */
    size_t page = (size_t)getpagesize(), offset = (uintptr_t)from % page;
    size_t on_this_page = direction > 0 ? page - offset : offset + 1;
    size_t first = count < on_this_page ? count : on_this_page;
    stray_fill(from, direction, STRAY, first);
    inspect_victims();
    stray_fill(from + direction * (ptrdiff_t)first, direction, STRAY, count - first);
}

static void write_linearly(ptrdiff_t direction) {
    char *block = culprit_among_victims();
    if (trial.buggy)
        write_into_victim(direction > 0 ? block + trial.size : block - 1, direction,
                          2 * trial.size + HEARTBEAT);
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
