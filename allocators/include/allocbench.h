/* The allocbench plugin interface.
 *
 * A plugin defines the ab_plugin_* functions and may use every service below. The core turns them
 * into the malloc family and the C++ operators. Both are linked with link-time optimisation, so a
 * plugin's fast path is inlined into malloc and free. No service allocates from the heap or
 * changes errno. Later versions of this header only add to it. */
#ifndef ALLOCBENCH_H
#define ALLOCBENCH_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#include <atomic>
using std::atomic_flag;
using std::memory_order_relaxed;
#define AB_ATOMIC(type) std::atomic<type>
extern "C" {
#else
#include <stdatomic.h>
#define AB_ATOMIC(type) _Atomic type
#endif

#define AB_INTERFACE_VERSION 2

#define AB_MIN_ALIGNMENT ((size_t)16)
#define AB_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define AB_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* Keeps a refill or a system call out of the inlined fast path. Do not add `cold` to a function
 * that returns: GCC 12 then optimises the fast path after the call for size as well. */
#define AB_SLOW __attribute__((noinline))
/* Makes an extra symbol of the plugin visible to programs. */
#define AB_EXPORT __attribute__((visibility("default")))

#pragma GCC visibility push(hidden)

/* ---- What a plugin must define ---- */

/* Runs once, before any other hook and possibly before libc's constructors. Options are already
 * parsed. An allocation made from inside it fails. */
void ab_plugin_init(void);

/* Returns a block, or NULL. `size` may be 0 and is at most PTRDIFF_MAX. `alignment` is a power of
 * two from AB_MIN_ALIGNMENT to 2^62. With `zeroed`, the first `size` bytes must read as zero. */
void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed);

/* Frees a block, and must preserve errno. `block` is never NULL, but it may be any other pointer
 * that the program passed. */
void ab_plugin_release(void *block);

/* Returns how many bytes of a live block the program may use, or AB_NOT_A_BLOCK for any other
 * pointer. */
size_t ab_plugin_usable_size(const void *block);
#define AB_NOT_A_BLOCK SIZE_MAX

/* ---- What a plugin may define ----
 * The build fails if a function that nothing calls has a name that resembles one of these. */

/* Resizes a live block more cheaply than by copying, and returns its address. If it returns NULL,
 * the core allocates a new block, copies and releases the old one. `size` is never 0. Without this
 * hook and ab_plugin_release_sized, the core asks for ab_growth_room(size) bytes when a block of 16
 * KiB or more grows by a small step, and leaves it in place while it fits. */
void *ab_plugin_resize(void *block, size_t size);

/* Called instead of ab_plugin_allocate when realloc must move a block that is growing in small
 * steps. Returns a block of `size` bytes, with the minimum alignment, that ab_plugin_resize can
 * later extend in place to `room` bytes. `room` is ab_growth_room(size), so the copying adds up to
 * a constant multiple of the final size. After NULL, the core calls ab_plugin_allocate. */
void *ab_plugin_allocate_growing(size_t size, size_t room);

/* How far a growing block should be able to extend before it has to move again. */
static inline size_t ab_growth_room(size_t size) {
    return size <= PTRDIFF_MAX / 2 ? size + size / 2 : size;
}

/* Serves malloc_trim: gives the kernel whatever free memory can go back, and returns whether there
 * was any. Other threads may be inside the allocator. */
bool ab_plugin_trim(void);

/* The figures behind mallinfo, mallinfo2, malloc_stats and malloc_info. */
typedef struct {
    size_t used_bytes;    /* live blocks in the heap, each with its rounding and its canaries */
    size_t free_bytes;    /* memory that the heap holds for reuse, or in quarantine */
    size_t mapped_bytes;  /* live blocks that have a mapping of their own */
    size_t mapped_blocks; /* how many of those there are */
} ab_usage;

/* Adds the plugin's heap to `usage`, which already counts the core's large objects and a backing
 * allocator. Work the figures out here, from the metadata, so that the fast path counts nothing.
 * They should be exact when no other thread is allocating. */
