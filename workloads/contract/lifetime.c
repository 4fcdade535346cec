/* Calls made before main and after it. */
#include "contract.h"

static void *early_block;

/* modules/early.c also calls this, from its constructor. */
void allocate_early(void) {
    step("allocating before the allocator's constructors have run");
    early_block = allocate_filled(1000, 1);
    exercise(1, 100, 20);
}

static void finish_early_case(void) {
    REQUIRE(early_block, "the early code did not run");
    step("freeing the early block from main");
    verify(early_block, 1000, 1);
    free(early_block);
    exercise(2, 100, 20);
    ok("served, and freed from main");
}

static void do_nothing(void) {}

/* glibc has room for 32 exit handlers, then calls calloc with its list locked. */
static void register_exit_handlers(void) {
    step("making the first allocation from inside atexit");
    for (int i = 0; i < 100; i++)
        REQUIRE(atexit(do_nothing) == 0, "atexit failed");
    allocate_early();
}

/* The loader runs this before any library's constructor. */
static void preinit(int argc, char **argv, char **variables) {
    (void)variables;
    if (argc == 2 && strcmp(argv[1], "first_call_from_preinit") == 0)
        allocate_early();
    if (argc == 2 && strcmp(argv[1], "first_call_from_atexit") == 0)
        register_exit_handlers();
    if (argc == 3 && strcmp(argv[2], "work_in_low_addresses") == 0)
        occupy_high_addresses();
}

__attribute__((used,
               section(".preinit_array"))) static void (*const preinit_entry)(int, char **,
                                                                              char **) = preinit;

CASE(first_call_from_preinit) {
    finish_early_case();
}

CASE(first_call_from_atexit) {
    finish_early_case();
}

ROLE(after_constructor) {
    finish_early_case();
}

CASE(first_call_from_constructor) {
    become((Launch){
        .role = "after_constructor", .module = "early", .variable = "CONTRACT_EARLY=allocate"});
}

ROLE(allocate) {
    exercise(1, 200, 20);
    ok("works");
}

CASE(allocating_interposer) {
    ok("%s", observe((Launch){.role = "allocate", .module = "interposer"}).summary);
}

enum { LATE_BLOCKS = 1000000 };
static void *late_blocks;

/* modules/early.c calls this from its destructor, which runs after the allocator's. */
void free_late(void) {
    step("freeing %d blocks after the allocator's destructors have run", LATE_BLOCKS);
    size_t freed = 0;
    for (void *next; late_blocks; late_blocks = next, freed++) {
        next = *(void **)late_blocks;
        free(late_blocks);
    }
    REQUIRE(freed == LATE_BLOCKS, "only %zu blocks were still linked", freed);
    exercise(1, 100, 20);
}

ROLE(leave_blocks) {
    for (size_t i = 0; i < LATE_BLOCKS; i++) {
        void **block = allocate(16 + i % 48);
        *block = late_blocks;
        late_blocks = (void *)block;
    }
    ok("%d blocks freed, and more allocated", LATE_BLOCKS);
}

CASE(calls_after_main) {
    become((Launch){.role = "leave_blocks", .module = "early", .variable = "CONTRACT_EARLY=late"});
}
