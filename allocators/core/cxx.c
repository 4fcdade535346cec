/* The C++ operators, under their mangled names, so that the library needs no C++ runtime.
 *
 * C cannot throw or catch. When an allocation fails, the request goes to the program's own C++
 * runtime, whose operator calls our malloc, runs the new-handler and throws.
 *
 * A program may replace just the basic operators, and the standard then requires the other forms
 * to call them. So those forms go through the exported symbols, which the program's override. */
#include "entry.h"

#include <dlfcn.h>

#define NEW "_Znwm"
#define NEW_ALIGNED "_ZnwmSt11align_val_t"
#define NEW_ARRAY "_Znam"
#define NEW_ARRAY_ALIGNED "_ZnamSt11align_val_t"
#define DELETE "_ZdlPv"
#define DELETE_ARRAY "_ZdaPv"
#define SIZED "m"
#define ALIGNED "St11align_val_t"
#define NOTHROW "RKSt9nothrow_t"

#define OPERATOR(symbol) __asm__(symbol) __attribute__((visibility("default"), weak))
#define UNUSED __attribute__((unused))

/* One of the runtime's operators, found on first use. */
typedef struct {
    const char *symbol;
    void *_Atomic function;
} runtime_operator;

AB_SLOW static void *find(runtime_operator *wanted) {
    /* A runtime that came in with a dlopened library is not in the global scope. */
    static const char *const runtimes[] = {"libstdc++.so.6", "libc++.so.1"};
    void *function = wanted->function;
    if (function == NULL) {
        function = dlsym(RTLD_NEXT, wanted->symbol);
    }
    for (size_t i = 0; function == NULL && i < sizeof runtimes / sizeof *runtimes; i++) {
        void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
        function = runtime != NULL ? dlsym(runtime, wanted->symbol) : NULL;
    }
    wanted->function = function;
    return function;
}

static void *require(runtime_operator *wanted) {
    void *function = find(wanted);
    if (function == NULL) {
        ab_fail("operator new is out of memory, and no C++ runtime is loaded to throw bad_alloc");
    }
    return function;
}

/* libstdc++ 12 rounds the size of an aligned request up without checking for overflow. */
static size_t clamped(size_t size) {
    return size < PTRDIFF_MAX ? size : PTRDIFF_MAX;
}

/* ---- Telling a plugin which operator is at work ---- */

static inline bool operators_are_ours(void);

static inline bool is_watched(const void *block) {
    return AB_UNLIKELY(ab_operators_are_watched) && block != NULL && operators_are_ours();
}

static inline void *made(void *block, bool is_array) {
    if (is_watched(block)) {
        ab_plugin_after_new(block, is_array);
    }
    return block;
}

static inline void *doomed(void *block, bool is_array) {
    if (is_watched(block)) {
        ab_plugin_before_delete(block, is_array);
    }
    return block;
}

/* ---- The basic operators ---- */

AB_HOT static void *own_new(size_t size) {
    static runtime_operator runtime = {NEW, NULL};
    void *block = ab_allocate(size, AB_MIN_ALIGNMENT, false);
    block = AB_LIKELY(block != NULL) ? block : ((void *(*)(size_t))require(&runtime))(size);
    return made(block, false);
}

static void *own_new_aligned(size_t size, size_t alignment) {
    static runtime_operator runtime = {NEW_ALIGNED, NULL};
    void *block = ab_allocate(size, alignment, false);
    if (block == NULL) {
        block = ((void *(*)(size_t, size_t))require(&runtime))(clamped(size), alignment);
    }
    return made(block, false);
}

AB_HOT static void own_delete(void *block) {
    ab_release(doomed(block, false));
}

static void own_delete_aligned(void *block, UNUSED size_t alignment) {
    ab_release(doomed(block, false));
}

#define IS(function) __attribute__((alias(#function)))
void *ab_new(size_t) OPERATOR(NEW) IS(own_new);
void *ab_new_aligned(size_t, size_t) OPERATOR(NEW_ALIGNED) IS(own_new_aligned);
void ab_delete(void *) OPERATOR(DELETE) IS(own_delete);
void ab_delete_aligned(void *, size_t) OPERATOR(DELETE ALIGNED) IS(own_delete_aligned);

/* ---- Arrays ---- */

static void *own_new_array(size_t size) {
    return made(ab_new(size), true);
}

static void *own_new_array_aligned(size_t size, size_t alignment) {
    return made(ab_new_aligned(size, alignment), true);
}

static void own_delete_array(void *block) {
    if (is_watched(block)) {
        ab_release(doomed(block, true));
    } else {
        ab_delete(block);
    }
}

static void own_delete_array_aligned(void *block, size_t alignment) {
    if (is_watched(block)) {
        ab_release(doomed(block, true));
    } else {
        ab_delete_aligned(block, alignment);
    }
}

void *ab_new_array(size_t) OPERATOR(NEW_ARRAY) IS(own_new_array);
void *ab_new_array_aligned(size_t, size_t) OPERATOR(NEW_ARRAY_ALIGNED) IS(own_new_array_aligned);
void ab_delete_array(void *) OPERATOR(DELETE_ARRAY) IS(own_delete_array);
void ab_delete_array_aligned(void *, size_t) OPERATOR(DELETE_ARRAY ALIGNED)
    IS(own_delete_array_aligned);