void ab_plugin_usage(ab_usage *usage);

/* Serves sized delete and free_sized, with the size and alignment that the program claims. The
 * default ignores both and calls ab_plugin_release. */
void ab_plugin_release_sized(void *block, size_t size, size_t alignment);

/* After ab_watch_operators, these run when operator new has allocated a block, and before operator
 * delete frees one. The first may run twice for a block, and its last call counts. Neither runs in
 * a program that replaces one of the basic operators. */
void ab_plugin_after_new(void *block, bool is_array);
void ab_plugin_before_delete(void *block, bool is_array);
void ab_watch_operators(void); /* call from ab_plugin_init */

/* These run on a thread when it takes a state (see ab_threads_enable), and when it starts to exit.
 * Late destructors may still use the state after that. */
typedef struct ab_thread ab_thread;
void ab_plugin_thread_start(ab_thread *thread);
void ab_plugin_thread_exit(ab_thread *thread);

/* All three run while the forking thread holds every ab_lock. In the child, the core has already
 * reseeded its random streams. */
void ab_plugin_fork_prepare(void);
void ab_plugin_fork_parent(void);
void ab_plugin_fork_child(void);

/* Runs at normal exit, before the counters are published. Other threads may still be running. */
void ab_plugin_exit(void);

/* Returns the kind of misuse that a fault at `address` shows, or NULL if the fault has nothing to
 * do with the heap. It runs in a signal handler, once the plugin has called ab_catch_faults. */
const char *ab_plugin_classify_fault(const void *address);

/* Fills in the block of a report that names none, if one lies at or near the address. It runs only
 * where stacks are enabled. It may run in a signal handler, and must take no lock. */
typedef struct ab_misuse ab_misuse;
void ab_plugin_describe(ab_misuse *misuse);

/* Runs between a report's line and the abort, to add what the plugin knows of the address. May run
 * in a signal handler, and must take no lock. */
void ab_plugin_explain(const void *address);

/* For a function that a plugin exports itself, which a program may call before its first malloc.
 * Starts the allocator if necessary. It returns false only from inside start-up. */
bool ab_ensure_started(void);

/* ---- Read-only data ----
 * A variable whose struct type is marked AB_OWN_PAGES has its pages to itself. After
 * ab_make_read_only, a stray write to it faults. Both do nothing unless the plugin is named in
 * CMake's ALLOCBENCH_HARDENED. */

#if !defined(AB_HARDENED)
#define AB_OWN_PAGES
#elif defined(__x86_64__)
#define AB_OWN_PAGES __attribute__((aligned(4096)))
#else
#define AB_OWN_PAGES __attribute__((aligned(65536)))
#endif
void ab_make_read_only(void *variable, size_t size);

/* ---- Options ----
 * The plugin's options.def declares each one with either of
 *     AB_OPTION(name, default, minimum, maximum, "meaning")
 *     AB_CHOICE(name, "default", "first|second|third", "meaning")
 * and reads it as ab_options.name. A choice holds its position in the list.
 *     AB_PRESET(name, "option=value,option=value", "meaning")
 * names a set of values. <ALLOCATOR>_PRESET=name applies it before any other variable. */

#ifndef AB_OPTIONS_FILE /* the build names a file with the core's options and the plugin's */
#define AB_OPTIONS_FILE "../core/options.def"
#endif

struct AB_OWN_PAGES ab_options {
#define AB_OPTION(name, initial, minimum, maximum, meaning) uint64_t name;
#define AB_CHOICE(name, initial, choices, meaning) uint64_t name;
#define AB_PRESET(name, settings, meaning)
#include AB_OPTIONS_FILE
#undef AB_OPTION
#undef AB_CHOICE
#undef AB_PRESET
};
extern struct ab_options ab_options;

/* Whether a choice has the named value. Compares strings, so keep it off the fast path. */
#define AB_CHOSEN(name, value) ab_option_is(&ab_options.name, value)
bool ab_option_is(const uint64_t *option, const char *value);

