/* Appends the counters to a file, as one JSON object a line. */
#include "core.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The linker gathers every AB_COUNTER between these two. */
extern ab_counter __start_ab_counters[] __attribute__((visibility("hidden")));
extern ab_counter __stop_ab_counters[] __attribute__((visibility("hidden")));

/* This is a copy, because servers overwrite their environment to set the process title. */
static char path[PATH_MAX];

void ab_counters_init(void) {
    const char *value = ab_environment("ALLOCBENCH_COUNTERS");
    if (value != NULL && strlen(value) < sizeof path) {
        memcpy(path, value, strlen(value) + 1);
    }
}

static void publish(bool final) {
    AB_KEEP_ERRNO;
    int file = path[0] ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;
    if (file < 0) {
        return;
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    ab_line line = {0};
    ab_line_add(&line, "{\"pid\":");
    ab_line_add_number(&line, (uint64_t)getpid(), 10);
    ab_line_add(&line, ",\"time_ns\":");
    ab_line_add_number(&line, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec, 10);
    ab_line_add(&line, final ? ",\"final\":true" : ",\"final\":false");
    ab_line_add(&line, ",\"counters\":{");
    for (ab_counter *counter = __start_ab_counters; counter < __stop_ab_counters; counter++) {
        ab_line_add(&line, counter == __start_ab_counters ? "\"" : ",\"");
        ab_line_add(&line, counter->name);
        ab_line_add(&line, "\":");
        ab_line_add_number(&line, counter->value, 10);
    }
    ab_line_add(&line, "}}");
    ab_line_write(&line, file);
    close(file);
}

void ab_publish_counters(void) {
    publish(false);
}

void ab_counters_exit(void) {
    publish(true);
}

void ab_counters_fork_child(void) {
    for (ab_counter *counter = __start_ab_counters; counter < __stop_ab_counters; counter++) {
        counter->value = 0;
    }
}
