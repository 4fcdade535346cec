/* Reading PSS walks a process's page tables, so it is too slow to do at every stop. The kernel's
 * RSS counters are cheap but count shared pages many times. The counters therefore only decide
 * when to measure; every figure reported comes from a real walk. */
#include "launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

enum {
    RESOLUTION = 100, /* measure when the counters suggest a peak higher by one part in this */
    REST_FACTOR = 10, /* routine walks are this many times their own duration apart */
    TIMELINE_POINTS = 128,
};

static struct process {
    pid_t id, reader;
    int64_t counters_kib, page_tables_kib;
} *processes;
static size_t count;

static int64_t peak_kib, peak_lazy_kib, latest_kib, counters_at_latest_kib, next_routine_ns;
static bool unreadable;

static struct point {
    int64_t time_ns, kib;
} timeline[TIMELINE_POINTS];
static size_t points;
static int64_t point_spacing_ns = 5 * MILLISECOND;

static struct process *find(pid_t id) {
    for (size_t i = 0; i < count; i++)
        if (processes[i].id == id)
            return &processes[i];
    return NULL;
}

void footprint_add(pid_t id) {
    if (find(id))
        return;
    struct process *grown = realloc(processes, (count + 1) * sizeof *processes);
    if (!grown)
        abort();
    processes = grown;
    processes[count++] = (struct process){.id = id, .reader = id};
}

void footprint_remove(pid_t id) {
    struct process *process = find(id);
    if (process)
        *process = processes[--count];
}

static void store_counters(struct process *process, const struct task_status *status) {
    /* Aliases of a memory file inflate the shared counter; the file's own size stands in. */
    int64_t shared_kib = memfd_any() ? 0 : status->shared_kib;
    process->page_tables_kib = status->page_tables_kib;
    process->counters_kib = status->private_kib + shared_kib + status->page_tables_kib;
}

static void refresh_counters(void) {
    for (size_t i = count; i-- > 0;) {
        struct process *process = &processes[i];
        struct task_status status;
        bool alive = read_status(process->reader, &status) && status.has_memory;
        if (!alive) {
            process->reader = live_thread(process->id);
            alive = process->reader && read_status(process->reader, &status);
        }
        if (alive)
            store_counters(process, &status);
        else
            footprint_remove(process->id);
    }
}

static int64_t total_counters_kib(void) {
    int64_t total = memfd_kib();
    for (size_t i = 0; i < count; i++)
        total += processes[i].counters_kib;
    return total;
}

/* A mapping's first line is "start-end permissions offset major:minor inode path". */
static bool maps_memfd(const char *line) {
    for (int skipped = 0; line && skipped < 3; skipped++)
        line = strchr(line + 1, ' ');
    if (!line)
        return false;
    char *end;
    unsigned long major = strtoul(line, &end, 16);
    unsigned long minor = strtoul(end + 1, &end, 16);
    return memfd_mark_used(makedev(major, minor), strtoull(end, NULL, 10));
}

static int64_t value_of(const char *line, const char *name) {
    size_t length = strlen(name);
    return strncmp(line, name, length) == 0 ? strtoll(line + length, NULL, 10) : 0;
}

/* PSS, less the pages of memory files. Private copies of such pages still count. */
static int64_t read_pss_kib(pid_t task, int64_t *lazy_kib) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", task, memfd_any() ? "smaps" : "smaps_rollup");
    FILE *file = fopen(path, "re");
    if (!file) {
        struct task_status status;
        if (errno == EACCES && read_status(task, &status) && status.has_memory)
            unreadable = true;
        return 0;
    }
    static char *line;
    static size_t capacity;
    int64_t total = 0;
    bool in_memfd = false;
    while (getline(&line, &capacity, file) > 0) {
        if (line[0] < 'A' || line[0] > 'Z')
            in_memfd = maps_memfd(line);
        total += value_of(line, in_memfd ? "Anonymous:" : "Pss:");
        *lazy_kib += value_of(line, "LazyFree:");
    }
    fclose(file);
    return total;
}

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Each point is the highest value of its period. A full timeline halves its resolution. */
static void extend_timeline(int64_t time_ns, int64_t kib) {
    if (points > 0 && time_ns - timeline[points - 1].time_ns < point_spacing_ns) {
        timeline[points - 1].kib = larger(timeline[points - 1].kib, kib);
        return;
    }
    if (points == TIMELINE_POINTS) {
        points /= 2;
        for (size_t i = 0; i < points; i++) {
            int64_t highest = larger(timeline[2 * i].kib, timeline[2 * i + 1].kib);
            timeline[i] = (struct point){timeline[2 * i].time_ns, highest};
        }
        point_spacing_ns = (time_ns - timeline[0].time_ns) / (int64_t)points;
    }
    timeline[points++] = (struct point){time_ns, kib};
}

void footprint_measure(void) {
    int64_t start_ns = now_ns(), total_kib = 0, lazy_kib = 0;
    for (size_t i = 0; i < count; i++)
        memfd_discover(processes[i].reader);
    refresh_counters();
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        total_kib += read_pss_kib(processes[i].reader, &lazy_kib) + processes[i].page_tables_kib;
    memfd_forget_unused();
    latest_kib = total_kib + memfd_kib();
    counters_at_latest_kib = total_counters_kib();
    if (latest_kib > peak_kib) {
        peak_kib = latest_kib;
        peak_lazy_kib = lazy_kib;
    }
    extend_timeline(start_ns, latest_kib);
    int64_t end_ns = now_ns();
    next_routine_ns = end_ns + larger(5 * MILLISECOND, REST_FACTOR * (end_ns - start_ns));
}

/* Routine walks catch the growth that the counters cannot show, such as copy-on-write. */
static void measure_if_due(void) {
    int64_t estimate_kib = latest_kib + total_counters_kib() - counters_at_latest_kib;
    if (estimate_kib > peak_kib + peak_kib / RESOLUTION || now_ns() >= next_routine_ns)
        footprint_measure();
}

void footprint_before_release(pid_t task) {
    struct task_status status;
    struct process *process = read_status(task, &status) ? find(status.process) : NULL;
    if (process)
        store_counters(process, &status);
    measure_if_due();
}

static void add_unless_sharing(pid_t process, pid_t parent) {
    if (!share_memory(process, parent))
        footprint_add(process);
}

/* Returns the time at which to call it again. */
int64_t footprint_tick(bool find_processes) {
    int64_t start_ns = now_ns();
    if (find_processes)
        for_each_descendant(add_unless_sharing);
    refresh_counters();
    measure_if_due();
    int64_t end_ns = now_ns();
    return end_ns + larger(MILLISECOND, 2 * (end_ns - start_ns));
}

void footprint_report(FILE *report, int64_t start_ns) {
    if (unreadable || peak_kib == 0)
        return;
    fprintf(report, "footprint_kib %" PRId64 "\nlazy_free_kib %" PRId64 "\n", peak_kib,
            peak_lazy_kib);
    for (size_t i = 0; i < points; i++)
        fprintf(report, "point %" PRId64 " %" PRId64 "\n",
                larger(0, timeline[i].time_ns - start_ns), timeline[i].kib);
}
