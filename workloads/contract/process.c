/* Facts about this process, read without allocating, and its threads. */
#include "contract.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>

const char *provider(const char *symbol) {
    Dl_info info;
    void *address = dlsym(RTLD_DEFAULT, symbol);
    return address && dladdr(address, &info) ? info.dli_fname : NULL;
}

bool allocator_defines(const char *symbol) {
    const char *object = provider(symbol);
    const char *allocator = provider("malloc");
    return object && allocator && strcmp(object, allocator) == 0;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int open_or_skip(const char *path) {
    int file = open(path, O_RDONLY);
    if (file < 0)
        skip("cannot read %s: %s", path, strerror(errno));
    return file;
}

void read_text(const char *path, char *text, size_t capacity) {
    int file = open_or_skip(path);
    ssize_t length = read(file, text, capacity - 1);
    text[length > 0 ? length : 0] = '\0';
    close(file);
}

size_t proc_bytes(const char *path, const char *field) {
    char text[8192];
    char label[64];
    read_text(path, text, sizeof text);
    snprintf(label, sizeof label, "\n%s:", field);
    const char *found = strstr(text, label);
    if (!found)
        skip("%s has no %s", path, field);
    return strtoull(found + strlen(label), NULL, 10) * KIB;
}

size_t footprint(void) {
    static const char rollup[] = "/proc/self/smaps_rollup";
    return proc_bytes(rollup, "Pss_Anon") + proc_bytes(rollup, "Pss_Shmem") +
           proc_bytes("/proc/self/status", "VmPTE");
}

static Mapping parse_mapping(const char *line) {
    Mapping mapping;
    char *rest;
    mapping.start = strtoull(line, &rest, 16);
    mapping.end = strtoull(rest + 1, &rest, 16);
    mapping.writable = strncmp(rest, " rw", 3) == 0;
    mapping.is_stack = strstr(rest, "[stack]") != NULL;
    return mapping;
}

size_t visit_mappings(void (*visit)(Mapping mapping, void *context), void *context) {
    char text[8192];
    char line[128];
    size_t lines = 0;
    size_t used = 0;
    int file = open_or_skip("/proc/self/maps");
    for (ssize_t length; (length = read(file, text, sizeof text)) > 0;) {
        for (ssize_t i = 0; i < length; i++) {
            if (text[i] != '\n') {
                line[used] = text[i];
                used += used < sizeof line - 1;
                continue;
            }
            line[used] = '\0';
            used = 0;
            lines++;
            if (visit)
                visit(parse_mapping(line), context);
        }
    }
    close(file);
    return lines;
}

size_t mapping_count(void) {
    return visit_mappings(NULL, NULL);
}

bool is_readable(const void *address) {
    static int ends[2] = {-1, -1};
    REQUIRE(ends[0] >= 0 || pipe(ends) == 0, "pipe failed: %s", strerror(errno));
    char byte;
    /* A raw call, because some allocators interpose on write to check its bounds. */
    return syscall(SYS_write, ends[1], address, 1) == 1 && read(ends[0], &byte, 1) == 1;
}

long sysctl_value(const char *path) {
    char text[32];
    read_text(path, text, sizeof text);
    return strtol(text, NULL, 10);
}

/* Stacks are modest and of a fixed size, so that no result depends on `ulimit -s`. */
pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    pthread_t thread;
    int error = pthread_create(&thread, &attributes, body, argument);
    pthread_attr_destroy(&attributes);
    REQUIRE(!error, "pthread_create failed (%s) with %zu mappings in use", strerror(error),
            mapping_count());
    return thread;
}

/* Each thread's argument is its index. */
void run_threads(size_t count, void *(*body)(void *)) {
    pthread_t threads[count];
    for (size_t i = 0; i < count; i++)
        threads[i] = start_thread(body, (void *)i);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}
