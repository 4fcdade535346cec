/* For programs whose argument names one of their functions, which must pass all its checks. */
#include <dlfcn.h>
#include <metalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
#define SCENARIO(name) extern "C" void name(char **arguments __attribute__((unused)))
#else
#define SCENARIO(name) void name(char **arguments __attribute__((unused)))
#endif
#define APART __attribute__((noinline))
#define CHECK(condition) ((condition) ? (void)0 : failed(#condition, __LINE__))

__attribute__((noreturn)) static inline void failed(const char *condition, int line) {
    fprintf(stderr, "line %d: %s\n", line, condition);
    _Exit(1);
}

/* Every byte of the object leads to it, and to this value. */
static inline void expect(const void *start, size_t size, metalloc_home home, uint64_t value) {
    for (size_t i = 0; i < size; i += size - i > 9000 && i > 9000 ? 1021 : 1) {
        metalloc_object found = metalloc_find((const char *)start + i);
        CHECK(found.start == start && found.size == size && found.home == home);
        CHECK(metalloc_get((const char *)start + i) == value);
    }
}

/* Gives a new object a value, through a pointer into its middle. */
static inline void label(const void *start, size_t size, metalloc_home home, uint64_t value) {
    expect(start, size, home, 0);
    CHECK(metalloc_set((const char *)start + size / 2, value));
    expect(start, size, home, value);
}

int main(int argc, char **argv) {
    void (*scenario)(char **) = argc > 1 ? (void (*)(char **))dlsym(RTLD_DEFAULT, argv[1]) : NULL;
    CHECK(scenario != NULL);
    scenario(argv + 2);
    puts("passed");
    return 0;
}
