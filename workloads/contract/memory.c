/* What realloc copies, and whether memory comes back. Each cost is a count of bytes, so no verdict
 * depends on the speed or the load of the machine. */
#include "contract.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <sys/mman.h>

static double in_mib(size_t bytes) {
    return (double)bytes / (double)MIB;
}

static size_t footprint_since(size_t before) {
    size_t after = footprint();
    return after > before ? after - before : 0;
}

/* Older linkers leave gaps of up to 2 MiB between libraries. mremap would move a growing block from
 * one gap to another for every page, which is no fault of the allocator's. The kernel fills the
 * highest gap that fits, so the gaps are closed once a piece lands below a much larger mapping. */
static void close_gaps_between_libraries(void) {
    const size_t large = 64 * MIB, piece = 64 * KIB;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *lowest = mmap(NULL, large, PROT_NONE, flags, -1, 0);
    if (lowest == MAP_FAILED)
        return;
    for (size_t closed = 0; closed < large; closed += piece)
        if ((uintptr_t)mmap(NULL, piece, PROT_NONE, flags, -1, 0) < (uintptr_t)lowest)
            break;
}

/* A block whose address changes counts as moved in full, since even mremap takes time in proportion
 * to its length. Growing by 3% or more at each move stays within the bound. */
CASE(realloc_growth) {
    enum { STEP = 64, MOVES_PER_BYTE = 36 };
    const size_t final_size = 16 * MIB;
    char *block = NULL;
    size_t moved = 0;
    close_gaps_between_libraries();
    step("growing one block to 16 MiB, %d bytes at a time", STEP);
    for (size_t size = 0; size < final_size; size += STEP) {
        uintptr_t old = (uintptr_t)block;
        block = reallocate(block, size + STEP);
        fill(block + size, STEP, size);
        moved += (uintptr_t)block != old ? size : 0;
        if (moved > MOVES_PER_BYTE * size + 4 * MIB) {
            measured((double)moved / (double)size);
            too_costly("%.0f MiB had been moved when the block reached %zu KiB", in_mib(moved),
                       size / KIB);
        }
    }
    for (size_t at = 0; at < final_size; at += STEP)
        verify(block + at, STEP, at);
    free(block);
    measured((double)moved / (double)final_size);
    ok("%.1f MiB moved on the way to 16 MiB", in_mib(moved));
}

static sem_t worked;

static void *work_then_sleep(void *index) {
    uint64_t random = (uintptr_t)index;
    for (int burst = 0; burst < 4; burst++) {
        void *blocks[120];
        for (size_t i = 0; i < COUNT(blocks); i++)
            blocks[i] = allocate_filled(random_size(&random, 16), i);
        for (size_t i = 0; i < COUNT(blocks); i++)
            free(blocks[i]);
    }
    sem_post(&worked);
    for (;;)
        pause();
}

CASE(idle_thread_pool) {
    enum { THREADS = 200 };
    sem_init(&worked, 0, 0);
    step("letting each of %d threads work, free everything and sleep", THREADS);
    for (size_t i = 0; i < THREADS; i++) {
        start_thread(work_then_sleep, (void *)i);
        while (sem_wait(&worked) != 0)
            continue;
        if (proc_bytes("/proc/self/status", "RssAnon") > 3 * GIB / 2)
            too_costly("memory passed 1.5 GiB with %zu threads", i + 1);
    }
    size_t idle = footprint();
    step("calling malloc_trim while the threads sleep");
    malloc_trim(0);
    size_t trimmed = footprint();
    measured(in_mib(trimmed));
    (trimmed <= 64 * MIB ? ok : too_costly)("%.0f MiB while idle, and %.0f MiB after malloc_trim",
                                            in_mib(idle), in_mib(trimmed));
}

enum { SMALL_BLOCKS = 32768, SMALL_SIZE = 1500 };
static void *small_blocks[SMALL_BLOCKS];

static void allocate_small_blocks(void) {
    for (size_t i = 0; i < SMALL_BLOCKS; i++)
        small_blocks[i] = allocate_filled(SMALL_SIZE, i);
}