/* ---- Reports ---- */

#define AB_DOUBLE_FREE "double free"
#define AB_INVALID_FREE "invalid free"
#define AB_HEAP_OVERFLOW "heap overflow"
#define AB_WRITE_AFTER_FREE "write after free"
#define AB_USE_AFTER_FREE "use after free"

/* Writes "allocbench: <allocator>: <kind> at <address>" and aborts. */
void ab_report(const char *kind, const void *address) __attribute__((noreturn, cold));

/* Does the same where the call that is being served is itself the misuse. */
void ab_report_call(const char *kind, const void *address) __attribute__((noreturn, cold));

/* All that is known of a misuse. Only the kind and the address are required. */
struct ab_misuse {
    const char *kind;
    const void *address;
    const void *block;
    size_t size;        /* of the block */
    const void *damage; /* the first byte that was changed */
    bool freed;         /* the block was already free */
    bool size_is_limit; /* the block may have been smaller */
    bool by_culprit;    /* the present call is the misuse, and has not merely noticed it */
};

/* Writes a report and returns, so the plugin must abort if it cannot carry on. */
void ab_write_report(ab_misuse misuse);

/* Reports a double or an invalid free. Returns only with the free_checks option off, and the
 * caller must then ignore the request. */
void ab_report_bad_free(const void *address, bool already_freed);

/* Writes "allocbench: <allocator>: note: <text>" and carries on. */
void ab_note(const char *text);

/* Writes the note the first time that this line of code runs. */
#define AB_NOTE_ONCE(text)                                                                         \
    do {                                                                                           \
        static atomic_flag ab_noted = ATOMIC_FLAG_INIT;                                            \
        if (!atomic_flag_test_and_set(&ab_noted)) {                                                \
            ab_note(text);                                                                         \
        }                                                                                          \
    } while (0)

/* Writes one line and exits with status 71. Use it for a failure that the program did not cause. */
void ab_fail(const char *text) __attribute__((noreturn, cold));

/* Routes SIGSEGV and SIGBUS through ab_plugin_classify_fault. Faults that it does not claim go to
 * the previous handler, and a handler that the program installs later replaces this one. */
void ab_catch_faults(void);

/* A plugin can keep call stacks, to print them from ab_plugin_explain. Call ab_stacks_enable from
 * ab_plugin_init first. Every report then gives its process, its block and its own stack too. A
 * capture may take the loader's lock, so hold no other during one. */
typedef struct {
    int depth;
    void *frames[31];
} ab_stack;

void ab_stacks_enable(void);
void ab_stack_capture(ab_stack *stack);
/* Writes "<title>:" and a line for each frame. An empty stack writes nothing. */
void ab_stack_print(const char *title, const ab_stack *stack);
/* Whether a signal's frame is on the calling thread's stack. It takes the same lock as a capture.
 */
bool ab_in_signal_handler(void);

/* ---- Counters ----
 * The core appends the counters to the file that ALLOCBENCH_COUNTERS names, at exit and whenever
 * ab_publish_counters is called. They restart from zero in the child of a fork. An update is an
 * atomic addition, which is too slow for a fast path. */

typedef struct {
    const char *name;
    AB_ATOMIC(uint64_t) value;
} ab_counter;

