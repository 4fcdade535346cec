/* A correct allocator over glibc's, into which -DBROKEN_FAULT puts one deliberate fault. Most are
 * faults that released allocators have had. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void __libc_free(void *block);
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *library);
extern void *__dso_handle;

#ifndef BROKEN_FAULT
#define BROKEN_FAULT "none"
#endif

/* One build per fault: the first calls come before there is an environment to read. */
#define FAULT(name) (__builtin_strcmp(BROKEN_FAULT, #name) == 0)

enum { CANARY = 0x7b, PAGE = 4096, QUARANTINE = 600000, ROOMY = 8192, LARGE = 300000 };

typedef struct {
    void *base;
    size_t size;
    size_t room; /* the size to which it can grow in place */
    size_t mapped;
    const void *owner;
} Header;

static __thread __attribute__((tls_model("initial-exec"))) struct {
    bool seen, has_allocated, forking;
} this_thread;

static bool constructed, exiting;
static atomic_int threads_seen, calls_under_way;

static void require(bool condition, const char *complaint) {
    if (!condition && write(STDERR_FILENO, complaint, strlen(complaint)))
        abort();
}

static void leak(size_t size) {
    void *volatile lost = __libc_malloc(size);
    memset(lost, 1, size);
}

static void on_fault(int number) {
    _exit(128 + number);
}

static void on_exit_begun(void *unused) {
    (void)unused;
    exiting = true;
}

static void before_fork(void) {
    this_thread.forking = true;
}

static void after_fork(void) {
    this_thread.forking = false;
}

/* Each abort here stands for a deadlock, which would take ten seconds to show. */
static void in_child(void) {
    after_fork();
    require(!FAULT(inherits_lock) || calls_under_way == 0, "broken: the lock is held\n");
}

static pthread_mutex_t heap_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_heap(void) {
    struct timespec deadline = {.tv_sec = time(NULL) + 2};
    require(pthread_mutex_timedlock(&heap_lock, &deadline) == 0, "broken: fork has the lock\n");
}

static void unlock_heap(void) {
    pthread_mutex_unlock(&heap_lock);
}

