/* Work for an allocator that aliases pages: `aliases ROUTINE NUMBER` prints what it found. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

// NOLINTBEGIN(clang-analyzer-unix.Malloc): blocks are kept, and misused, on purpose

static size_t count_lines(const char *path) {
    size_t lines = 0;
    FILE *file = fopen(path, "r");
    if (file == NULL) {
        abort();
    }
    for (int c; (c = getc(file)) != EOF;) {
        lines += c == '\n';
    }
    fclose(file);
    return lines;
}

/* Holds up to `count` objects at once. Prints how many, and the mappings that they took. */
static void live(size_t count) {
    size_t **head = NULL, made = 0, **block;
    for (; made < count && (block = malloc(16 + made % 3 * 16)) != NULL; made++) {
        block[0] = (size_t *)head;
        block[1] = (size_t *)made;
        head = block;
    }
    size_t mappings = made == count ? count_lines("/proc/self/maps") : 0;
    if (made < count && errno != ENOMEM) {
        abort();
    }
    for (size_t left = made; left-- > 0; head = block) {
        block = (size_t **)head[0];
        if ((size_t)head[1] != left) {
            abort();
        }
        free(head);
    }
    printf("%zu %zu %d\n", made, mappings, malloc(16) != NULL);
}

/* One object in 50 outlives the others of its time. Prints how many allocations succeeded. */
static void survivors(size_t count) {
    size_t made = 0;
    for (void *block; made < count && (block = malloc(32)) != NULL; made++) {
        if (made % 50 != 0) {
            free(block);
        }
    }
    printf("%zu\n", made);
}

static void *_Atomic shelves[64];

/* A block is filled with the low byte of its size, which its first word holds. */
static void *swap_blocks(void *count) {
    unsigned seed = (unsigned)gettid();
    for (size_t i = 0; i < (size_t)count; i++) {
        size_t size = 16 + (size_t)rand_r(&seed) % (i % 50 ? 600 : 40000);
        size_t *block = memset(malloc(size), (int)size, size);
        *block = size;
        block = atomic_exchange(&shelves[rand_r(&seed) % 64], block);
        if (block != NULL && ((unsigned char *)block)[*block - 1] != (unsigned char)*block) {
            abort();
        }
        free(block);
    }
    return NULL;
}

static void threads(size_t count) {
    for (int generation = 0; generation < 10; generation++) {
        pthread_t started[4];
        for (size_t i = 0; i < 4; i++) {
            pthread_create(&started[i], NULL, swap_blocks, (void *)(count / (i + 1)));
        }
        for (size_t i = 0; i < 4; i++) {
            pthread_join(started[i], NULL);
        }
    }
    puts("intact");
}

static char *note;
static sem_t locked;

static void write_in_child(void) {
    strcpy(note, "child");
}

static void write_in_parent(void) {
    note[10] = 'p';
}

static void *lock_for_good(void *file) {
    flockfile(file);
    sem_post(&locked);
    for (;;) {
        pause();
    }
    return NULL;
}

/* In the child, glibc resets the lock of each FILE and runs the handlers. With `spare` at 0 the
 * process has no descriptor to spare. */
static void fork_early_writes(size_t spare) {
    pthread_atfork(NULL, write_in_parent, write_in_child);
    note = strcpy(calloc(1, 32), "parent");
    FILE *file = fopen("/dev/null", "w");
    pthread_t thread;
    sem_init(&locked, 0, 0);
    pthread_create(&thread, NULL, lock_for_good, file);
    sem_wait(&locked);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigaltstack(&(stack_t){.ss_sp = malloc(8192), .ss_size = 8192}, NULL);
    if (spare == 0) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    }
    if (fork() == 0) {
        _exit(strcmp(note, "child") != 0 || note[10] != 0 || ftrylockfile(file) != 0);
    }
    int status;
    wait(&status);
    dprintf(STDOUT_FILENO, "%s %s %d\n", note, ftrylockfile(file) ? "locked" : "unlocked", status);
    _exit(0);
}

/* Leaves the child no address space for its copy. Prints its exit status. */
static void fork_without_room(size_t count) {
    while (count-- > 0) {
        memset(malloc(1000), 1, 1000);
    }
    setrlimit(RLIMIT_AS, &(struct rlimit){1 << 20, RLIM_INFINITY});
    if (fork() == 0) {
        _exit(0);
    }
    int status;
    wait(&status);
    setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    printf("%d\n", WEXITSTATUS(status));
}

static void fork_and_wait(void) {
    if (fork() == 0) {
        _exit(0);
    }
    int status;
    wait(&status);
    dprintf(STDOUT_FILENO, "%d\n", status);
    _exit(0);
}

static void fork_on_heap_stack(size_t size) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = malloc(size), .ss_size = size};
    makecontext(&context, fork_and_wait, 0);
    setcontext(&context);
}

static void without_descriptors(size_t count) {
    for (int file = 3; file < 1024; file++) {
        close(file);
    }
    live(count);
}

/* The kernel refuses guard markers on locked memory. */
static void use_locked_after_free(size_t size) {
    volatile char *block = malloc(size);
    if (mlock((void *)block, size) != 0) {
        exit(3);
    }
    free((void *)block);
    printf("%d\n", *block);
}

// NOLINTEND(clang-analyzer-unix.Malloc)

int main(int count, char **arguments) {
#define ROUTINE(name)                                                                              \
    {                                                                                              \
        #name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(size_t);
    } routines[] = {ROUTINE(live),
                    ROUTINE(survivors),
                    ROUTINE(threads),
                    ROUTINE(fork_early_writes),
                    ROUTINE(fork_without_room),
                    ROUTINE(fork_on_heap_stack),
                    ROUTINE(without_descriptors),
                    ROUTINE(use_locked_after_free)};
    for (size_t i = 0; count == 3 && i < sizeof routines / sizeof *routines; i++) {
        if (strcmp(arguments[1], routines[i].name) == 0) {
            routines[i].run(strtoul(arguments[2], NULL, 10));
            return 0;
        }
    }
    return 2;
}