#define AB_COUNTER(name)                                                                           \
    static ab_counter name __attribute__((used, section("ab_counters"), aligned(16))) = {#name, 0}

static inline void ab_count(ab_counter *counter, uint64_t amount) {
    atomic_fetch_add_explicit(&counter->value, amount, memory_order_relaxed);
}

/* Adds one point to every counter's time series. */
void ab_publish_counters(void);

/* ---- Locks ----
 * The core holds every lock across fork. While holding one, take only locks that were initialised
 * before it; the core's own come first. Initialise locks in ab_plugin_init. */

typedef struct ab_lock {
    pthread_mutex_t mutex;
    struct ab_lock *earlier;
} ab_lock;

void ab_lock_init(ab_lock *lock);
void ab_lock_acquire(ab_lock *lock);
void ab_lock_release(ab_lock *lock);

/* ---- Randomness ---- */

/* Fills a buffer with key material. It comes from getrandom, or from a key drawn at start-up if a
 * sandbox refuses that call. If the seed option is set, it is derived from the seed instead. */
void ab_secret(void *buffer, size_t size);

/* A PCG-XSH-RR generator: fast and statistically good, but not cryptographic. */
typedef struct {
    uint64_t state;
    uint64_t increment;
} ab_rng;

void ab_rng_seed(ab_rng *rng);

static inline uint32_t ab_random(ab_rng *rng) {
    uint64_t state = rng->state;
    rng->state = state * 6364136223846793005ULL + rng->increment;
    uint32_t mixed = (uint32_t)(((state >> 18) ^ state) >> 27);
    unsigned rotation = (unsigned)(state >> 59);
    return (mixed >> rotation) | (mixed << (-rotation & 31));
}

/* Returns a number below `bound`. Its bias is at most bound / 2^32. */
static inline uint32_t ab_random_below(ab_rng *rng, uint32_t bound) {
    return (uint32_t)(((uint64_t)ab_random(rng) * bound) >> 32);
}

/* ---- Pages ---- */

extern size_t ab_page_size;

/* `alignment` is a power of two. */
static inline size_t ab_round_up(size_t value, size_t alignment) {
    return (value + alignment - 1) & ~(alignment - 1);
}

/* Addresses and sizes here are whole pages. ab_map gives zeroed memory, or NULL. */
void *ab_map(size_t size);
void ab_unmap(void *start, size_t size);

/* Maps zeroed pages, without huge pages, exactly at `start`. It never replaces a mapping: it fails
 * if one is in the way. Use it to map only the used parts of a region, in place of ab_region_grow.
 * The parts that stay unmapped are inaccessible, and count against no limit. */
bool ab_map_at(void *start, size_t size);

/* Replaces the plugin's own private pages with zeroed, usable ones. This lifts guard markers and
 * protection with a plain mmap, so it works in a sandbox that refuses ab_unmark. It may split a
 * mapping in three. */
bool ab_map_again(void *start, size_t size);

/* ab_discard gives back the physical pages, even locked ones. ab_prefault faults pages in with one
 * call. Both are hints, and may do nothing. */
void ab_discard(void *start, size_t size);
void ab_prefault(void *start, size_t size);

/* Makes usable private pages read as zero: by giving them back, or else by writing to them. */
void ab_zero_pages(void *start, size_t size);

/* Whether mapped pages count against a limit even while they are untouched or marked, as they do
 * under ulimit -d, strict overcommit and mlockall. A plugin should then map little ahead and pack
 * its blocks closely. This reads a flag, which can turn true as more is mapped. */
bool ab_addresses_are_charged(void);

/* vm.max_map_count as it was at start-up, since a sandbox may forbid reading it later. */
extern size_t ab_max_mappings;

/* ---- Guards ----
 * Guard markers make pages inaccessible without adding a mapping. They can stop working at any
 * time, because a sandbox refuses them or because the program has locked its memory. mprotect is
 * the fallback. It adds mappings, so the core limits it to a budget. */

/* Makes pages inaccessible for good. If neither way is left, it says so once, leaves the pages as
 * they are and returns false. */
bool ab_guard(void *start, size_t size);

/* Takes one guard from the same budget, for a plugin that guards pages by leaving them unmapped.
 * When the budget has run out, it says so once and returns false. */
bool ab_guard_reserve(void);

typedef enum { AB_NO_BARRIER, AB_BY_MARKERS, AB_BY_PROTECTION } ab_barrier;

/* Discards usable private pages and makes them inaccessible until ab_unseal. It returns the way
 * that worked. If neither did, it says so once, and the pages are zeroed but stay accessible. */
ab_barrier ab_seal(void *start, size_t size);

/* Takes the range that was sealed and what ab_seal returned, and makes the pages usable and
 * zeroed. It fails only if the process has run out of memory or mappings. */
bool ab_unseal(void *start, size_t size, ab_barrier barrier);

/* These use markers alone, with no fallback, so any call may fail. ab_mark discards private
 * contents. ab_unmark makes marked pages usable again, and leaves the others in the range alone. If
 * ab_mark fails at a locked page, the pages before that one may have been marked. */
bool ab_mark(void *start, size_t size);
bool ab_unmark(void *start, size_t size);

/* ---- Regions ----
 * A region is a contiguous range at a random address, far from the kernel's own placements. Only
 * the part in use is mapped, so a large capacity costs no address space. */

typedef struct {
    char *base;
    size_t capacity;
    AB_ATOMIC(size_t) mapped;
} ab_region;

/* Call from ab_plugin_init. The base is aligned to AB_REGION_ALIGNMENT. The capacity may come out
 * below the one asked for, where addresses are short or RLIMIT_AS is set. */
void ab_region_open(ab_region *region, size_t capacity);
#define AB_REGION_ALIGNMENT ((size_t)1 << 22)

/* Makes the first `size` bytes usable, zeroed where they are new. Thread-safe. */
bool ab_region_grow(ab_region *region, size_t size);

/* Returns zeroed memory that is aligned to a cache line and lies away from the heap, or NULL. It
 * can never be freed. */
void *ab_metadata(size_t size);
bool ab_is_metadata(const void *address);

/* ---- Per-thread state (opt-in) ----
 * A plugin's state is a struct that starts with an ab_thread, zeroed when it is created. It
 * outlives its thread: once that has ended, the next new thread takes it over as it stands. */

#define AB_MAX_THREADS 65536

struct ab_thread {
    ab_rng rng;  /* reseeded for each new owner, and after fork */
    uint32_t id; /* below AB_MAX_THREADS, and fixed */
    int32_t private_owner;
    ab_thread *private_next;
    bool private_retired;
};

/* Call from ab_plugin_init, with the size of the plugin's struct. */
void ab_threads_enable(size_t state_size);

/* The states made so far have the ids below ab_thread_count(). */
uint32_t ab_thread_count(void);
ab_thread *ab_thread_by_id(uint32_t id);

extern __thread ab_thread *ab_current_thread __attribute__((tls_model("initial-exec")));
ab_thread *ab_thread_attach(void);

/* Returns the calling thread's state, or NULL if it has none and none can be made. */
static inline ab_thread *ab_this_thread(void) {
    ab_thread *thread = ab_current_thread;
    return AB_LIKELY(thread != NULL) ? thread : ab_thread_attach();
}

/* ---- Large objects (opt-in) ----
 * Each object has a zeroed mapping of its own, which is unmapped on release. The core records it in
 * a table away from the heap. */

typedef enum { AB_LARGE_AT_START, AB_LARGE_AT_END } ab_large_placement;

void *ab_large_allocate(size_t size, size_t alignment, ab_large_placement placement);
/* Reports any pointer that is not a live large object. */
void ab_large_release(void *block);
size_t ab_large_usable_size(const void *block);
/* Remaps a live large object without copying it. If it returns NULL, nothing has changed. */
void *ab_large_resize(void *block, size_t size);

/* ---- A backing allocator (opt-in) ---- */

typedef struct {
    void *(*allocate)(size_t size);
    void *(*allocate_zeroed)(size_t count, size_t size);
    void *(*allocate_aligned)(size_t alignment, size_t size);
    void (*release)(void *block);
    size_t (*usable_size)(void *block);
} ab_backing;

/* Returns the malloc that would serve the program without this plugin. Call from ab_plugin_init.
 * Its functions are libc's or another library's, and so may change errno. malloc_trim and the
 * statistics calls then include that allocator. */
ab_backing ab_backing_open(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
