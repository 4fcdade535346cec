/* What the core needs to know about the machine and the process. Files and limits are read once, at
 * start-up, because a sandbox may later refuse those calls or kill the process for them. */
#include "core.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DEFAULT_MAX_MAP_COUNT 65530
#define STRICT_OVERCOMMIT 2

size_t ab_max_mappings;
static atomic_bool charged;

/* Reads the start of a file as a string, which is empty on failure. It uses raw system calls,
 * because libc's wrappers are cancellation points and other libraries interpose on them. */
static void read_text(const char *path, char *text, size_t capacity) {
    long length = 0;
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        length = syscall(SYS_read, file, text, capacity - 1);
        syscall(SYS_close, file);
    }
    text[length > 0 ? length : 0] = '\0';
}

static uint64_t leading_number(const char *text) {
    uint64_t number = 0;
    for (; *text >= '0' && *text <= '9'; text++) {
        number = number * 10 + (uint64_t)(*text - '0');
    }
    return number;
}

static uint64_t read_number(const char *path) {
    char text[24] = {0};
    read_text(path, text, sizeof text);
    return leading_number(text);
}

bool ab_system_is_under_gdb(void) {
    static const char label[] = "\nTracerPid:\t";
    char status[512] = {0}, name[8] = {0}, path[32] = "/proc/";
    read_text("/proc/self/status", status, sizeof status);
    const char *field = strstr(status, label);
    const char *tracer = field != NULL ? field + strlen(label) : "0";
    size_t digits = strspn(tracer, "0123456789");
    if (*tracer == '0' || digits > 10) {
        return false;
    }
    memcpy(mempcpy(path + strlen(path), tracer, digits), "/comm", sizeof "/comm");
    read_text(path, name, sizeof name);
    return strncmp(name, "gdb", strlen("gdb")) == 0;
}

void ab_system_init(void) {
    ab_max_mappings = read_number("/proc/sys/vm/max_map_count");
    if (ab_max_mappings == 0) {
        ab_max_mappings = DEFAULT_MAX_MAP_COUNT;
    }
    struct rlimit data;
    charged = (getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur != RLIM_INFINITY) ||
              read_number("/proc/sys/vm/overcommit_memory") == STRICT_OVERCOMMIT;
}

void ab_system_found_charging(void) {
    charged = true;
}

bool ab_addresses_are_charged(void) {
    return charged;
}
