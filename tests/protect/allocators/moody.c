/* glibc's allocator, behaving in whichever way MOOD names. Double frees are tracked by address. */
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void __libc_free(void *block);

static void *last_freed;
static long pending_since_ms;

static bool mood(const char *name) {
    const char *chosen = getenv("MOOD");
    return chosen && strcmp(chosen, name) == 0;
}

static long now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

__attribute__((constructor)) static void start(void) {
    if (mood("abort at start"))
        abort();
    while (mood("hang at start"))
        pause();
}

__attribute__((destructor)) static void stop(void) {
    if (pending_since_ms && mood("report at exit")) {
        dprintf(STDERR_FILENO, "moody: found a double free\n");
        _exit(9);
    }
}

void *malloc(size_t size) {
    if (pending_since_ms && mood("report later") && now_ms() - pending_since_ms >= 100)
        abort();
    void *block = __libc_malloc(size);
    if (block == last_freed)
        last_freed = NULL;
    return block;
}

static void on_double_free(void) {
    if (mood("abort"))
        abort();
    if (mood("exit"))
        _exit(1);
    if (mood("segfault"))
        raise(SIGSEGV);
    while (mood("hang"))
        pause();
    while (mood("hog"))
        memset(__libc_malloc(1 << 20), 1, 1 << 20); /* NOLINT(clang-analyzer-unix.Malloc) */
    pending_since_ms = now_ms();
}

void free(void *block) {
    if (mood("abort on every free") ||
        (mood("abort on big frees") && block && ((size_t *)block)[-1] > 900))
        abort();
    if (block && block == last_freed) {
        on_double_free();
        return;
    }
    last_freed = block;
    __libc_free(block);
}

/* Exact sized delete. */
static size_t newest_size;

void *_Znwm(size_t size) {
    newest_size = size;
    return malloc(size);
}

void _ZdlPvm(void *block, size_t size) {
    if (size != newest_size)
        abort();
    free(block);
}
