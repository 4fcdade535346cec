/* Anonymous memory from the kernel. */
#include "advice.h"
#include "core.h"

size_t ab_page_size;

AB_SLOW void *ab_map(size_t size) {
    AB_KEEP_ERRNO;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

AB_SLOW void ab_unmap(void *start, size_t size) {
    AB_KEEP_ERRNO;
    /* Cutting a hole in a mapping fails at vm.max_map_count. The memory can still go back. */
    if (size != 0 && munmap(start, size) != 0) {
        ab_discard(start, size);
    }
}

AB_SLOW void ab_discard(void *start, size_t size) {
    AB_KEEP_ERRNO;
    madvise(start, size, MADV_DONTNEED);
}

AB_SLOW void ab_prefault(void *start, size_t size) {
    AB_KEEP_ERRNO;
    madvise(start, size, MADV_POPULATE_WRITE);
}