static char *map(void *address, size_t size, int flags) {
    char *start = mmap(address, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

__attribute__((constructor)) static void construct(void) {
    constructed = true;
    if (FAULT(dies_after_main))
        __cxa_thread_atexit_impl(on_exit_begun, NULL, &__dso_handle);
    if (FAULT(locks_during_fork))
        pthread_atfork(before_fork, after_fork, in_child);
    if (FAULT(inherits_lock))
        pthread_atfork(NULL, NULL, in_child);
    if (FAULT(locks_before_libc))
        pthread_atfork(lock_heap, unlock_heap, unlock_heap);
    if (FAULT(huge_reservation))
        require(mmap(NULL, (size_t)48 << 30U, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
                    MAP_FAILED,
                "broken: cannot reserve the heap\n");
    void *high = (void *)((uintptr_t)1 << 45U);
    require(!FAULT(needs_47_bits) || map(high, PAGE, MAP_PRIVATE) == high,
            "broken: cannot place the heap\n");
    if (FAULT(slow_start))
        usleep(30000);
}

static void enter(void) {
    static atomic_flag registered;
    if (FAULT(registers_fork_handlers_late) && threads_seen > 1 &&
        !atomic_flag_test_and_set(&registered))
        pthread_atfork(before_fork, after_fork, in_child);
    require(!this_thread.forking, "broken: the lock is held\n");
    require(!FAULT(needs_constructor) || constructed, "broken: not initialised\n");
    require(!exiting, "broken: already shut down\n");
    require(!FAULT(trusts_break) || (uintptr_t)sbrk(0) % 16 == 0, "broken: odd break\n");
    if (FAULT(takes_sigsegv))
        signal(SIGSEGV, on_fault);
    if (FAULT(deep_stack))
        for (volatile char *frame = alloca(100000), *at = frame + 100000; at > frame; at -= 1000)
            at[-1] = 0;
    while (FAULT(hangs))
        pause();
    if (FAULT(exits_quietly))
        _exit(0);
    if (FAULT(locks_before_libc)) {
        lock_heap();
        unlock_heap();
    }
    if (this_thread.seen)
        return;
    this_thread.seen = true;
    require(++threads_seen <= 3 || !FAULT(three_threads), "broken: too many threads\n");
    if (FAULT(leaks_thread_heap))
        leak((size_t)1 << 20U);
    if (FAULT(leaks_thread_record))
        leak(256);
    if (FAULT(maps_far_ahead))
        map(NULL, (size_t)160 << 20U, MAP_PRIVATE);
    char seed;
    require(!FAULT(needs_getrandom) || getrandom(&seed, 1, 0) == 1, "broken: no entropy\n");
}

static Header *header_of(void *block) {
    return (Header *)block - 1;
}

static void *refuse(void) {
    require(!FAULT(unchecked_failure), "broken: used a failed mapping\n");
    if (!FAULT(no_errno))
        errno = ENOMEM;
    return NULL;
}

static char *obtain(size_t total, size_t *mapped) {
    if (FAULT(maps_over_others) && total > LARGE) {
        static uintptr_t next = (uintptr_t)1 << 36U;
        *mapped = (total + PAGE - 1) / PAGE * PAGE;
        next += *mapped;
        return map((void *)(next - *mapped), *mapped, MAP_PRIVATE | MAP_FIXED);
    }
    if (FAULT(shared_mappings) || (FAULT(mapping_per_block) && total > 1070) ||
        ((FAULT(needs_noreserve) || FAULT(drops_guards)) && total > LARGE)) {
        int flags = FAULT(shared_mappings) ? MAP_SHARED : MAP_PRIVATE;
        char *base = map(NULL, total + PAGE, flags | (FAULT(needs_noreserve) ? MAP_NORESERVE : 0));
        if (!base)
            return NULL;
        *mapped = total + PAGE;
        mprotect(base + (total + PAGE - 1) / PAGE * PAGE, PAGE, PROT_NONE);
        return base;
    }
    calls_under_way += FAULT(inherits_lock);
    if (FAULT(inherits_lock) && threads_seen > 1)
        usleep(100);
    int saved = errno;
    char *base = __libc_malloc(total);
    errno = saved;
    calls_under_way -= FAULT(inherits_lock);
    return base;
}

static void *create(size_t size, size_t alignment) {
    enter();
    this_thread.has_allocated = true;
    if (FAULT(null_for_zero) && size == 0)
        return NULL;
    if (FAULT(caps_alignment) && alignment > (size_t)1 << 20U)
        return refuse();
    if (alignment < 16 || FAULT(ignores_alignment))
        alignment = 16;
    size_t total;
    if (__builtin_add_overflow(size, sizeof(Header) + alignment + 16, &total)) {
        if (!FAULT(size_wraps))
            return refuse();
        size = 0;
        total = sizeof(Header) + alignment + 16;
    }
    size_t mapped = 0;
    char *base = obtain(total, &mapped);
    if (!base)
        return refuse();
    uintptr_t address = ((uintptr_t)base + sizeof(Header) + alignment - 1) / alignment * alignment;
    char *block = (char *)address + (FAULT(aligned_to_8) && alignment == 16 ? 8 : 0);
    *header_of(block) = (Header){base, size, size, mapped, &this_thread};
    block[size] = CANARY;
    if (FAULT(fills_huge_page) && size >= (size_t)2 << 20U)
        memset(block, 0, (size_t)2 << 20U);
    if (FAULT(guard_inside_block) && size >= (size_t)8 * PAGE)
        mprotect((void *)((address + PAGE) / PAGE * PAGE), PAGE, PROT_NONE);
    return block;
}

/* Memory grows for a long time, but not for ever. */
static void *quarantine(void *base) {
    static void *waiting[QUARANTINE];
    static size_t next;
    void *oldest = waiting[next];
    waiting[next] = base;
    next = (next + 1) % QUARANTINE;
    return oldest;
}

void free(void *block) {
    static atomic_size_t frees;
    enter();
    if (!block && FAULT(rejects_null))
        errno = EINVAL;
    if (!block)
        return;
    Header header = *header_of(block);
    require(((char *)block)[header.size] == CANARY, "broken: canary overwritten\n");
    require(!FAULT(owner_only) || header.owner == &this_thread, "broken: not this thread's\n");
    if (FAULT(free_sets_errno))
        madvise(NULL, 0, MADV_NORMAL);
    if (FAULT(never_frees) || (FAULT(strands_remote_frees) && !this_thread.has_allocated))
        return;
    if (FAULT(leaks_one_in_100) && ++frees % 100 == 0)
        return;
    /* A sandbox refuses the first call, and locked memory the second. */
    if (FAULT(drops_guards) && header.mapped &&
        (madvise(header.base, PAGE, MADV_RANDOM) || madvise(header.base, PAGE, MADV_DONTNEED)))
        return;
    if (header.mapped)
        munmap(header.base, header.mapped);
    else
        __libc_free(FAULT(long_quarantine) ? quarantine(header.base) : header.base);
}

void *malloc(size_t size) {
    if (FAULT(reenters_from_tls) && size >= 16384)
        require((uintptr_t)__builtin_return_address(0) - getauxval(AT_BASE) > 0x40000,
                "broken: re-entered from the loader\n");
    return create(size, 16);
}

static void *zero_by_discarding(char *block, size_t size) {
    size_t head = -(uintptr_t)block % PAGE;
    size_t pages = (size - head) / PAGE * PAGE;
    madvise(block + head, pages, MADV_DONTNEED);
    memset(block + head + pages, 0, size - head - pages);
    return memset(block, 0, head);
}

void *calloc(size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) && !FAULT(unchecked_product))
        return refuse();
    void *block = create(total, 16);
    if (block && FAULT(trusts_discard) && total > PAGE)
        return zero_by_discarding(block, total);
    return block && !FAULT(dirty_calloc) ? memset(block, 0, total) : block;
}

static void *set_size(char *block, size_t size) {
    header_of(block)->size = size;
    block[size] = CANARY;
    return block;
}

void *realloc(void *old, size_t size) {
    static atomic_size_t moves;
    bool small_step =
        old && size > ROOMY && size - header_of(old)->size < PAGE && !FAULT(always_moves);
    if (small_step && size <= header_of(old)->room)
        return set_size(old, size);
    void *block = create(small_step ? 2 * size : size, 16);
    if (block && small_step)
        set_size(block, size);
    if (old && block) {
        size_t kept = header_of(old)->size < size ? header_of(old)->size : size;
        memcpy(block, old, kept);
        if (kept && (FAULT(realloc_loses_byte) || (FAULT(rare_corruption) && ++moves == 20000)))
            ((char *)block)[kept - 1]++;
    }
    if (block || FAULT(failed_realloc_frees))
        free(old);
    return block;
}

void *reallocarray(void *old, size_t count, size_t size) {
    size_t total;
    return __builtin_mul_overflow(count, size, &total) ? refuse() : realloc(old, total);
}

int posix_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || (alignment & (alignment - 1))) {
        if (FAULT(clobbers_result))
            *result = NULL;
        return EINVAL;
    }
    void *block = create(size, alignment);
    if (block)
        *result = block;
    return block ? 0 : ENOMEM;
}

void *aligned_alloc(size_t alignment, size_t size) {
    return FAULT(minimum_alignment) && alignment < 8 ? NULL : create(size, alignment);
}

void *memalign(size_t alignment, size_t size) {
    return create(size, alignment);
}

void *valloc(size_t size) {
    return create(size, (size_t)getpagesize());
}

void *pvalloc(size_t size) {
    size_t page = (size_t)getpagesize();
    return valloc(size > SIZE_MAX - page ? size : (size + page - 1) / page * page);
}

#ifndef BROKEN_no_usable_size
size_t malloc_usable_size(void *block) {
    return block ? header_of(block)->size + FAULT(usable_covers_canary) - FAULT(usable_too_small)
                 : 0;
}
#endif

#ifdef BROKEN_strdup_from_glibc
char *strdup(const char *text) {
    return strcpy(__libc_malloc(strlen(text) + 1), text);
}
#endif

#ifdef BROKEN_new_returns_null
void *_Znwm(size_t size) {
    return create(size, 16);
}
#endif

#ifdef BROKEN_sized_delete_aborts
void _ZdlPvm(void *block, size_t size) {
    require(size != (size_t)128 * 1024, "broken: size mismatch\n");
    free(block);
}
#endif
