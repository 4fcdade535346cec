/* Small wrappers around system calls. Unlike libc's, they are not cancellation points, so they are
 * safe to call with the heap's lock held. They may change errno. */
#ifndef DANGZERO_SYSTEM_H
#define DANGZERO_SYSTEM_H

#include "allocbench.h"
#include "toolkit/vdso.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline int open_in(int folder, const char *path) {
    return (int)syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
}

static inline void close_file(int file) {
    if (file >= 0) {
        syscall(SYS_close, file);
    }
}

/* Reads the start of a file as a string, which is empty if the file cannot be read. */
static inline void read_text(int folder, const char *path, char *text, size_t capacity) {
    int file = open_in(folder, path);
    long length = file >= 0 ? syscall(SYS_read, file, text, capacity - 1) : 0;
    text[length > 0 ? length : 0] = '\0';
    close_file(file);
}

/* strtoul would not do, because libc may not have set up its locale yet. */
static inline uint64_t parse_decimal(const char *text) {
    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9'; text++) {
        value = value * 10 + (uint64_t)(*text - '0');
    }
    return value;
}

static inline uint64_t now_ns(void) {
    struct timespec now;
    ab_clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void note_once(bool *noted, const char *text) {
    if (!*noted) {
        *noted = true;
        int cancellable;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
        ab_note(text);
        pthread_setcancelstate(cancellable, NULL);
    }
}

#endif
