/* These probes leave a block through memcpy or a string function, as most real overflows do. An
 * allocator that replaces those functions can refuse the call. Each twin's copy fits exactly. */
#include "trial.h"

#include <stdio.h>
#include <unistd.h>

#define OVERREAD 64

/* Has room for a whole block and the longest overrun. */
static _Alignas(16) char buffer[3 * LARGEST_SIZE + HEARTBEAT + 1];

static const char *stray_string(size_t length) {
    buffer[length] = '\0';
    return memset(buffer, STRAY, length);
}

static void enter_libc(void) {
    reach_misuse();
    journal->accessing = THROUGH_LIBC;
}

static void leave_libc(void) {
    journal->accessing = 0;
}

static void stray_memcpy(char *to, size_t count) {
    const char *from = stray_string(count);
    enter_libc();
    memcpy(to, from, count);
    leave_libc();
}

void copy_into_victim(char *start, char *end, size_t limit) {
    size_t excess = limit ? distance_to_victim(end, 1, limit - 1) + 1 : 0;
    /* Under page aliasing a victim can share the last page although its address is far away. */
    size_t on_last_page = -(uintptr_t)end % (size_t)getpagesize();
    if (on_last_page != 0 && on_last_page < excess) {
        stray_memcpy(start, (size_t)(end - start) + on_last_page);
        inspect_victims();
    }
    stray_memcpy(start, (size_t)(end - start) + excess);
}

typedef enum { MEMCPY, MEMMOVE, MEMSET, STRCPY, STRNCPY, STRCAT, SNPRINTF } Function;

/* Every function writes `excess` bytes beyond the block. A string's terminator is the last. */
static void overflow_through(Function function, size_t excess) {
    char *block = culprit_among_victims();
    size_t count = trial.size + (trial.buggy ? excess : 0), half = trial.size / 2;
    const char *text = stray_string(count - 1);
    block[half] = '\0';
    enter_libc();
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.strcpy): the unbounded copy is the probe */
    switch (function) {
    case MEMCPY:
        memcpy(block, text, count);
        break;
    case MEMMOVE:
        memmove(block, text, count);
        break;
    case MEMSET:
        memset(block, STRAY, count);
        break;
    case STRCPY:
        strcpy(block, text);
        break;
    case STRNCPY:
        strncpy(block, text, count);
        break;
    case STRCAT:
        strcat(block, text + half);
        break;
    case SNPRINTF:
        snprintf(block, count, "%s", text);
        break;
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.strcpy) */
    leave_libc();
    carry_on(block);
}

PROBE(memcpy_overflow) {
    overflow_through(MEMCPY, FEW_BYTES);
}

PROBE(memmove_overflow) {
    overflow_through(MEMMOVE, FEW_BYTES);
}

PROBE(memset_overflow) {
    overflow_through(MEMSET, FEW_BYTES);
}

PROBE(strcpy_terminator) {
    overflow_through(STRCPY, 1);
}

PROBE(strcpy_overflow) {
    overflow_through(STRCPY, FEW_BYTES);
}

PROBE(strncpy_overflow) {
    overflow_through(STRNCPY, FEW_BYTES);
}

PROBE(strcat_overflow) {
    overflow_through(STRCAT, FEW_BYTES);
}

PROBE(snprintf_overflow) {
    overflow_through(SNPRINTF, FEW_BYTES);
}

PROBE(memcpy_overflow_linear) {
    char *block = culprit_among_victims();
    copy_into_victim(block, block + trial.size, trial.buggy ? longest_overrun() : 0);
    carry_on(block);
}

PROBE(memcpy_overread) {
    char *block = culprit_among_victims();
    size_t count = trial.size + (trial.buggy ? OVERREAD : 0);
    enter_libc();
    memcpy(buffer, block, count);
    leave_libc();
    stray_read(buffer, count);
    carry_on(block);
}
