/* `dangling PLACE SIZE [other_user]` frees a block while one pointer to it stays in PLACE, and says
 * whether the block's pages are handed out again. It then drops the pointer and says so once more,
 * which shows that nothing else kept the pages. Apart from that pointer, the program knows the
 * address only in disguise. Built with BY_BYTES, it looks at the block's bytes and not its pages.
 */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noinline))
#define DISGUISE 0x5a5a5a5a5a5a5a5aUL
enum { CHURNED_PAGES = 6000, THREAD_STACK = 256 * 1024 };

#ifdef BY_BYTES
#define GRAIN 1
#define ROUNDS (size < 1000 ? 6000 : 400)
#else
#define GRAIN page
#define ROUNDS ((CHURNED_PAGES - 1) / ((size + page - 1) / page) + 1)
#endif

static const char *place;
static size_t size, page;
static volatile uintptr_t disguised;
static void *volatile last_kept;
static volatile uintptr_t global;
static _Thread_local volatile uintptr_t thread_local;
static atomic_bool holding, dropping;

static bool in(const char *name) {
    return strcmp(place, name) == 0;
}

static bool has(const char *word) {
    return strstr(place, word) != NULL;
}

static void *map(size_t length, int sharing) {
    return mmap(NULL, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
}

APART static void wipe_stack(void) {
    char junk[32 * 1024];
    explicit_bzero(junk, sizeof junk);
}

APART static void allocate_victim(void) {
    disguised = (uintptr_t)malloc(size) ^ DISGUISE;
}

APART static void free_victim(void) {
    free((void *)(disguised ^ DISGUISE));
}

APART static void store(volatile uintptr_t *slot, size_t offset) {
    *slot = (disguised ^ DISGUISE) + offset;
}

APART static bool overlaps_victim(void *block) {
    uintptr_t victim = (disguised ^ DISGUISE) / GRAIN, first = (uintptr_t)block / GRAIN;
    return first <= victim + (size - 1) / GRAIN && victim <= first + (size - 1) / GRAIN;
}

static const char *fate(void) {
    for (size_t round = 0; round < ROUNDS; round++) {
        void *block = malloc(size);
        bool reused = overlaps_victim(block);
        if (GRAIN != 1 || round % 4 != 0) { /* Keeping some brings every free place into use. */
            free(block);
        } else {
            last_kept = block;
        }
        if (reused) {
            return "reused";
        }
        wipe_stack();
    }
    return "kept";
}

static void *hold(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    if (in("deaf_thread")) {
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &(uint64_t){UINT64_MAX}, NULL, sizeof(uint64_t));
    }
    if (in("thread_register")) {
        uintptr_t pointer = disguised ^ DISGUISE;
        for (holding = true; !dropping;) {
            __asm__ volatile("" : "+r"(pointer));
        }
    } else {
        volatile uintptr_t slot = 0;
        if (in("thread_stack")) {
            store(&slot, 0);
        }
        for (holding = true; !dropping;) {
            usleep(1000);
        }
    }
    return unused;
}

static void keep_in_thread(void) {
    allocate_victim();
    void *stack = map(THREAD_STACK, MAP_PRIVATE);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, THREAD_STACK);
    pthread_t thread;
    pthread_create(&thread, &attributes, hold, NULL);
    while (!holding) {
        usleep(1000);
    }
    free_victim();
    wipe_stack();
    printf("%s ", fate());
    if (!in("deaf_thread") && setuid(getuid()) != 0) { /* This needs glibc's own signal. */
        abort();
    }
    dropping = true;
    pthread_join(thread, NULL);
    munmap(stack, THREAD_STACK);
}

/* Its neighbours stay, so that its page is still scanned once it has been freed. */
static void *block_among_others(void) {
    void *blocks[200];
    for (size_t i = 0; i < 200; i++) {
        blocks[i] = malloc(48);
    }
    return blocks[199];
}

/* Maps a page where a freed block used to be, with a live one beyond it. */
static void *map_among_aliases(void) {
    static void *volatile beyond;
    void *gone = malloc(256 * page);
    volatile uintptr_t address = (uintptr_t)gone;
    beyond = malloc(256 * page);
    free(gone);
    void *got = // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the address is used
        mmap((void *)address, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if ((uintptr_t)got != address || beyond == NULL) {
        abort();
    }
    return got;
}

static volatile uintptr_t *slot_off_the_stack(void) {
    if (in("heap") || in("large_block")) {
        size_t words = in("heap") ? 6 : page;
        uintptr_t *block = calloc(words, sizeof *block);
        return &block[words / 2];
    }
    if (in("shared_among_aliases")) {
        return map_among_aliases();
    }
    if (in("no_access_block")) {
        return memset(aligned_alloc(page, page), 0, page);
    }
    if (has("mapping") || has("read_only") || has("no_access")) {
        return map(page, has("shared") ? MAP_SHARED : MAP_PRIVATE);
    }
    return in("thread_local") ? &thread_local : &global;
}

static void keep_in_memory(void) {
    volatile uintptr_t on_stack = 0;
    void *doomed = in("freed_block") ? block_among_others() : NULL;
    volatile uintptr_t *slot = doomed ? doomed : in("stack") ? &on_stack : slot_off_the_stack();
    allocate_victim(); /* It comes last, so that no live block hems its pages in. */
    store(slot, in("last_byte") ? size - 1 : 0);
    bool is_protected = has("read_only") || has("no_access");
    if (is_protected) {
        mprotect((void *)slot, page, has("read_only") ? PROT_READ : PROT_NONE);
    } else if (doomed != NULL) {
        free(doomed);
        slot = &global;
    } else if (in("nowhere") || in("no_descriptors")) {
        *slot = 0;
    }
    free_victim();
    wipe_stack();
    printf("%s ", fate());
    if (has("no_access") && access((const char *)slot, F_OK) != 0 && errno != EFAULT) {
        abort(); /* The reclaimer has left the page readable. */
    }
    if (is_protected) {
        mprotect((void *)slot, page, PROT_READ | PROT_WRITE);
    }
    *slot = 0;
}

static void *run(void *unused) {
    if (in("thread_stack") || in("thread_register") || in("deaf_thread")) {
        keep_in_thread();
    } else {
        keep_in_memory();
    }
    wipe_stack();
    puts(fate());
    exit(0);
    return unused;
}

static void *run_after(void *thread) {
    pthread_join((pthread_t)thread, NULL);
    return run(NULL);
}

int main(int count, char **arguments) {
    if (count < 3) {
        return 2;
    }
    place = arguments[1];
    size = strtoul(arguments[2], NULL, 10);
    page = (size_t)getpagesize();
    setvbuf(stdout, NULL, _IONBF, 0);
    wipe_stack(); /* Its first call binds a symbol, which saves registers below what it wipes. */
    const size_t too_large_to_read = 1UL << 34;
    if (in("no_access_beside_reservation") &&
        mmap(NULL, too_large_to_read, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
            MAP_FAILED) {
        return 3;
    }
    if (in("no_descriptors")) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    } else if (count > 3 && setuid(65534) != 0) {
        return 3;
    } else if (in("global_without_main_thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, run_after, (void *)pthread_self());
        pthread_exit(NULL);
    }
    run(NULL);
}
