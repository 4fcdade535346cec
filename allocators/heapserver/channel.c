/* System calls here are raw where libc's wrapper is a cancellation point, which malloc is not. */
#include "channel.h"
#include "toolkit/vdso.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define POLLS_PER_CLOCK 32
#define MAX_PENALTY 255

static size_t file_size(void) {
    return ab_round_up(sizeof(channel), ab_page_size);
}

static int open_again(int file) {
    char path[32] = "/proc/self/fd/";
    char *end = path + sizeof "/proc/self/fd/" - 1;
    for (int rest = file; rest >= 10; rest /= 10) {
        end++;
    }
    do {
        *end-- = (char)('0' + file % 10);
        file /= 10;
    } while (file != 0);
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
}

/* The limit on file size applies to memory files too, and passing it raises a signal. */
static bool set_size(int file) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= file_size() &&
           ftruncate(file, (off_t)file_size()) == 0;
}

bool channel_create(channel_files *files) {
    files->server = memfd_create("heapserver", MFD_CLOEXEC);
    files->client = files->server >= 0 && set_size(files->server) ? open_again(files->server) : -1;
    if (files->client >= 0 && flock(files->client, LOCK_EX | LOCK_NB) == 0) {
        return true;
    }
    syscall(SYS_close, files->server);
    syscall(SYS_close, files->client);
    return false;
}

static size_t extent(void) {
    return file_size() + 2 * ab_page_size;
}

channel *channel_map(int file) {
    char *outer = mmap(NULL, extent(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (outer == MAP_FAILED) {
        return NULL;
    }
    void *inner = mmap(outer + ab_page_size, file_size(), PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED, file, 0);
    if (inner == MAP_FAILED) {
        munmap(outer, extent());
        return NULL;
    }
    return inner;
}

void channel_unmap(channel *shared) {
    munmap((char *)shared - ab_page_size, extent());
}

void channel_keep_from_children(channel *shared) {
    madvise((char *)shared - ab_page_size, extent(), MADV_DONTFORK);
}

uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    ab_clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool changes_soon(const _Atomic uint32_t *word, uint32_t old) {
    for (uint64_t deadline = 0;;) {
        for (int i = 0; i < POLLS_PER_CLOCK; i++) {
            if (atomic_load_explicit(word, memory_order_acquire) != old) {
                return true;
            }
            relax();
        }
        uint64_t now = clock_ns(CLOCK_MONOTONIC);
        deadline = deadline != 0 ? deadline : now + ab_options.spin_us * 1000;
        if (now >= deadline) {
            return false;
        }
    }
}

bool channel_poll(poller *self, const _Atomic uint32_t *word, uint32_t old, _Atomic int *own_cpu,
                  const _Atomic int *other_cpu) {
    int cpu = ab_getcpu();
    if (*own_cpu != cpu) {
        *own_cpu = cpu;
    }
    /* On a shared core, polling only keeps the other side from running. */
    if (ab_options.spin_us == 0 || cpu == *other_cpu) {
        return false;
    }
    if (self->rest != 0) {
        self->rest--;
        return false;
    }
    self->polls++;
    bool changed = changes_soon(word, old);
    self->rest = changed ? 0 : self->penalty;
    self->penalty = changed ? self->penalty / 2 : (2 * self->penalty + 1) & MAX_PENALTY;
    return changed;
}

void channel_sleep(_Atomic uint32_t *state, uint32_t value, long nanoseconds) {
    struct timespec timeout = {.tv_nsec = nanoseconds};
    syscall(SYS_futex, state, FUTEX_WAIT, value, nanoseconds != 0 ? &timeout : NULL);
}

void channel_wake(_Atomic uint32_t *state) {
    if (atomic_exchange(state, AWAKE) != AWAKE) {
        syscall(SYS_futex, state, FUTEX_WAKE, 1);
    }
}
