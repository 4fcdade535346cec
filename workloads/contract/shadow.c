/* Random calls, checked against a model of what every live block should hold. Threads share the
 * model, so blocks are routinely resized and freed by a thread that did not allocate them. */
#include "contract.h"

#include <stdatomic.h>

enum { SLOTS = 8192 };

typedef struct {
    atomic_flag busy;
    void *block;
    size_t size;
    uint64_t tag;
} Slot;

static Slot slots[SLOTS];
static const EntryPoint *entries;
static size_t entry_count;
static bool has_usable_size;
static uint64_t seed;
static size_t calls_per_thread;

static size_t choose_size(uint64_t *random) {
    uint64_t odds = next_random(random) % 1000;
    return random_size(random, odds == 0 ? 23 : odds < 50 ? 17 : 11);
}

static void adopt(Slot *slot, const char *call, void *block, size_t size, uint64_t tag) {
    REQUIRE(size < 16 || (uintptr_t)block % 16 == 0, "%s returned %zu bytes not aligned to 16",
            call, size);
    REQUIRE(!has_usable_size || malloc_usable_size(block) >= size,
            "%zu bytes from %s have a usable size of %zu", size, call, malloc_usable_size(block));
    fill(block, size, tag);
    slot->block = block;
    slot->size = size;
    slot->tag = tag;
}

static void create(Slot *slot, uint64_t *random) {
    size_t choice = next_random(random) % (3 * entry_count);
    const EntryPoint *entry = &entries[choice < entry_count ? choice : 0];
    size_t size = choose_size(random);
    void *block = entry->allocate(size);
    REQUIRE(block, "%s returned NULL for %zu bytes", entry->name, size);
    REQUIRE((uintptr_t)block % entry->alignment == 0, "%s returned %zu bytes not aligned to %zu",
            entry->name, size, entry->alignment);
    if (entry->zeroed)
        verify_zero(block, size);
    adopt(slot, entry->name, block, size, next_random(random));
}

/* Half of all resizes are slight, since those are the ones done in place. */
static void resize(Slot *slot, uint64_t *random) {
    size_t nearby = slot->size + next_random(random) % 64;
    size_t size = next_random(random) % 2 && nearby > 32 ? nearby - 32 : choose_size(random);
    void *block = realloc(slot->block, size);
    REQUIRE(block, "realloc from %zu to %zu bytes returned NULL", slot->size, size);
    verify(block, size < slot->size ? size : slot->size, slot->tag);
    adopt(slot, "realloc", block, size, next_random(random));
}

static void destroy(Slot *slot) {
    verify(slot->block, slot->size, slot->tag);
    free(slot->block);
    slot->block = NULL;
    slot->size = 0;
}

static void *make_calls(void *index) {
    uint64_t random = seed * 1000 + (uintptr_t)index;
    random = next_random(&random);
    for (size_t call = 0; call < calls_per_thread;) {
        Slot *slot = &slots[next_random(&random) % SLOTS];
        if (atomic_flag_test_and_set(&slot->busy))
            continue;
        if (!slot->block)
            create(slot, &random);
        else if (next_random(&random) % 3 == 0)
            resize(slot, &random);
        else
            destroy(slot);
        atomic_flag_clear(&slot->busy);
        call++;
    }
    return NULL;
}

/* Each generation of threads inherits the live blocks of the one before. */
static void run_model(size_t generations, size_t threads, size_t calls) {
    const char *chosen = getenv("CONTRACT_SEED");
    uint64_t first_seed = chosen ? strtoull(chosen, NULL, 10) : 1;
    entry_count = entry_points(&entries);
    has_usable_size = allocator_defines("malloc_usable_size");
    calls_per_thread = calls / generations / threads;
    step("making random calls from seed %lu", first_seed);
    for (size_t generation = 0; generation < generations; generation++) {
        seed = first_seed * generations + generation;
        if (threads == 1)
            make_calls(NULL);
        else
            run_threads(threads, make_calls);
    }
    for (size_t i = 0; i < SLOTS; i++)
        destroy(&slots[i]);
    ok("%zu calls from seed %lu agreed with the model", calls, first_seed);
}

CASE(shadow_model) {
    run_model(1, 1, 300000);
}

CASE(shadow_model_threads) {
    run_model(4, 6, 480000);
}

CASE(shadow_model_long) {
    run_model(25, 16, 10000000);
}
