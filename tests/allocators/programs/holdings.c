/* `holdings ROUTINE SIZE COUNT` allocates COUNT blocks of SIZE bytes, and prints what the heap
 * holds as they are freed. It prints only at the end, so that stdio's buffer is not counted. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BLOCKS = 100000, KEPT_EVERY = 101 };

// NOLINTBEGIN(clang-analyzer-unix.Malloc): freed blocks are offered to the kernel on purpose

static char *blocks[MOST_BLOCKS];
static size_t size, count;

static long kib(const char *path, const char *name) {
    static char text[8192];
    int file = open(path, O_RDONLY);
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = '\0';
    const char *field = strstr(text, name);
    return field != NULL ? strtol(field + strlen(name), NULL, 10) : 0;
}

static long resident_kib(void) {
    const char *path = "/proc/self/smaps_rollup";
    return kib(path, "Pss_Anon:") + kib(path, "Pss_Shmem:");
}

static void allocate_all(size_t touched) {
    for (size_t i = 0; i < count; i++) {
        blocks[i] = memset(malloc(size), (char)(i | 1), touched);
    }
}

static size_t bytes_in_use(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

/* Prints the bytes in use with all the blocks live, with half of them, and with none. */
static void count_bytes(void) {
    size_t start = bytes_in_use(), seen[3];
    allocate_all(1);
    seen[0] = bytes_in_use() - start;
    for (size_t half = 0; half < 2; half++) {
        for (size_t i = half; i < count; i += 2) {
            free(blocks[i]);
        }
        seen[half + 1] = bytes_in_use() - start;
    }
    printf("%zu %zu %zu\n", seen[0], seen[1], seen[2]);
}

/* Keeps a few scattered blocks. Prints the KiB resident before and after, how many freed blocks the
 * kernel can read after the trim, and what two calls of malloc_trim returned. */
static void thin_out(void) {
    allocate_all(size);
    long full = resident_kib();
    for (size_t i = 0; i < count; i++) {
        if (i % KEPT_EVERY != 0) {
            free(blocks[i]);
        }
    }
    int first = malloc_trim(0), second = malloc_trim(0), sink[2];
    long trimmed = resident_kib();
    size_t readable = 0;
    if (pipe(sink) != 0) {
        abort();
    }
    for (size_t i = 0; i < count; i++) {
        char byte;
        if (i % KEPT_EVERY != 0) {
            readable += write(sink[1], blocks[i], 1) == 1 && read(sink[0], &byte, 1) == 1;
        } else if (blocks[i][0] != (char)(i | 1) || blocks[i][size - 1] != (char)(i | 1)) {
            abort();
        }
    }
    allocate_all(size);
    printf("%ld %ld %zu %d %d\n", full, trimmed, readable, first, second);
}

/* Frees all but one block in 100 as it goes, and prints the KiB by which the data size has grown.
 */
static void survive(void) {
    long before = kib("/proc/self/status", "VmData:");
    for (size_t i = 0; i < count; i++) {
        blocks[i] = malloc(size);
        if (i % 100 != 0) {
            free(blocks[i]);
        }
    }
    printf("%ld\n", kib("/proc/self/status", "VmData:") - before);
}

static sem_t done;

static void *use_every_size_then_sleep(void *unused) {
    for (size_t each = 512; each <= size; each += each / 8) {
        size_t few = (64 << 10) / each;
        for (size_t i = 0; i < few; i++) {
            blocks[i] = memset(malloc(each), 1, each);
        }
        for (size_t i = 0; i < few; i++) {
            free(blocks[i]);
        }
    }
    sem_post(&done);
    pause();
    return unused;
}

/* Here COUNT is a number of threads. Prints the KiB resident while they sleep, and after a trim. */
static void idle_threads(void) {
    sem_init(&done, 0, 0);
    for (size_t i = 0; i < count; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, use_every_size_then_sleep, NULL);
        sem_wait(&done);
    }
    long idle = resident_kib();
    malloc_trim(0);
    printf("%ld %ld\n", idle, resident_kib());
}

// NOLINTEND(clang-analyzer-unix.Malloc)

int main(int argument_count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(void);
    } routines[] = {{"count", count_bytes},
                    {"thin_out", thin_out},
                    {"survive", survive},
                    {"idle_threads", idle_threads}};
    for (size_t i = 0; argument_count == 4 && i < sizeof routines / sizeof *routines; i++) {
        size = strtoul(arguments[2], NULL, 10);
        count = strtoul(arguments[3], NULL, 10);
        if (strcmp(arguments[1], routines[i].name) == 0 && count <= MOST_BLOCKS) {
            routines[i].run();
            return 0;
        }
    }
    return 2;
}
