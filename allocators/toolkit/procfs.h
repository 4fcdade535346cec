/* Reading /proc and the clock. Unlike libc's calls, these are not cancellation points, so they are
 * safe to make with a lock held. They may change errno. */
#ifndef AB_TOOLKIT_PROCFS_H
#define AB_TOOLKIT_PROCFS_H

#include "allocbench.h"
#include "vdso.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline int ab_open_in(int folder, const char *path) {
    return (int)syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
}

static inline void ab_close_file(int file) {
    if (file >= 0) {
        syscall(SYS_close, file);
    }
}

/* Reads the start of a file as a string, which is empty if the file cannot be read. */
static inline void ab_read_text(int folder, const char *path, char *text, size_t capacity) {
    int file = ab_open_in(folder, path);
    long length = file >= 0 ? syscall(SYS_read, file, text, capacity - 1) : 0;
    text[length > 0 ? length : 0] = '\0';
    ab_close_file(file);
}

/* Does that for a file with a short name in the folder of one of this process's threads. */
static inline void ab_read_about_thread(pid_t id, const char *name, char *text, size_t capacity) {
    char path[32] = "0000000000/";
    char *digit = strchr(path, '/');
    memcpy(digit + 1, name, strlen(name) + 1);
    for (; id != 0; id /= 10) {
        *--digit = (char)('0' + id % 10);
    }
    int folder = ab_open_in(AT_FDCWD, "/proc/self/task");
    ab_read_text(folder, digit, text, capacity);
    ab_close_file(folder);
}

/* strtoul would not do, because libc may not have set up its locale yet. */
static inline uint64_t ab_parse_decimal(const char *text) {
    uint64_t value = 0;
    for (; *text >= '0' && *text <= '9'; text++) {
        value = value * 10 + (uint64_t)(*text - '0');
    }
    return value;
}

/* Moves `text` on to the character after the number. */
static inline uintptr_t ab_parse_hex(const char **text) {
    uintptr_t value = 0;
    for (char c; ((c = **text) >= '0' && c <= '9') || (c >= 'a' && c <= 'f'); ++*text) {
        value = value * 16 + (uintptr_t)(c <= '9' ? c - '0' : c - 'a' + 10);
    }
    return value;
}

static inline uint64_t ab_now_ns(void) {
    struct timespec now;
    ab_clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#endif
