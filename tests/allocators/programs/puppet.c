/* Performs heap calls and memory accesses as told on stdin, and answers on stdout, so that tests in
 * Python can work on a real preloaded heap. It makes no allocation of its own.
 *
 * A request is four 64-bit words, the first an operation, and the answer is one. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* In the order of OPERATIONS in conftest.py. */
enum {
    MALLOC,
    MEMALIGN,
    REALLOC,
    FREE,
    USABLE_SIZE,
    PEEK,
    FILL,
    READABLE,
    STACK_ADDRESS,
    ENTER_THREAD,
    ENTER_CHILD,
    LEAVE,
    CHURN,
    RACE_TO_FREE,
    FREE_SIZED,
    TRIM,
};

/* From the preloaded library: glibc 2.36 has none. */
void free_sized(void *block, size_t size) __attribute__((weak));

static int scratch_pipe[2];
static pthread_barrier_t start_line;

static void answer(uint64_t value) {
    if (write(STDOUT_FILENO, &value, sizeof value) != sizeof value) {
        _exit(3);
    }
}

/* The kernel reads the byte, so a guard gives an error in place of a signal. */
static uint64_t readable(const void *address) {
    char byte;
    return write(scratch_pipe[1], address, 1) == 1 && read(scratch_pipe[0], &byte, 1) == 1;
}

static void *free_at_the_signal(void *block) {
    pthread_barrier_wait(&start_line);
    free(block);
    return NULL;
}

static void race_to_free(void *block) {
    pthread_t rival;
    pthread_barrier_init(&start_line, NULL, 2);
    pthread_create(&rival, NULL, free_at_the_signal, block);
    free_at_the_signal(block);
    pthread_join(rival, NULL);
}

static void churn(size_t size, uint64_t count) {
    while (count-- > 0) {
        void *volatile block = malloc(size);
        free(block);
    }
}

static void *serve(void *unused);

/* Answers 1 from the new thread or child, which serves until LEAVE. */
static void *serve_nested(void *unused) {
    answer(1);
    return serve(unused);
}

static uint64_t perform(uint64_t operation, uint64_t a, uint64_t b, uint64_t c) {
    pthread_t thread;
    switch (operation) {
    case MALLOC:
        return (uintptr_t)malloc(a);
    case MEMALIGN:
        return (uintptr_t)memalign(a, b);
    case REALLOC:
        return (uintptr_t)realloc((void *)a, b);
    case FREE:
        free((void *)a);
        return 0;
    case USABLE_SIZE:
        return malloc_usable_size((void *)a);
    case PEEK:
        return *(volatile unsigned char *)a;
    case FILL:
        return (uintptr_t)memset((void *)a, (int)b, c);
    case READABLE:
        return readable((void *)a);
    case STACK_ADDRESS:
        return (uintptr_t)__builtin_frame_address(0) & ~(uintptr_t)15;
    case ENTER_THREAD:
        pthread_create(&thread, NULL, serve_nested, NULL);
        return (uint64_t)pthread_join(thread, NULL);
    case ENTER_CHILD:
        if (fork() == 0) {
            serve_nested(NULL);
            exit(0);
        }
        return (uint64_t)wait(NULL);
    case CHURN:
        churn(a, b);
        return 0;
    case RACE_TO_FREE:
        race_to_free((void *)a);
        return 0;
    case FREE_SIZED:
        free_sized((void *)a, b);
        return 0;
    case TRIM:
        return (uint64_t)malloc_trim(0);
    default:
        abort();
    }
}

static void *serve(void *unused) {
    uint64_t request[4];
    const ssize_t size = sizeof request;
    while (read(STDIN_FILENO, request, size) == size && request[0] != LEAVE) {
        answer(perform(request[0], request[1], request[2], request[3]));
    }
    return unused;
}

int main(void) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (pipe(scratch_pipe) != 0) {
        return errno;
    }
    serve(NULL);
    return 0;
}
