/* A libFuzzer target. It reads its input as calls to a prefixed build of rampart, and checks each
 * against a model of the live blocks. A misuse must abort a child, and leave the parent unharmed.
 */
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *ab_malloc(size_t size);
void *ab_calloc(size_t count, size_t size);
void *ab_realloc(void *block, size_t size);
void *ab_memalign(size_t alignment, size_t size);
void ab_free(void *block);
void ab_free_sized(void *block, size_t size);
size_t ab_malloc_usable_size(void *block);
int ab_malloc_trim(size_t pad);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : disagree(#condition, __LINE__))

enum { BLOCKS = 32, MOST_IN_BURST = 256, BYTES_PER_INPUT = 24 << 20 };
enum { MALLOC, CALLOC, MEMALIGN, REALLOC, NUDGE, FREE, FREE_SIZED, BURST, RARE, CALLS };
enum { TRIM, OTHER_THREAD, DOUBLE_FREE, INNER_FREE, OVERFLOW, RARE_CALLS };

typedef struct {
    uint8_t call, block, shift, extra;
    uint16_t size;
} step;

typedef struct {
    unsigned char *start;
    size_t size;
    unsigned char byte; /* that the whole block is filled with */
} block;

static block blocks[BLOCKS];
static size_t bytes_filled;

_Noreturn static void disagree(const char *condition, int line) {
    fprintf(stderr, "the model disagrees at line %d: %s\n", line, condition);
    abort();
}

static bool is_on(const char *option) {
    const char *value = getenv(option);
    return value == NULL || strcmp(value, "0") != 0;
}

static bool is_all(const unsigned char *start, size_t size, unsigned char byte) {
    return size == 0 || (*start == byte && memcmp(start, start + 1, size - 1) == 0);
}

/* Sizes of up to 4 MiB, with every power of two about equally likely. */
static size_t size_in(step now) {
    return ((size_t)now.size << 6) >> now.shift % 22;
}

static void adopt(block *model, unsigned char *start, size_t size, size_t alignment) {
    static unsigned char next_byte;
    REQUIRE(start != NULL && (uintptr_t)start % alignment == 0);
    REQUIRE(ab_malloc_usable_size(start) == size);
    for (const block *other = blocks; other < blocks + BLOCKS; other++) {
        REQUIRE(other == model || start > other->start + other->size ||
                start + size < other->start);
    }
    *model = (block){start, size, next_byte++ % 128};
    memset(start, model->byte, size);
    bytes_filled += size;
}

static void *end(void *argument) {
    block *model = argument;
    REQUIRE(model->start == NULL || is_all(model->start, model->size, model->byte));
    ab_free(model->start);
    *model = (block){0};
    return NULL;
}

static void begin(block *model, int call, size_t size, size_t alignment) {
    end(model);
    unsigned char *start = call == MALLOC   ? ab_malloc(size)
                           : call == CALLOC ? ab_calloc(1, size)
                                            : ab_memalign(alignment, size);
    REQUIRE(start != NULL);
    REQUIRE((call != CALLOC && !is_on("RAMPART_WIPE")) || is_all(start, size, 0));
    adopt(model, start, size, call == MEMALIGN ? alignment : 16);
}

static void resize(block *model, size_t size) {
    unsigned char *start = ab_realloc(model->start, size);
    REQUIRE(start != NULL && is_all(start, size < model->size ? size : model->size, model->byte));
    adopt(model, start, size, 16);
}

/* Moves the quarantine on, and opens and closes slabs. */
static void burst(size_t size, size_t count) {
    block made[MOST_IN_BURST];
    for (size_t i = 0; i < count; i++) {
        adopt(&made[i], ab_malloc(size), size, 16);
    }
    for (size_t i = 0; i < count; i++) {
        end(&made[i]);
    }
}

static void misuse(const block *model, int call) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGABRT, SIG_DFL);
        signal(SIGSEGV, SIG_DFL);
        close(STDERR_FILENO);
        if (call == OVERFLOW) {
            model->start[model->size] = 0;
        }
        ab_free(model->start + (call == INNER_FREE ? 1 + model->size / 2 : 0));
        if (call == DOUBLE_FREE) {
            ab_free(model->start);
        }
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    REQUIRE(WTERMSIG(status) == SIGABRT || (call == OVERFLOW && WTERMSIG(status) == SIGSEGV));
}

static void make_rare_call(block *model, int call) {
    pthread_t thread;
    if (call == TRIM) {
        ab_malloc_trim(0);
    } else if (call == OTHER_THREAD) {
        REQUIRE(pthread_create(&thread, NULL, end, model) == 0);
        pthread_join(thread, NULL);
    } else if (call == OVERFLOW ? is_on("RAMPART_CANARY") && is_on("RAMPART_GUARDS")
                                : call < RARE_CALLS) {
        misuse(model, call);
    }
}

static void make_call(step now) {
    block *model = &blocks[now.block % BLOCKS];
    int call = now.call % CALLS;
    if (call <= MEMALIGN || model->start == NULL) {
        begin(model, call <= MEMALIGN ? call : MALLOC, size_in(now), (size_t)16 << now.extra % 20);
    } else if (call == REALLOC) {
        resize(model, 1 + size_in(now));
    } else if (call == NUDGE) {
        size_t size = model->size + now.extra;
        resize(model, size > 64 ? size - 64 : 1);
    } else if (call == FREE) {
        end(model);
    } else if (call == FREE_SIZED) {
        ab_free_sized(model->start, model->size);
        *model = (block){0};
    } else if (call == BURST) {
        burst(model->size, model->size < (32 << 10) ? now.extra : now.extra % 4);
    } else {
        make_rare_call(model, now.extra % 16);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bytes_filled = 0;
    for (step now; size >= sizeof now && bytes_filled < BYTES_PER_INPUT; size -= sizeof now) {
        memcpy(&now, data, sizeof now);
        data += sizeof now;
        make_call(now);
    }
    for (block *model = blocks; model < blocks + BLOCKS; model++) {
        end(model);
    }
    return 0;
}