/* A preloaded library that only watches the operators, and passes every call on unchanged, defines
 * this to say which functions are its own. Otherwise watching would switch our checks off. */
extern bool allocbench_passes_on(const void *function) __attribute__((weak, visibility("default")));

static _Atomic enum { UNKNOWN, OURS, REPLACED } operators;

AB_SLOW static bool inspect_operators(void) {
    if (operators == UNKNOWN) {
        /* Read through volatile, or the compiler takes each alias for its target. */
        void *volatile pairs[][2] = {
            {(void *)ab_new, (void *)own_new},
            {(void *)ab_new_aligned, (void *)own_new_aligned},
            {(void *)ab_new_array, (void *)own_new_array},
            {(void *)ab_new_array_aligned, (void *)own_new_array_aligned},
            {(void *)ab_delete, (void *)own_delete},
            {(void *)ab_delete_aligned, (void *)own_delete_aligned},
            {(void *)ab_delete_array, (void *)own_delete_array},
            {(void *)ab_delete_array_aligned, (void *)own_delete_array_aligned},
        };
        bool ours = true;
        for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
            ours &= pairs[i][0] == pairs[i][1] ||
                    (allocbench_passes_on != NULL && allocbench_passes_on(pairs[i][0]));
        }
        operators = ours ? OURS : REPLACED;
    }
    return operators == OURS;
}

/* Whether the program has left to us every operator that others are built on. If it has not, a
 * size passed to delete need not be the size of our block. */
static inline bool operators_are_ours(void) {
    return AB_LIKELY(atomic_load_explicit(&operators, memory_order_relaxed) == OURS) ||
           inspect_operators();
}

/* ---- Sized and nothrow forms, once for objects and once for arrays ---- */

static void *new_nothrow(runtime_operator *runtime, size_t size, const void *tag) {
    void *block = operators_are_ours() ? ab_allocate(size, AB_MIN_ALIGNMENT, false) : NULL;
    void *(*function)(size_t, const void *) =
        block == NULL ? (void *(*)(size_t, const void *))find(runtime) : NULL;
    return function != NULL ? function(size, tag) : block;
}

static void *new_aligned_nothrow(runtime_operator *runtime, size_t size, size_t alignment,
                                 const void *tag) {
    void *block = operators_are_ours() ? ab_allocate(size, alignment, false) : NULL;
    void *(*function)(size_t, size_t, const void *) =
        block == NULL ? (void *(*)(size_t, size_t, const void *))find(runtime) : NULL;
    return function != NULL ? function(clamped(size), alignment, tag) : block;
}

#define DERIVED_FORMS(create, destroy, NEW_SYMBOL, DELETE_SYMBOL, is_array)                        \
    void *create##_nothrow(size_t, const void *) OPERATOR(NEW_SYMBOL NOTHROW);                     \
    void *create##_nothrow(size_t size, const void *tag) {                                         \
        static runtime_operator runtime = {NEW_SYMBOL NOTHROW, NULL};                              \
        return made(new_nothrow(&runtime, size, tag), is_array);                                   \
    }                                                                                              \
    void *create##_aligned_nothrow(size_t, size_t, const void *)                                   \
        OPERATOR(NEW_SYMBOL ALIGNED NOTHROW);                                                      \
    void *create##_aligned_nothrow(size_t size, size_t alignment, const void *tag) {               \
        static runtime_operator runtime = {NEW_SYMBOL ALIGNED NOTHROW, NULL};                      \
        return made(new_aligned_nothrow(&runtime, size, alignment, tag), is_array);                \
    }                                                                                              \
    void destroy##_sized(void *, size_t) OPERATOR(DELETE_SYMBOL SIZED);                            \
    AB_HOT void destroy##_sized(void *block, size_t size) {                                        \
        if (AB_LIKELY(operators_are_ours())) {                                                     \
            ab_release_sized(doomed(block, is_array), size, AB_MIN_ALIGNMENT);                     \
        } else {                                                                                   \
            destroy(block);                                                                        \
        }                                                                                          \
    }                                                                                              \
    void destroy##_sized_aligned(void *, size_t, size_t) OPERATOR(DELETE_SYMBOL SIZED ALIGNED);    \
    void destroy##_sized_aligned(void *block, size_t size, size_t alignment) {                     \
        if (operators_are_ours()) {                                                                \
            ab_release_sized(doomed(block, is_array), size, alignment);                            \
        } else {                                                                                   \
            destroy##_aligned(block, alignment);                                                   \
        }                                                                                          \
    }                                                                                              \
    void destroy##_nothrow(void *, const void *) OPERATOR(DELETE_SYMBOL NOTHROW);                  \
    void destroy##_nothrow(void *block, UNUSED const void *tag) {                                  \
        destroy(block);                                                                            \
    }                                                                                              \
    void destroy##_aligned_nothrow(void *, size_t, const void *)                                   \
        OPERATOR(DELETE_SYMBOL ALIGNED NOTHROW);                                                   \
    void destroy##_aligned_nothrow(void *block, size_t alignment, UNUSED const void *tag) {        \
        destroy##_aligned(block, alignment);                                                       \
    }

DERIVED_FORMS(ab_new, ab_delete, NEW, DELETE, false)
DERIVED_FORMS(ab_new_array, ab_delete_array, NEW_ARRAY, DELETE_ARRAY, true)
