// Stack objects, for a build with the pass.
#include "scenario.h"

#include <alloca.h>
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <exception>
#include <pthread.h>

#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wvla-cxx-extension"

extern "C" uint64_t __metalloc_stack_save();
extern "C" void catch_elsewhere(void (*body)());

#define LABEL(object, value) label(&(object), sizeof(object), METALLOC_STACK, value)
#define EXPECT(object, value) expect(&(object), sizeof(object), METALLOC_STACK, value)

// Hides a value from the optimiser.
template <typename T> static T opaque(T value) {
    asm volatile("" : "+r"(value) : : "memory");
    return value;
}

struct Bulky {
    long words[9];
};

APART static void by_value(Bulky copy) {
    LABEL(copy, 9);
    CHECK(copy.words[8] == 8);
}

APART static int sum(int count, ...) { // NOLINT(modernize-avoid-variadic-functions)
    va_list rest;
    va_start(rest, count);
    int total = 0;
    while (count-- > 0) {
        total += va_arg(rest, int);
    }
    va_end(rest);
    return total;
}

SCENARIO(two_stacks) {
    int number = 0;
    char medium[2048], large[2049], huge[100000];
    alignas(512) char aligned[8];
    LABEL(number, 1), LABEL(medium, 2), LABEL(large, 3), LABEL(huge, 4), LABEL(aligned, 5);
    EXPECT(number, 1), EXPECT(medium, 2), EXPECT(large, 3), EXPECT(huge, 4);
    CHECK(metalloc_alignment_log2(&number) == 6 && opaque(uintptr_t(&number)) % 64 == 0);
    CHECK(metalloc_alignment_log2(medium) == 6 && opaque(uintptr_t(medium)) % 64 == 0);
    CHECK(metalloc_alignment_log2(large) == 12 && opaque(uintptr_t(large)) % 4096 == 0);
    CHECK(metalloc_alignment_log2(huge) == 12 && opaque(uintptr_t(aligned)) % 512 == 0);
    by_value(Bulky{{0, 1, 2, 3, 4, 5, 6, 7, 8}});
    CHECK(sum(opaque(3), 1, 2, 3) == 6);
}

APART static uint64_t mark_with_private_objects() {
    volatile long pair[2];
    pair[0] = 1, pair[1] = 2;
    return __metalloc_stack_save() + pair[1] - 2 * pair[0];
}

APART static uint64_t mark_with_indexed_array(int index) {
    volatile long pair[2];
    pair[index] = 0;
    return __metalloc_stack_save() + pair[index];
}

APART __attribute__((disable_sanitizer_instrumentation)) static bool opted_out_is_tracked() {
    char buffer[10] = "";
    return metalloc_set(buffer, 1);
}

SCENARIO(only_exposed_objects_move) {
    uint64_t mark = __metalloc_stack_save();
    CHECK(mark_with_private_objects() == mark);
    CHECK(mark_with_indexed_array(opaque(1)) == mark + 64);
    CHECK(!opted_out_is_tracked());
}

APART static void descend(unsigned depth, void (*at_bottom)()) {
    char small[70], large[2100];
    CHECK(metalloc_get(small) == 0 && metalloc_set(small, depth % 251));
    CHECK(metalloc_get(large) == 0 && metalloc_set(large, depth % 241));
    if (depth > 0) {
        descend(depth - 1, at_bottom);
    } else if (at_bottom != nullptr) {
        at_bottom();
    }
    CHECK(metalloc_get(small + 69) == depth % 251 && metalloc_get(large + 2099) == depth % 241);
}

SCENARIO(recursion) {
    uint64_t mark = __metalloc_stack_save();
    descend(1000, nullptr);
    descend(1000, nullptr);
    CHECK(__metalloc_stack_save() == mark);
}

static sigjmp_buf target;

// It has no object of its own, and must put the stacks back all the same.
APART static void jump_and_return() {
    uint64_t mark = __metalloc_stack_save();
    if (sigsetjmp(target, 0) == 0) {
        descend(5, [] { siglongjmp(target, 1); });
    }
    CHECK(__metalloc_stack_save() == mark);
}

SCENARIO(long_jumps) {
    char kept[opaque(100)];
    label(kept, 100, METALLOC_STACK, 7);
    jump_and_return();
    uint64_t mark = __metalloc_stack_save();
    if (sigsetjmp(target, 0) == 0) {
        descend(5, [] { siglongjmp(target, 1); });
    }
    CHECK(__metalloc_stack_save() == mark);
    descend(5, nullptr);
    expect(kept, 100, METALLOC_STACK, 7);
}

APART static void throw_from_below() {
    descend(5, [] { throw std::exception(); });
}

APART static void catch_another_type() {
    char own[10];
    LABEL(own, 1);
    try {
        throw_from_below();
    } catch (double) {
        CHECK(false);
    }
}

