/* Address space, mappings and start-up: what a deployment must provide. */
#include "contract.h"

#include <sys/mman.h>

enum { DEFAULT_MAP_COUNT = 65530 };

static size_t address_space(void) {
    return proc_bytes("/proc/self/status", "VmSize");
}

static void *allocate_a_little(void *index) {
    exercise((uintptr_t)index, 200, 18);
    return NULL;
}

CASE(reserved_address_space) {
    allocate_a_little(NULL);
    double alone = (double)address_space() / (double)GIB;
    run_threads(8, allocate_a_little);
    measured(alone);
    ok("%.3f GiB with one thread, %.3f GiB after eight; vm.overcommit_memory is %ld", alone,
       (double)address_space() / (double)GIB, sysctl_value("/proc/sys/vm/overcommit_memory"));
}

ROLE(one_block) {
    free(allocate(100));
    ok("%.9f", now());
}

static int by_value(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

CASE(startup_time) {
    double times[21];
    for (size_t i = 0; i < COUNT(times); i++) {
        Outcome outcome = observe((Launch){.role = "one_block"});
        REQUIRE(outcome.succeeded, "%s", outcome.summary);
        times[i] = (strtod(outcome.result, NULL) - outcome.started) * 1e3;
    }
    qsort(times, COUNT(times), sizeof *times, by_value);
    measured(times[COUNT(times) / 2]);
    ok("%.2f ms (median of %zu; fastest %.2f ms)", times[COUNT(times) / 2], COUNT(times), times[0]);
}

/* Small live objects, chained through their first word so that no table is needed. */

static size_t chained_size(size_t index) {
    return 32 + index * 97 % 992;
}

static void *grow_chain(size_t bytes, size_t *count) {
    void *head = NULL;
    size_t live = 0;
    for (*count = 0; live < bytes; ++*count) {
        size_t size = chained_size(*count);
        void **block = malloc(size);
        REQUIRE(block, "malloc returned NULL with %zu MiB live and %zu mappings in use (limit %ld)",
                live / MIB, mapping_count(), sysctl_value("/proc/sys/vm/max_map_count"));
        *block = head;
        fill((void *)(block + 1), size - sizeof *block, *count);
        head = (void *)block;
        live += size;
    }
    return head;
}

static void free_chain(void *head, size_t count) {
    while (count-- > 0) {
        void **block = (void **)head;
        head = *block;
        verify((void *)(block + 1), chained_size(count) - sizeof *block, count);
        free((void *)block);
    }
}

static void require_memory(size_t bytes) {
    if (proc_bytes("/proc/meminfo", "MemAvailable") < bytes)
        skip("needs %zu GiB of available memory", bytes / GIB);
}

CASE(mappings_per_gib) {
    size_t count;
    free(allocate(1));
    size_t before = mapping_count();
    step("allocating 256 MiB of small objects");
    void *head = grow_chain(GIB / 4, &count);
    size_t after = mapping_count();
    free_chain(head, count);
    size_t per_gib = after > before ? 4 * (after - before) : 0;
    measured((double)per_gib);
    ok("%zu per GiB: %zu mappings at the start, %zu with 256 MiB live; vm.max_map_count is %ld",
       per_gib, before, after, sysctl_value("/proc/sys/vm/max_map_count"));
}

/* This is judged against the default limit, whatever this machine's is. */
CASE(live_4_gib) {
    enum { SPARE = 1000 };
    require_memory(10 * GIB);
    size_t count;
    step("allocating 4 GiB of small objects");
    void *head = grow_chain(4 * GIB, &count);
    size_t mappings = mapping_count();
    measured((double)mappings);
    REQUIRE(mappings + SPARE <= DEFAULT_MAP_COUNT,
            "%zu mappings in use, of the %d that the default vm.max_map_count allows", mappings,
            DEFAULT_MAP_COUNT);
    step("starting threads with 4 GiB live");
    run_threads(8, allocate_a_little);
    step("freeing 4 GiB of small objects");
    free_chain(head, count);
    ok("%zu objects in %zu mappings", count, mappings);
}

/* Limits on address space */

/* An emulator accepts the limit and ignores it. */
static void require_limit_in_force(size_t limit) {
    void *probe = mmap(NULL, limit, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (probe != MAP_FAILED)
        skip("address-space limits are not enforced here");
}

static void become_limited(const char *role) {
    step("starting under ulimit -v of 4 GiB");
    become((Launch){.role = role, .address_limit = 4 * GIB});
}

ROLE(work_in_4_gib) {
    require_limit_in_force(4 * GIB);
    size_t count;
    step("allocating 128 MiB of small objects and a block of 256 MiB, under ulimit -v of 4 GiB");
    void *head = grow_chain(128 * MIB, &count);
    char *large = allocate(256 * MIB);
    large[0] = large[256 * MIB - 1] = 1;
    step("allocating in eight threads, under ulimit -v of 4 GiB");
    run_threads(8, allocate_a_little);
    free(large);
    free_chain(head, count);
    ok("works, in %.2f GiB of address space", (double)address_space() / (double)GIB);
}

CASE(address_limit_4_gib) {
    become_limited("work_in_4_gib");
}

static void **exhaust(void **head, size_t size, size_t *total) {
    step("allocating blocks of %zu bytes until the 4 GiB limit is reached", size);
    for (;;) {
        errno = 0;
        void **block = malloc(size);
        if (!block)
            break;
        *block = (void *)head;
        head = block;
        *total += size;
        REQUIRE(*total < 4 * GIB, "malloc gave out more than the limit");
    }
    REQUIRE(errno == ENOMEM, "malloc(%zu) returned NULL with errno %d", size, errno);
    return head;
}

static void exhaust_and_recover(size_t smallest) {
    require_limit_in_force(4 * GIB);
    size_t total = 0;
    void **head = NULL;
    for (size_t size = 64 * MIB; size >= smallest; size /= 16)
        head = exhaust(head, size, &total);
    step("freeing everything, and allocating again");
    for (void **next; head; head = next) {
        next = (void **)*head;
        free((void *)head);
    }
    exercise(1, 200, 22);
    ok("NULL and ENOMEM after %zu MiB; works again after freeing", total / MIB);
}

ROLE(exhaust_large) {
    exhaust_and_recover(64 * MIB);
}

ROLE(exhaust_all) {
    require_memory(6 * GIB);
    exhaust_and_recover(64);
}

CASE(out_of_address_space) {
    become_limited("exhaust_large");
}

CASE(out_of_address_space_small) {
    become_limited("exhaust_all");
}

ROLE(work_a_little) {
    allocate_a_little(NULL);
    run_threads(2, allocate_a_little);
    ok("works");
}

static Outcome try_limit(size_t limit) {
    return observe((Launch){.role = "work_a_little", .address_limit = limit});
}

CASE(lowest_address_limit) {
    enum { LOWEST = 24, HIGHEST = 47 };
    Outcome outcome = try_limit((size_t)1 << HIGHEST);
    REQUIRE(outcome.succeeded, "under a limit of 128 TiB: %s", outcome.summary);
    unsigned works = HIGHEST;
    for (unsigned fails = LOWEST - 1; works - fails > 1;) {
        unsigned middle = (works + fails) / 2;
        Outcome attempt = try_limit((size_t)1 << middle);
        if (attempt.succeeded) {
            works = middle;
        } else {
            fails = middle;
            outcome = attempt;
        }
    }
    size_t limit = (size_t)1 << works;
    measured((double)limit / (double)MIB);
    if (works == LOWEST)
        ok("works in %zu MiB, the lowest tried", limit / MIB);
    ok("works in %zu %s; in half that: %s", limit / (limit < GIB ? MIB : GIB),
       limit < GIB ? "MiB" : "GiB", outcome.summary);
}

/* ulimit -v would not do here. It limits how much is mapped, and not where, so an allocator could
 * still spread itself over 47 bits of addresses. */
#define LOW_ADDRESSES (256 * GIB)

static void occupy_gap_below(Mapping mapping, void *context) {
    uintptr_t *covered = context;
    uintptr_t end = mapping.start - (mapping.is_stack ? 16 * MIB : 0); /* the stack must grow */
    if (end > *covered && (intptr_t)end > 0) { /* [vsyscall] lies among the kernel's addresses */
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
        if (mmap((void *)*covered, end - *covered, PROT_NONE, flags, -1, 0) == MAP_FAILED)
            skip("cannot occupy the high addresses: %s", strerror(errno));
    }
    if (mapping.end > *covered)
        *covered = mapping.end;
}

void occupy_high_addresses(void) {
    uintptr_t covered = LOW_ADDRESSES;
    visit_mappings(occupy_gap_below, &covered);
}

ROLE(work_in_low_addresses) {
    size_t count;
    void *head = grow_chain(32 * MIB, &count);
    exercise(1, 100, 22);
    run_threads(8, allocate_a_little);
    free_chain(head, count);
    ok("works");
}

CASE(address_space_39_bit) {
    ok("%s", observe((Launch){.role = "work_in_low_addresses"}).summary);
}

/* Addresses that are mapped but not used */

ROLE(fill_data_limit) {
    const size_t limit = 256 * MIB;
    if (mmap(NULL, limit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
        skip("the data limit is not enforced here");
    step("allocating blocks of up to 6,000 bytes under ulimit -d of 256 MiB");
    uint64_t random = 1;
    size_t total = 0;
    /* Shared memory is not counted as data, so an allocator may never meet the limit. */
    while (total < limit) {
        size_t size = 64 + next_random(&random) % 5937;
        errno = 0;
        char *block = hide(malloc(size));
        REQUIRE(block || errno == ENOMEM, "malloc returned NULL with errno %d", errno);
        if (!block)
            break;
        *block = 1;
        total += size;
    }
    measured((double)total / (double)MIB);
    (total >= limit / 2 ? ok : too_costly)("the program got %zu of the 256 MiB", total / MIB);
}

CASE(data_limit) {
    step("starting under ulimit -d of 256 MiB");
    become((Launch){.role = "fill_data_limit", .data_limit = 256 * MIB});
}

enum { HOLDERS = 4 };
static pthread_barrier_t all_holding;

static void *hold_small_blocks(void *index) {
    uint64_t random = (uintptr_t)index;
    for (size_t held = 0, size; held < 2 * MIB; held += size) {
        size = random_size(&random, 13);
        allocate_filled(size, 1);
    }
    pthread_barrier_wait(&all_holding);
    return NULL;
}

static void add_if_writable(Mapping mapping, void *total) {
    *(size_t *)total += mapping.writable ? mapping.end - mapping.start : 0;
}

/* Strict overcommit, mlockall and a core file all count writable mappings, touched or not. */
CASE(unused_addresses) {
    pthread_barrier_init(&all_holding, NULL, HOLDERS);
    step("allocating 2 MiB of small blocks in each of %d threads", HOLDERS);
    run_threads(HOLDERS, hold_small_blocks);
    size_t writable = 0;
    visit_mappings(add_if_writable, &writable);
    measured((double)writable / (double)MIB);
    (writable <= 512 * MIB ? ok : too_costly)("%zu MiB is mapped writable for 8 MiB of blocks",
                                              writable / MIB);
}
