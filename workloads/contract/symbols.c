/* Which names the allocator defines, and how it fares with the dynamic loader. */
#include "contract.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <wchar.h>

static List undefined_among(const char *const *names, size_t count) {
    List missing = {0};
    for (size_t i = 0; i < count; i++)
        if (!allocator_defines(names[i]))
            list_add(&missing, names[i]);
    return missing;
}

/* reallocarray is not needed: glibc's calls whichever realloc is in force. */
CASE(whole_family) {
    static const char *const family[] = {"free",           "calloc",        "realloc",
                                         "posix_memalign", "aligned_alloc", "memalign",
                                         "valloc",         "pvalloc",       "malloc_usable_size"};
    List missing = undefined_among(family, COUNT(family));
    REQUIRE(!missing.text[0], "left to glibc: %s", missing.text);
    ok("all defined beside malloc");
}

CASE(libc_aliases) {
    static const char *const aliases[] = {"__libc_malloc",  "__libc_free",     "__libc_calloc",
                                          "__libc_realloc", "__libc_memalign", "__libc_valloc",
                                          "__libc_pvalloc"};
    List missing = undefined_among(aliases, COUNT(aliases));
    if (missing.text[0])
        ok("left to glibc: %s", missing.text);
    ok("all defined beside malloc");
}

static void grow_and_free(const char *call, void *block) {
    REQUIRE(block, "%s failed", call);
    step("reallocating and freeing a block from %s", call);
    char first = *(char *)block;
    char *grown = realloc(block, 100000);
    REQUIRE(grown && *grown == first, "realloc lost a block from %s", call);
    free(grown);
}

CASE(blocks_from_libc) {
    static char long_line[20000];
    memset(long_line, 'x', sizeof long_line - 1);
    grow_and_free("strdup", strdup(long_line));
    grow_and_free("strndup", strndup(long_line, 10));
    grow_and_free("wcsdup", wcsdup(L"wide"));
    grow_and_free("realpath", realpath("/", NULL));
    grow_and_free("getcwd", getcwd(NULL, 0));

    char *text = NULL;
    size_t size = 0;
    REQUIRE(asprintf(&text, "%s!", long_line) > 0, "asprintf failed");
    grow_and_free("asprintf", text);

    FILE *stream = fmemopen(long_line, strlen(long_line), "r");
    REQUIRE(stream, "fmemopen failed");
    size = 4;
    text = allocate(size);
    step("letting getline grow a block from malloc");
    REQUIRE(getline(&text, &size, stream) > 0 && strcmp(text, long_line) == 0,
            "getline did not read the line back");
    fclose(stream);
    grow_and_free("getline", text);

    stream = open_memstream(&text, &size);
    REQUIRE(stream, "open_memstream failed");
    fputs(long_line, stream);
    fclose(stream);
    grow_and_free("open_memstream", text);

    struct dirent **names;
    int count = scandir("/proc/self", &names, NULL, alphasort);
    REQUIRE(count > 0, "scandir failed");
    for (int i = 0; i < count; i++)
        grow_and_free("scandir", names[i]);
    free((void *)names);
    ok("all accepted by realloc and free");
}

ROLE(deepbind) {
    void *module = load_module("plugin", RTLD_NOW | RTLD_DEEPBIND);
    void *(*bound_free)(void) = module_symbol(module, "plugin_bound_free");
    void (*release)(void *) = module_symbol(module, "plugin_release");
    for (size_t size = 16; size <= MIB; size *= 4)
        release(allocate_filled(size, size));
    REQUIRE(bound_free() == dlsym(RTLD_DEFAULT, "free"), "glibc's free took the blocks silently");
    ok("works");
}

CASE(deepbind) {
    Outcome outcome = observe((Launch){.role = "deepbind"});
    ok("%s%s", outcome.succeeded ? "" : "unsafe with such plugins: ", outcome.summary);
}

ROLE(second_allocator) {
    void *module = load_module("private_heap", RTLD_NOW | RTLD_DEEPBIND);
    bool (*use_private_heap)(void) = module_symbol(module, "use_private_heap");
    for (uint64_t round = 0; round < 20; round++) {
        exercise(round, 500, 17);
        REQUIRE(use_private_heap(), "the other allocator's memory was changed");
    }
    ok("both work side by side");
}

CASE(second_allocator) {
    ok("%s", observe((Launch){.role = "second_allocator"}).summary);
}

static atomic_int plugin_generation;
static atomic_int plugin_users;
static void (*_Atomic touch_plugin_tls)(void);

/* The first use of a dlopened library's TLS, in each thread, calls malloc from the loader. */
static void *use_each_plugin(void *index) {
    for (int seen = 0; plugin_generation >= 0;) {
        exercise((uintptr_t)index, 20, 12);
        if (plugin_generation > seen) {
            seen++;
            touch_plugin_tls();
            plugin_users++;
        }
        usleep(50);
    }
    return NULL;
}

CASE(dlopen_with_tls) {
    enum { THREADS = 3, LOADS = 100 };
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(use_each_plugin, (void *)i);
    step("loading and unloading a library with thread-local data while threads allocate");
    for (int load = 1; load <= LOADS; load++) {
        void *module = load_module("plugin", RTLD_NOW);
        touch_plugin_tls = module_symbol(module, "plugin_touch_tls");
        plugin_generation = load;
        while (plugin_users < load * THREADS)
            usleep(50);
        dlclose(module);
    }
    plugin_generation = -1;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ok("%d loads, each used by %d threads", LOADS, THREADS);
}

static int find_tls_size(struct dl_phdr_info *object, size_t info_size, void *result) {
    (void)info_size;
    if (strcmp(object->dlpi_name, provider("malloc")) != 0)
        return 0;
    for (size_t i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_TLS)
            *(size_t *)result = object->dlpi_phdr[i].p_memsz;
    return 1;
}

ROLE(dlopen_allocator) {
    void *library = dlopen(getenv("CONTRACT_LIBRARY"), RTLD_NOW);
    if (!library) {
        const char *reason = dlerror();
        const char *past_path = strstr(reason, ": ");
        fail("dlopen refuses it: %s", past_path ? past_path + 2 : reason);
    }
    void *(*its_malloc)(size_t) = module_symbol(library, "malloc");
    void (*its_free)(void *) = module_symbol(library, "free");
    void *block = its_malloc(100);
    REQUIRE(block, "its malloc returns NULL after dlopen");
    fill(block, 100, 1);
    its_free(block);
    ok("works after dlopen");
}

CASE(dlopen_allocator) {
    size_t tls_size = 0;
    dl_iterate_phdr(find_tls_size, &tls_size);
    char variable[PATH_MAX + 32];
    snprintf(variable, sizeof variable, "CONTRACT_LIBRARY=%s", provider("malloc"));
    Outcome outcome = observe(
        (Launch){.role = "dlopen_allocator", .variable = variable, .without_preload = true});
    measured((double)tls_size);
    ok("%zu bytes of TLS; %s", tls_size, outcome.summary);
}
