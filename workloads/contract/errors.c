/* Impossible and zero sizes, and errno. */
#include "contract.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { SENTINEL = 12345 };

static const size_t impossible_sizes[] = {SIZE_MAX - 7, (size_t)PTRDIFF_MAX + 1, PTRDIFF_MAX,
                                          PTRDIFF_MAX - 4096, (size_t)1 << 60U};

CASE(size_max) {
    step("calling malloc(SIZE_MAX)");
    errno = 0;
    void *block = hide(malloc(hide_size(SIZE_MAX)));
    REQUIRE(!block, "malloc(SIZE_MAX) returned a block");
    REQUIRE(errno == ENOMEM, "malloc(SIZE_MAX) returned NULL with errno %d", errno);
    ok("NULL, ENOMEM");
}

CASE(near_size_max) {
    const EntryPoint *entries;
    size_t count = entry_points(&entries);
    size_t span = 2 * (size_t)getpagesize();
    for (const EntryPoint *entry = entries; entry < entries + count; entry++) {
        step("calling %s with sizes just below SIZE_MAX", entry->name);
        for (size_t k = 0; k <= span; k++)
            REQUIRE(!entry->allocate(SIZE_MAX - k), "%s returned a block for SIZE_MAX - %zu bytes",
                    entry->name, k);
    }
    ok("%zu sizes refused by each of %zu entry points", span + 1, count);
}

CASE(product_overflow) {
    static const size_t factors[][2] = {{SIZE_MAX / 2 + 1, 2},
                                        {2, SIZE_MAX / 2 + 9},
                                        {(size_t)1 << 32U, (size_t)1 << 32U},
                                        {SIZE_MAX, SIZE_MAX},
                                        {SIZE_MAX / 24 + 2, 24}};
    void *kept = allocate_filled(100, 1);
    for (size_t i = 0; i < COUNT(factors); i++) {
        size_t count = hide_size(factors[i][0]);
        size_t size = hide_size(factors[i][1]);
        step("calling calloc and reallocarray for %zu x %zu bytes", count, size);
        errno = 0;
        REQUIRE(!hide(calloc(count, size)), "calloc(%zu, %zu) returned a block", count, size);
        REQUIRE(errno == ENOMEM, "calloc(%zu, %zu) left errno %d", count, size, errno);
        errno = 0;
        REQUIRE(!reallocarray(hide(kept), count, size),
                "reallocarray(p, %zu, %zu) returned a block", count, size);
        REQUIRE(errno == ENOMEM, "reallocarray(p, %zu, %zu) left errno %d", count, size, errno);
        verify(kept, 100, 1);
    }
    free(kept);
    ok("NULL, ENOMEM");
}

CASE(impossible_size) {
    const EntryPoint *entries;
    size_t count = entry_points(&entries);
    for (size_t i = 0; i < COUNT(impossible_sizes); i++) {
        size_t size = impossible_sizes[i];
        for (const EntryPoint *entry = entries; entry < entries + count; entry++) {
            step("calling %s for %#zx bytes", entry->name, size);
            REQUIRE(!entry->allocate(size), "%s returned a block for %#zx bytes", entry->name,
                    size);
        }
        for (size_t alignment = 4 * KIB; alignment; alignment <<= 3U) {
            void *block;
            step("calling posix_memalign(%#zx, %#zx)", alignment, size);
            REQUIRE(posix_memalign(&block, alignment, size) != 0,
                    "posix_memalign(%#zx, %#zx) returned 0", alignment, size);
        }
        step("allocating after the failures");
        exercise(i, 50, 20);
    }
    ok("every request refused, and later ones served");
}

static void require_enomem(bool obsolete) {
    const EntryPoint *entries;
    size_t count = entry_points(&entries);
    for (const EntryPoint *entry = entries; entry < entries + count; entry++) {
        if (entry->obsolete != obsolete)
            continue;
        for (size_t i = 0; i < COUNT(impossible_sizes); i++) {
            step("calling %s for %#zx bytes", entry->name, impossible_sizes[i]);
            errno = 0;
            void *block = entry->allocate(impossible_sizes[i]);
            REQUIRE(!block && errno == ENOMEM, "%s for %#zx bytes returned %s with error %d",
                    entry->name, impossible_sizes[i], block ? "a block" : "NULL", errno);
        }
    }
    ok("ENOMEM");
}

CASE(errno_on_failure) {
    require_enomem(false);
}

CASE(errno_from_obsolete_calls) {
    require_enomem(true);
}

CASE(failed_realloc) {
    for (size_t size = 1; size <= 16 * MIB; size *= 8) {
        void *block = allocate_filled(size, size);
        for (size_t i = 0; i <= COUNT(impossible_sizes); i++) {
            size_t wanted = i < COUNT(impossible_sizes) ? impossible_sizes[i] : SIZE_MAX;
            step("reallocating %zu bytes to %#zx", size, wanted);
            errno = 0;
            REQUIRE(!hide(realloc(hide(block), hide_size(wanted))),
                    "realloc of %zu bytes to %#zx returned a block", size, wanted);
            REQUIRE(errno == ENOMEM, "realloc to %#zx left errno %d", wanted, errno);
            /* Had the block been freed, these would be likely to land on it. */
            free(allocate_filled(size, 0));
            verify(block, size, size);
        }
        free(block);
    }
    ok("NULL, ENOMEM, and the old block intact");
}

