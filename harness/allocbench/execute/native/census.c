/* Preloaded ahead of glibc, to count every successful call of the malloc family and its size.
 *
 * The counts live in the shared file named by ALLOCBENCH_CENSUS, so those of every process add up
 * and survive _exit or a kill. measure/cost/instruments/census.py reads it.
 *
 * With -DROUGH the counts are not atomic. That costs next to no time, and loses counts only when
 * threads allocate so often that they collide. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* glibc exports these beside the standard names; dlsym would itself allocate. */
void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *block, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");
void *glibc_valloc(size_t size) __asm__("__libc_valloc");
void *glibc_pvalloc(size_t size) __asm__("__libc_pvalloc");
void glibc_free(void *block) __asm__("__libc_free");

enum call { MALLOC, CALLOC, REALLOC, ALIGNED, FREE, CALLS };
enum { SHARDS = 64, BUCKETS = 65 };

#ifdef ROUGH
typedef uint64_t counter;
#else
typedef _Atomic uint64_t counter;
#endif

/* Threads are spread over the shards, so that few share a cache line. */
struct shard {
    counter calls[CALLS], bytes, unused;
    counter buckets[BUCKETS]; /* bucket n: sizes above 2^(n-1), up to 2^n */
};

static struct shard *_Atomic shards;
static __thread struct shard *mine __attribute__((tls_model("initial-exec")));

/* Other libraries' constructors allocate before ours could run, so the first call does this. */
static bool attach(void) {
    int saved = errno;
    const char *path = shards ? NULL : getenv("ALLOCBENCH_CENSUS");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd >= 0) {
        void *file = mmap(NULL, SHARDS * sizeof *mine, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (file != MAP_FAILED)
            shards = file;
        close(fd);
    }
    errno = saved;
    if (shards)
        mine = &shards[syscall(SYS_gettid) % SHARDS];
    return mine != NULL;
}

/* Before the program can clear its environment or give up its rights. */
__attribute__((constructor)) static void start(void) {
    attach();
}

static void *counted(enum call call, size_t size, void *block) {
    if (block && (mine || attach())) {
        mine->calls[call]++;
        if (call != FREE) {
            mine->bytes += size;
            mine->buckets[size > 1 ? 64 - __builtin_clzl(size - 1) : 0]++;
        }
    }
    return block;
}

void *malloc(size_t size) {
    return counted(MALLOC, size, glibc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return counted(CALLOC, count * size, glibc_calloc(count, size));
}

void *realloc(void *block, size_t size) {
    return counted(REALLOC, size, glibc_realloc(block, size));
}

void *memalign(size_t alignment, size_t size) {
    return counted(ALIGNED, size, glibc_memalign(alignment, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return memalign(alignment, size);
}

int posix_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || (alignment & (alignment - 1)) != 0)
        return EINVAL;
    void *block = memalign(alignment, size);
    if (!block)
        return ENOMEM;
    *result = block;
    return 0;
}

void *valloc(size_t size) {
    return counted(ALIGNED, size, glibc_valloc(size));
}

void *pvalloc(size_t size) {
    return counted(ALIGNED, size, glibc_pvalloc(size));
}

void free(void *block) {
    glibc_free(counted(FREE, 0, block));
}
