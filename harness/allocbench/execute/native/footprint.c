/* Reading PSS walks a process's page tables, so it is too slow to do at every stop. The kernel's
 * RSS counters are cheap but count shared pages many times. The counters therefore only decide
 * when to measure; every figure reported comes from a real walk. */
#include "launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    RESOLUTION = 100, /* measure when the counters suggest a peak higher by one part in this */
    REST_FACTOR = 10, /* routine walks are this many times their own duration apart */
    TIMELINE_POINTS = 128,
};

static struct process {
    pid_t id, reader;
    int64_t counters_kib, page_tables_kib, shared_kib;
} *processes;
static size_t count;

static int64_t peak_kib, peak_lazy_kib, latest_kib, counters_at_latest_kib, next_routine_ns;
static int64_t ceiling_kib; /* the peak if every unseen page of shared memory was in use */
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
    /* Aliases of shared memory inflate the shared counter; the object's own size stands in. */
    int64_t shared_kib = shmem_count() && !shmem_any_hidden() ? 0 : status->shared_kib;
    process->shared_kib = status->shared_kib;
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
    int64_t total = shmem_kib();
    for (size_t i = 0; i < count; i++)
        total += processes[i].counters_kib;
    return total;
}

static int64_t value_of(const char *line, const char *name) {
    size_t length = strlen(name);
    return strncmp(line, name, length) == 0 ? strtoll(line + length, NULL, 10) : 0;
}

/* PSS, less the pages of shared memory. Private copies of such pages still count. */
static int64_t read_pss_kib(pid_t task, bool by_mapping, int64_t *lazy_kib) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", task, by_mapping ? "smaps" : "smaps_rollup");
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
    bool in_shmem = false;
    while (getline(&line, &capacity, file) > 0) {
        if (by_mapping && (line[0] < 'A' || line[0] > 'Z'))
            in_shmem = shmem_counts_mapping(task, line);
        total += value_of(line, in_shmem ? "Anonymous:" : "Pss:");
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

/* The total of all processes, without shared memory. */
static int64_t walk_kib(int64_t *lazy_kib) {
    shmem_begin_walk();
    bool by_mapping = false;
    for (size_t i = 0; i < count; i++) {
        shmem_discover(processes[i].reader);
        by_mapping |= shmem_count() > 0 || processes[i].shared_kib > 0;
    }
    int64_t total_kib = *lazy_kib = 0;
    for (size_t i = 0; i < count; i++)
        total_kib +=
            read_pss_kib(processes[i].reader, by_mapping, lazy_kib) + processes[i].page_tables_kib;
    return total_kib;
}

void footprint_measure(void) {
    int64_t start_ns = now_ns(), lazy_kib;
    refresh_counters();
    if (count == 0)
        return;
    size_t known = shmem_count();
    int64_t total_kib = walk_kib(&lazy_kib);
    if (shmem_count() > known) /* a process that came before its discovery counted it as PSS */
        total_kib = walk_kib(&lazy_kib);
    shmem_end_walk();
    latest_kib = total_kib + shmem_kib();
    ceiling_kib = larger(ceiling_kib, latest_kib + shmem_unseen_kib());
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
static bool is_due(void) {
    int64_t estimate_kib = latest_kib + total_counters_kib() - counters_at_latest_kib;
    return estimate_kib > peak_kib + peak_kib / RESOLUTION || now_ns() >= next_routine_ns;
}

void footprint_before_release(pid_t task) {
    struct task_status status;
    struct process *process = read_status(task, &status) ? find(status.process) : NULL;
    if (process)
        store_counters(process, &status);
    /* The pages of a hidden object can be counted only while they are still mapped. */
    if (is_due() || (shmem_unseen_kib() > peak_kib / RESOLUTION && shmem_may_unmap_hidden(task)))
        footprint_measure();
}

void footprint_tick(bool traced) {
    refresh_counters();
    if (!is_due())
        return;
    if (!traced) /* only a tracer learns of a hole that is made in a hidden object */
        shmem_forget_pages();
    footprint_measure();
}

void footprint_report(FILE *report, int64_t start_ns) {
    if (unreadable || peak_kib == 0)
        return;
    fprintf(report, "footprint_kib %" PRId64 "\nlazy_free_kib %" PRId64 "\n", peak_kib,
            peak_lazy_kib);
    fprintf(report, "unseen_kib %" PRId64 "\n", ceiling_kib - peak_kib);
    for (size_t i = 0; i < points; i++)
        fprintf(report, "point %" PRId64 " %" PRId64 "\n",
                larger(0, timeline[i].time_ns - start_ns), timeline[i].kib);
}
