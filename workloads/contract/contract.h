/* The malloc contract, as one program: `contract CASE` runs one case in this process.
 *
 * cases.toml gives each case's level and what it expects. A case reports on stdout, without
 * allocating, in lines that the harness reads:
 *
 *   step: TEXT         what it is about to do, so that a crash or a hang can be placed
 *   value: NUMBER      its measurement, if it has one
 *   ok: TEXT           what it observed; exit status 0
 *   fail: TEXT         what it observed instead of the expected; exit status 1
 *   cost: TEXT         comes before a fail line if all worked, but at too high a cost
 *   skip: TEXT         why it cannot run here; exit status 77
 *
 * It reads these variables, all optional:
 *
 *   CONTRACT_MODULES         the folder of the built modules, if they are not beside the program
 *   CONTRACT_CHILD_SECONDS   how long a child may run before it counts as hung; 10 by default
 *   CONTRACT_SEED            chooses the shadow model's sequence of calls
 *   CONTRACT_EMULATOR        the QEMU that runs this program, for starting it again
 *
 * Build with -fno-builtin: the compiler must not reason about the calls under test. */
#ifndef ALLOCBENCH_CONTRACT_H
#define ALLOCBENCH_CONTRACT_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTF __attribute__((format(printf, 1, 2)))
#define NORETURN __attribute__((noreturn))

/* main.c: the registry. A role is the part of a case that runs in a process of its own. */

typedef struct {
    const char *name;
    void (*run)(void);
} Routine;

#define ROUTINE(kind, name)                                                                        \
    static void kind##_##name(void);                                                               \
    __attribute__((used,                                                                           \
                   section("contract_" #kind))) static const Routine entry_##kind##_##name = {     \
        #name, kind##_##name};                                                                     \
    static void kind##_##name(void)
#define CASE(name) ROUTINE(cases, name)
#define ROLE(name) ROUTINE(roles, name)

/* report.c */

enum { EXIT_SKIPPED = 77 };

PRINTF void step(const char *format, ...);
void measured(double value);
PRINTF NORETURN void ok(const char *format, ...);
PRINTF NORETURN void fail(const char *format, ...);
/* Fails the case in the one way that a limit declared by the allocator can excuse. */
PRINTF NORETURN void too_costly(const char *format, ...);
PRINTF NORETURN void skip(const char *format, ...);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* A comma-separated list, cut short when full. */
typedef struct {
    char text[512];
} List;

void list_add(List *list, const char *item);

/* blocks.c */

/* Make a value unknown to the compiler and to static analysis. */
void *hide(void *pointer);
size_t hide_size(size_t size);

uint64_t next_random(uint64_t *state);
/* Returns a size from 1 to 2^bits, with each power of two about equally likely. */
size_t random_size(uint64_t *state, unsigned bits);

void fill(void *block, size_t size, uint64_t tag);
/* Fails the case unless the first `size` bytes are as fill left them. */
void verify(const void *block, size_t size, uint64_t tag);
void verify_zero(const void *block, size_t size);
/* These call malloc and realloc, and fail the case if they return NULL. */
void *allocate(size_t size);
void *reallocate(void *old, size_t size);
void *allocate_filled(size_t size, uint64_t tag);
/* Allocates, writes, verifies and frees `count` blocks of up to 2^bits bytes, a few at a time. */
void exercise(uint64_t seed, size_t count, unsigned bits);
/* Steps through sizes that lie on, just below and just above every plausible class boundary. */
size_t next_boundary_size(size_t size);

/* An EntryPoint wraps one of the ways to ask for `size` bytes, so that a case can try them all. */
typedef struct {
    const char *name;
    void *(*allocate)(size_t size);
    size_t alignment; /* promised by this entry point, beyond malloc's */
    bool zeroed;
    bool obsolete; /* in no current standard */
} EntryPoint;

/* Finds the entry points that the allocator defines itself, and returns their number. The case
 * whole_family reports those that it leaves to glibc. */
size_t entry_points(const EntryPoint **found);

/* process.c */

/* Returns the path of the object that defines a symbol, or NULL. */
const char *provider(const char *symbol);
/* Whether the object that defines malloc also defines this symbol. */
bool allocator_defines(const char *symbol);
double now(void);
/* Returns a "Name: N kB" field of a file under /proc, in bytes. */
size_t proc_bytes(const char *path, const char *field);
/* Returns the proportional set size plus page tables, so that aliased pages count once. Files are
 * left out: this process's share of them moves as other processes come and go. */
size_t footprint(void);

typedef struct {
    uintptr_t start, end;
    bool writable, is_stack;
} Mapping;

/* Calls `visit`, unless it is NULL, with each mapping in order of address. Returns their number. */
size_t visit_mappings(void (*visit)(Mapping mapping, void *context), void *context);
size_t mapping_count(void);
/* Asks the kernel to read a byte, so that an inaccessible one causes no signal. */
bool is_readable(const void *address);
/* Reads the start of a file as a string. Skips the case if the file cannot be opened. */
void read_text(const char *path, char *text, size_t capacity);
long sysctl_value(const char *path);
pthread_t start_thread(void *(*body)(void *), void *argument);
void run_threads(size_t count, void *(*body)(void *));

/* environment.c */

/* The name of a system call, or its number in words. */
const char *call_name(int call);

/* limits.c */

/* Makes every free address from 256 GiB up unavailable. It must run before the allocator starts. */
void occupy_high_addresses(void);

/* children.c */

/* A Launch says how to start a role. A field that is zero leaves that setting alone. */
typedef struct {
    const char *role;
    const char *module;   /* preloaded after the allocator, and so initialised before it */
    const char *variable; /* NAME=value */
    size_t address_limit;
    size_t data_limit;
    bool without_preload;
} Launch;

typedef struct {
    bool succeeded;
    bool hung;
    int signal;
    double started;    /* now(), just before exec: the cost of fork is left out */
    char result[512];  /* the text of its ok or fail line */
    char message[256]; /* the first line that was not ours: the allocator's or the loader's */
    char summary[900]; /* how it ended, in words */
} Outcome;

/* Returns the path of a file built from modules/. Skips the case if it was not built. */
const char *module_path(const char *name);
void *load_module(const char *name, int flags);
void *module_symbol(void *module, const char *name);
/* Replaces this process with a role, whose verdict becomes the case's. */
NORETURN void become(Launch launch);
/* Runs a role in a fresh process, and returns whatever becomes of it. */
Outcome observe(Launch launch);
/* Waits for a child, killing it if it hangs. */
Outcome await_child(pid_t child);

#ifdef __cplusplus
}
#endif

#endif
