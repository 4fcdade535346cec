/* Simulates a kernel with pages of CONTRACT_PAGE_SIZE bytes, for code that goes through libc: the
 * size is reported, mappings are aligned to it and rounded up to it, and a call with an address
 * that is not a multiple of it fails with EINVAL. */
#include "../contract.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

unsigned long __getauxval(unsigned long type);
long glibc_sysconf(int name) __asm__("__sysconf");

static atomic_size_t mappings, refusals;

size_t simulated_mappings(void) {
    return mappings;
}

size_t simulated_refusals(void) {
    return refusals;
}

static size_t page(void) {
    const char *size = getenv("CONTRACT_PAGE_SIZE");
    return size ? strtoul(size, NULL, 10) : __getauxval(AT_PAGESZ);
}

static size_t round_up(size_t size) {
    return (size + page() - 1) / page() * page();
}

static bool refuse(uintptr_t address) {
    if (address % page() == 0)
        return false;
    refusals++;
    errno = EINVAL;
    return true;
}

int getpagesize(void) {
    return (int)page();
}

long sysconf(int name) {
    return name == _SC_PAGESIZE ? (long)page() : glibc_sysconf(name);
}

unsigned long getauxval(unsigned long type) {
    return type == AT_PAGESZ ? page() : __getauxval(type);
}

/* Reserves an aligned range, for the caller to map over. */
static void *find_room(void *hint, size_t size) {
    long start = syscall(SYS_mmap, hint, size + page(), PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);
    if (start == -1)
        return MAP_FAILED;
    size_t aligned = round_up((size_t)start);
    size_t head = aligned - (size_t)start;
    if (head)
        syscall(SYS_munmap, start, head);
    syscall(SYS_munmap, aligned + size, page() - head);
    return (void *)aligned;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    bool fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE);
    mappings++;
    if (refuse((uintptr_t)offset) || (fixed && refuse((uintptr_t)address)))
        return MAP_FAILED;
    size = round_up(size);
    if (!fixed && (address = find_room(address, size)) == MAP_FAILED)
        return MAP_FAILED;
    return (void *)syscall(SYS_mmap, address, size, protection, fixed ? flags : flags | MAP_FIXED,
                           file, offset);
}

void *mmap64(void *address, size_t size, int protection, int flags, int file, off64_t offset) {
    return mmap(address, size, protection, flags, file, offset);
}

void *mremap(void *address, size_t old_size, size_t size, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
    va_end(rest);
    if (refuse((uintptr_t)address) || refuse((uintptr_t)target))
        return MAP_FAILED;
    size = round_up(size);
    if (flags == MREMAP_MAYMOVE) {
        if ((target = find_room(NULL, size)) == MAP_FAILED)
            return MAP_FAILED;
        flags |= MREMAP_FIXED;
    }
    return (void *)syscall(SYS_mremap, address, round_up(old_size), size, flags, target);
}

static int on_pages(long call, void *address, size_t size, int argument) {
    return refuse((uintptr_t)address) ? -1 : (int)syscall(call, address, round_up(size), argument);
}

int munmap(void *address, size_t size) {
    return on_pages(SYS_munmap, address, size, 0);
}

int mprotect(void *address, size_t size, int protection) {
    return on_pages(SYS_mprotect, address, size, protection);
}

int madvise(void *address, size_t size, int advice) {
    return on_pages(SYS_madvise, address, size, advice);
}
