/* Reads all the memory in which the program could keep a pointer. Only one thread at a time may
 * call these functions, and they may change errno. */
#ifndef AB_TOOLKIT_ROOTS_H
#define AB_TOOLKIT_ROOTS_H

#include "allocbench.h"

typedef enum {
    AB_READ_ALL,
    AB_READ_WRITTEN, /* only what ab_scan_ahead has not read since it last changed */
    AB_READ_NOTHING,
} ab_reading;

typedef struct {
    void (*mark)(const uintptr_t *words, size_t count);
    ab_reading (*choose)(uintptr_t start, uintptr_t end, bool shared); /* for each mapping */
    /* If set, this may mark a range of pages where it lies, which saves a copy, and return true. */
    bool (*mark_in_place)(uintptr_t start, uintptr_t end);
    bool emulated; /* the process is known to run under an emulator */
} ab_scanner;

#pragma GCC visibility push(hidden)

/* The other threads must be stopped. It returns false if some memory may have been missed. */
bool ab_scan_memory(const ab_scanner *scanner);

/* A scan that runs beside the program, over a range that writes.h watches. */
typedef struct {
    uintptr_t next, end;
    size_t bytes_read;
} ab_scan_progress;

/* Reads pages that are new to it or have changed, until the range ends or ab_now_ns passes the
 * deadline. After it returns false, AB_READ_WRITTEN may miss pointers. */
bool ab_scan_ahead(const ab_scanner *scanner, ab_scan_progress *progress, uint64_t deadline);

#pragma GCC visibility pop

#endif