/* From here on, madvise and one other system call fail with ENOMEM in this thread. */
static bool make_calls_fail(unsigned other) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, other, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOMEM),
    };
    struct sock_fprog filter = {COUNT(rules), rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

static void free_while_failing(unsigned call, const char *names) {
    enum { BLOCKS = 3000, ALIGNMENT = 64 };
    static void *blocks[BLOCKS];
    static size_t sizes[BLOCKS];
    void (*sized)(void *, size_t) = NULL;
    void (*aligned)(void *, size_t, size_t) = NULL;
    if (allocator_defines("free_sized"))
        sized = dlsym(RTLD_DEFAULT, "free_sized");
    if (allocator_defines("free_aligned_sized"))
        aligned = dlsym(RTLD_DEFAULT, "free_aligned_sized");

    uint64_t random = 1;
    for (size_t i = 0; i < BLOCKS; i++) {
        sizes[i] = ALIGNMENT * (i < 3 ? MIB : random_size(&random, i < 300 ? 15 : 9));
        blocks[i] = aligned && i % 3 == 2 ? aligned_alloc(ALIGNMENT, sizes[i]) : malloc(sizes[i]);
        REQUIRE(blocks[i], "a request for %zu bytes returned NULL", sizes[i]);
        fill(blocks[i], ALIGNMENT, i);
    }
    bool hostile = make_calls_fail(call);
    step("freeing blocks, with ENOMEM from %s", names);
    for (size_t i = 0; i < BLOCKS; i++) {
        const char *name = "free";
        errno = SENTINEL;
        if (sized && i % 3 == 1) {
            name = "free_sized";
            sized(blocks[i], sizes[i]);
        } else if (aligned && i % 3 == 2) {
            name = "free_aligned_sized";
            aligned(blocks[i], ALIGNMENT, sizes[i]);
        } else {
            free(blocks[i]);
        }
        REQUIRE(errno == SENTINEL, "%s of %zu bytes changed errno to %d", name, sizes[i], errno);
    }
    if (!hostile)
        skip("errno was kept, but there is no seccomp here to make %s fail", names);
    ok("errno kept");
}

CASE(free_keeps_errno) {
    free_while_failing(SYS_madvise, "madvise");
}

/* munmap does fail, when splitting a mapping would pass vm.max_map_count. */
CASE(free_when_munmap_fails) {
    if (strverscmp(gnu_get_libc_version(), "2.33") < 0)
        skip("glibc itself keeps errno only from 2.33 on");
    free_while_failing(SYS_munmap, "munmap and madvise");
}

CASE(free_null) {
    step("calling free(NULL)");
    errno = SENTINEL;
    free(hide(NULL));
    REQUIRE(errno == SENTINEL, "free(NULL) changed errno to %d", errno);
    exercise(1, 100, 12);
    ok("no effect");
}

static void require_distinct_blocks(const char *call, void *(*request)(void)) {
    void *blocks[100];
    step("calling %s and freeing the result", call);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = request();
        REQUIRE(blocks[i], "%s returned NULL", call);
        for (size_t j = 0; j < i; j++)
            REQUIRE(blocks[i] != blocks[j], "%s returned the same pointer twice", call);
    }
    for (size_t i = 0; i < COUNT(blocks); i++)
        free(blocks[i]);
}

static void *malloc_nothing(void) {
    return malloc(hide_size(0));
}

static void *calloc_nothing(void) {
    return calloc(hide_size(0), 16);
}

static void *realloc_nothing(void) {
    return realloc(hide(NULL), hide_size(0));
}

static void *reallocarray_nothing(void) {
    return reallocarray(hide(NULL), hide_size(0), 16);
}

CASE(zero_size) {
    require_distinct_blocks("malloc(0)", malloc_nothing);
    require_distinct_blocks("calloc(0, 16)", calloc_nothing);
    require_distinct_blocks("realloc(NULL, 0)", realloc_nothing);
    ok("distinct pointers that free accepts");
}

CASE(zero_count_reallocarray) {
    require_distinct_blocks("reallocarray(NULL, 0, 16)", reallocarray_nothing);
    ok("distinct pointers that free accepts");
}

CASE(realloc_to_zero) {
    step("calling realloc(p, 0) and freeing the result");
    void *result = realloc(allocate(100), hide_size(0));
    const char *kind = result ? "a pointer that free accepts" : "NULL";
    free(result);
    ok("%s", kind);
}

CASE(posix_memalign_errno) {
    void *block;
    step("calling posix_memalign(64, PTRDIFF_MAX)");
    errno = SENTINEL;
    int error = posix_memalign(&block, 64, hide_size(PTRDIFF_MAX));
    if (errno == SENTINEL)
        ok("returned %d and left errno alone", error);
    ok("returned %d and set errno to %d", error, errno);
}
