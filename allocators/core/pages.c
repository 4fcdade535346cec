/* Anonymous memory from the kernel. */
#include "advice.h"
#include "core.h"

#include <string.h>

size_t ab_page_size;

AB_SLOW void *ab_map(size_t size) {
    AB_KEEP_ERRNO;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* MAP_NORESERVE keeps the kernel's overcommit heuristic from refusing a large, sparse heap. Some
 * sandboxes refuse the flag, and the mapping is then made without it. */
static void *map_heap(void *start, size_t size, int flags) {
    static _Atomic int no_reserve = MAP_NORESERVE;
    flags |= MAP_PRIVATE | MAP_ANONYMOUS;
    void *got = mmap(start, size, PROT_READ | PROT_WRITE, flags | no_reserve, -1, 0);
    if (got == MAP_FAILED && errno != ENOMEM && errno != EAGAIN) {
        got = mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (got != MAP_FAILED) {
            no_reserve = 0;
        }
    }
    if (got == start) {
        /* Heaps here are sparse by design, and huge pages would multiply their footprint. */
        madvise(start, size, MADV_NOHUGEPAGE);
    }
    return got;
}

/* After mlockall, new pages are locked, and the kernel refuses to discard locked pages. Asking
 * costs a system call, so it is done once for each MiB that is mapped. */
static void look_for_mlockall(void *fresh, size_t size) {
    static _Atomic size_t total;
    size_t before = atomic_fetch_add(&total, size);
    if (before >> 20 != (before + size) >> 20 && !ab_addresses_are_charged() &&
        madvise(fresh, ab_page_size, MADV_DONTNEED) != 0) {
        ab_system_found_charging();
    }
}

AB_SLOW bool ab_map_at(void *start, size_t size) {
    AB_KEEP_ERRNO;
    /* The address is a hint, since older kernels and sanitizers mishandle MAP_FIXED_NOREPLACE. */
    void *got = map_heap(start, size, 0);
    if (got != start && got != MAP_FAILED) {
        munmap(got, size);
    }
    if (got == start) {
        look_for_mlockall(start, size);
    }
    return got == start;
}

AB_SLOW bool ab_map_again(void *start, size_t size) {
    AB_KEEP_ERRNO;
    return map_heap(start, size, MAP_FIXED) == start;
}

AB_SLOW void ab_unmap(void *start, size_t size) {
    AB_KEEP_ERRNO;
    /* Cutting a hole in a mapping fails at vm.max_map_count. The memory can still go back. */
    if (size != 0 && munmap(start, size) != 0) {
        ab_discard(start, size);
    }
}

static bool give_back(void *start, size_t size) {
    AB_KEEP_ERRNO;
    return madvise(start, size, MADV_DONTNEED) == 0 ||
           (errno == EINVAL && madvise(start, size, MADV_DONTNEED_LOCKED) == 0);
}

AB_SLOW void ab_discard(void *start, size_t size) {
    give_back(start, size);
}

AB_SLOW void ab_zero_pages(void *start, size_t size) {
    if (!give_back(start, size)) {
        explicit_bzero(start, size); /* a plugin may check memset against its blocks */
    }
}

AB_SLOW void ab_prefault(void *start, size_t size) {
    AB_KEEP_ERRNO;
    madvise(start, size, MADV_POPULATE_WRITE);
}