CASE(trim_returns_memory) {
    enum { KEPT_EVERY = 4096 };
    size_t before = footprint();
    allocate_small_blocks();
    size_t peak = footprint_since(before);
    for (size_t i = 0; i < SMALL_BLOCKS; i++)
        if (i % KEPT_EVERY != KEPT_EVERY - 1)
            free(small_blocks[i]);
    step("calling malloc_trim with %d blocks still live", SMALL_BLOCKS / KEPT_EVERY);
    malloc_trim(0);
    size_t left = footprint_since(before);
    step("using the heap after malloc_trim");
    for (size_t i = KEPT_EVERY - 1; i < SMALL_BLOCKS; i += KEPT_EVERY) {
        verify(small_blocks[i], SMALL_SIZE, i);
        free(small_blocks[i]);
    }
    allocate_small_blocks();
    for (size_t i = 0; i < SMALL_BLOCKS; i++)
        free(small_blocks[i]);
    measured(in_mib(left));
    (left <= peak / 4 ? ok : too_costly)("%.1f MiB stayed, of %.1f MiB", in_mib(left),
                                         in_mib(peak));
}

CASE(sparse_large_blocks) {
    static const char setting[] = "/sys/kernel/mm/transparent_hugepage/enabled";
    char mode[64] = "";
    if (access(setting, R_OK) == 0)
        read_text(setting, mode, sizeof mode);
    if (strstr(mode, "[always]"))
        skip("this machine gives huge pages to every allocator, asked for or not");
    size_t before = footprint();
    for (size_t i = 0; i < 100; i++)
        fill(allocate((3 + i % 4) * MIB), KIB, i);
    size_t cost = footprint_since(before);
    /* A scratch buffer that is freed at once holds nothing, but the kernel still has to zero every
     * page that it gets. */
    for (size_t i = 0; i < 100; i++) {
        before = footprint();
        void *scratch = allocate((3 + i % 4) * MIB);
        fill(scratch, KIB, i);
        cost += footprint_since(before);
        free(scratch);
    }
    measured(in_mib(cost));
    (cost <= 32 * MIB ? ok : too_costly)("%.1f MiB", in_mib(cost));
}

/* The layout of struct mallinfo2, which older C libraries do not declare. */
typedef struct {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
} HeapInfo;

static double reported_in_use(void) {
    HeapInfo (*query)(void) = dlsym(RTLD_DEFAULT, "mallinfo2");
    if (!query)
        skip("this C library has no mallinfo2");
    HeapInfo info = query();
    return (double)(info.uordblks + info.hblkhd);
}

/* Rounding and padding may make the figure up to three times what was asked for. */
CASE(heap_statistics) {
    enum { LARGE_BLOCKS = 8 };
    void *large[LARGE_BLOCKS];
    double start = reported_in_use();
    allocate_small_blocks();
    double with_small = reported_in_use();
    for (size_t i = 0; i < LARGE_BLOCKS; i++)
        large[i] = allocate(i % 2 ? 7 * MIB : MIB);
    double with_all = reported_in_use();
    for (size_t i = 0; i < LARGE_BLOCKS; i++)
        free(large[i]);
    for (size_t i = 0; i < SMALL_BLOCKS; i++)
        free(small_blocks[i]);
    double small_share = (with_small - start) / (SMALL_BLOCKS * SMALL_SIZE);
    double large_share = (with_all - with_small) / (double)(32 * MIB);
    double left = (reported_in_use() - start) / (double)MIB;
    measured(small_share);
    REQUIRE(small_share >= 1 && small_share <= 3 && large_share >= 1 && large_share <= 3,
            "mallinfo2 counts %.2f times the bytes in small blocks, and %.2f times those in large "
            "ones",
            small_share, large_share);
    REQUIRE(left < 2, "mallinfo2 still counts %.0f MiB after everything is freed", left);
    ok("mallinfo2 follows the heap");
}