SCENARIO(exceptions) {
    char fixed[30], variable[opaque(5000)];
    LABEL(fixed, 1), label(variable, 5000, METALLOC_STACK, 2);
    uint64_t mark = __metalloc_stack_save();
    try {
        catch_another_type();
        CHECK(false);
    } catch (const std::exception &) {
        CHECK(__metalloc_stack_save() == mark);
        descend(5, nullptr);
    }
    EXPECT(fixed, 1), expect(variable, 5000, METALLOC_STACK, 2);
    for (void (*body)() : (void (*[])()){throw_from_below, catch_another_type}) {
        mark = __metalloc_stack_save();
        catch_elsewhere(body);
        CHECK(__metalloc_stack_save() == mark);
    }
}

APART static void pile_up() {
    char *blocks[20];
    size_t count = opaque(20U);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = static_cast<char *>(alloca(1 + i * 300));
        label(blocks[i], 1 + i * 300, METALLOC_STACK, i);
    }
    for (size_t i = 0; i < count; i++) {
        expect(blocks[i], 1 + i * 300, METALLOC_STACK, i);
    }
}

SCENARIO(variable_sizes) {
    uint64_t mark = __metalloc_stack_save();
    for (size_t count = 1; count < opaque(5000U); count += 1 + count / 2) {
        CHECK(__metalloc_stack_save() == mark);
        int array[count];
        label(array, count * sizeof(int), METALLOC_STACK, 3);
    }
    pile_up();
    CHECK(__metalloc_stack_save() == mark);
}

static pthread_barrier_t together;

static void *hold_an_object(void *value) {
    CHECK(__metalloc_stack_save() < 1000); // though the last thread on these stacks never returned
    char own[100];
    LABEL(own, uintptr_t(value));
    descend(50, [] { pthread_barrier_wait(&together); });
    EXPECT(own, uintptr_t(value));
    descend(50, [] { pthread_exit(nullptr); });
    return nullptr;
}

SCENARIO(threads) {
    pthread_barrier_init(&together, nullptr, 4);
    for (int round = 0; round < 25; round++) {
        pthread_t started[4];
        for (uintptr_t i = 0; i < 4; i++) {
            CHECK(pthread_create(&started[i], nullptr, hold_an_object, (void *)(i + 1)) == 0);
        }
        for (pthread_t thread : started) {
            pthread_join(thread, nullptr);
        }
    }
}

static long status_kib(const char *field) {
    char line[200];
    long value = 0;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status != nullptr);
    while (fgets(line, sizeof line, status) != nullptr) {
        if (strncmp(line, field, strlen(field)) == 0) {
            value = strtol(line + strlen(field), nullptr, 10);
        }
    }
    fclose(status);
    return value;
}

APART static void use_8_mib() {
    char bulk[8 << 20];
    memset(opaque(bulk), 1, sizeof bulk);
}

static void *report_stack_memory(void *data_before) {
    long shallow = status_kib("VmData:") - *static_cast<long *>(data_before);
    use_8_mib();
    long deep = status_kib("VmData:") - *static_cast<long *>(data_before);
    printf("%ld %ld %ld\n", shallow, deep, status_kib("RssAnon:"));
    return nullptr;
}

// Prints the KiB of data that a new thread adds before and after it needs a deep stack, and then
// the KiB that are resident before and after it ends.
SCENARIO(stack_memory) {
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 256 << 10);
    long data_before = status_kib("VmData:");
    pthread_t thread;
    CHECK(pthread_create(&thread, &small_stack, report_stack_memory, &data_before) == 0);
    pthread_join(thread, nullptr);
    printf("%ld\n", status_kib("RssAnon:"));
}

SCENARIO(signals) {
    static volatile int handled;
    signal(SIGUSR1, [](int) { descend(5, [] { handled = 1; }); });
    descend(5, [] { raise(SIGUSR1); });
    CHECK(handled);
}

static bool ran_early;

static void before_any_constructor(int argc, char **argv, char **) {
    if (argc > 1 && strcmp(argv[1], "early") == 0) {
        descend(5, nullptr);
        ran_early = metalloc_set(&ran_early, 1);
    }
}
__attribute__((used, section(".preinit_array"))) static auto *const hook = before_any_constructor;

SCENARIO(early) {
    CHECK(ran_early && metalloc_get(&ran_early) == 1);
}

SCENARIO(stack_nodes) {
    char small[10] = "", large[5000] = "";
    auto *first = static_cast<char *>(metalloc_node(small + 9));
    auto *second = static_cast<char *>(metalloc_node(large + 4999));
    memset(first, 1, 16), memset(second, 2, 16);
    descend(5, nullptr);
    CHECK(metalloc_get(small) == 0x0101010101010101 && first[15] == 1 && second[15] == 2);
}

SCENARIO(untracked_stack) {
    uint64_t mark = mark_with_indexed_array(opaque(1));
    CHECK(mark > __metalloc_stack_save() && !metalloc_set(&mark, 1));
}

SCENARIO(overflowed_array) {
    char array[opaque(strtoul(arguments[0], nullptr, 10))];
    memset(opaque(&array[0]), 0, strtoul(arguments[1], nullptr, 10));
}
