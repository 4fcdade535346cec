/* What the witness's files share. The records are described in witness.c. */
#pragma once

#include <dlfcn.h>
#include <stddef.h>

#define INTERNAL __attribute__((visibility("hidden")))

enum { DETAILS = 7 };
/* Appends one record, whose missing details are empty. It is safe in a signal handler. */
INTERNAL void record(const char *kind, const char *const details[DETAILS]);
#define RECORD(kind, ...) record(kind, (const char *const[DETAILS]){__VA_ARGS__})

/* DECIMAL's text lasts until the end of the enclosing block. */
enum { DECIMAL_BYTES = 24 };
INTERNAL const char *decimal(long number, char buffer[DECIMAL_BYTES]);
#define DECIMAL(number) decimal(number, (char[DECIMAL_BYTES]){0})

/* The definition that one of ours displaces. It is kept in a variable called next_NAME. */
#define NEXT(name) ((__typeof__(name) *)displaced(&next_##name, #name))

static inline void *displaced(void *_Atomic *known, const char *name) {
    if (!*known)
        *known = dlsym(RTLD_NEXT, name);
    return *known;
}
