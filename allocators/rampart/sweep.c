#include "sweep.h"

#include "holds.h"
#include "huge.h"
#include "large.h"
#include "marks.h"
#include "reading.h"
#include "toolkit/procfs.h"
#include "toolkit/world.h"
#include "toolkit/writes.h"

#include <errno.h>
#include <time.h>

#define STEP_NS 1000000
/* The rounds end when one has found this little to read. A program that writes faster than they
 * read would never get there, so their number is limited too. */
#define SETTLED_BYTES ((size_t)4 << 20)
#define MOST_BACKOFFS 3
#define MOST_ROUNDS 12
#define MOST_DOUBLINGS 20
#define UNWATCHED_AT_ONCE ((size_t)32 << 20)

AB_COUNTER(sweeps);
AB_COUNTER(sweeps_failed);
AB_COUNTER(sweeps_in_rounds);
AB_COUNTER(sweep_ns);
AB_COUNTER(longest_sweep_step_ns);
AB_COUNTER(sweep_rests_cut_short);
AB_COUNTER(bytes_kept_by_sweeps);

typedef enum { IDLE, READING_AHEAD, STOPPING, UNWATCHING, JUDGING } phase;

static ab_lock lock;
static pid_t process;
static _Atomic phase now;
static _Atomic size_t due; /* the held bytes at which a sweep begins */
static size_t interval;    /* what `due` is while sweeps succeed */
static unsigned failures;  /* in a row */
static _Atomic uint64_t rest_until_ns;
static bool emulated;

/* CPU times since the last sweep began, and how often the interval has been doubled on their
 * account. */
static struct {
    uint64_t began_ns, spent_ns;
    unsigned doublings;
} pace;

/* The sweep that is under way. */
static struct sweep {
    bool watching; /* the pages that have not been written to since they were read are known */
    bool complete; /* every pointer has been found */
    unsigned range, round;
    ab_scan_progress progress;
    size_t next_unit;
} sweep;

/* ---- The phases, each of which returns the next ---- */

static void turn_to(unsigned range) {
    sweep.range = range;
    sweep.progress.next = rp_swept[range].start;
    sweep.progress.end = rp_swept[range].start + rp_swept[range].size;
}

/* The resident memory that is not a file's. It is 0 in a sandbox that hides /proc, and in the child
 * of vfork or a raw clone, whose memory may be in use by threads that it cannot see. */
static size_t private_bytes(void) {
    char text[128] = "";
    if (getpid() == process) {
        ab_read_text(AT_FDCWD, "/proc/thread-self/statm", text, sizeof text);
    }
    const char *resident = strchr(text, ' ');
    const char *of_files = resident != NULL ? strchr(resident + 1, ' ') : NULL;
    return of_files != NULL
               ? (ab_parse_decimal(resident + 1) - ab_parse_decimal(of_files + 1)) * ab_page_size
               : 0;
}

static bool watch_heap(void) {
    for (const rp_range *range = rp_swept; range < rp_swept + RP_RANGES; range++) {
        if (range->size != 0 && !ab_writes_watch(range->start, range->start + range->size)) {
            return false;
        }
    }
    return true;
}

/* A failure may have cost seconds of waiting for a thread, so the attempts grow rarer. */
static void schedule(void) {
    due = failures == 0 ? interval : (interval + ab_page_size) << failures;
}

static uint64_t cpu_ns(clockid_t clock) {
    struct timespec time = {0};
    ab_clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Sweeps back off while they take over a quarter of the process's CPU time, and return once they
 * take less than a tenth. */
static void review_pace(void) {
    uint64_t began = cpu_ns(CLOCK_PROCESS_CPUTIME_ID), whole = began - pace.began_ns;
    if (pace.spent_ns > whole / 4 && pace.doublings < MOST_BACKOFFS && ab_options.sweep_backoff) {
        pace.doublings++;
    } else if (pace.spent_ns < whole / 10 && pace.doublings > 0) {
        pace.doublings--;
    }
    pace.began_ns = began;
    pace.spent_ns = 0;
}

/* The held bytes are part of what is resident. The share is doubled only once, so backing off
 * costs a large process little, and a small one a few megabytes. */
static size_t interval_for(size_t resident) {
    size_t percent = ab_options.sweep_percent << (pace.doublings != 0);
    size_t share = resident / (100 + percent) * percent;
    size_t least = ab_options.sweep_least_kib << 10 << pace.doublings;
    return share > least ? share : least;
}

static phase begin(bool forced) {
    size_t bytes = private_bytes();
    if (bytes != 0) {
        interval = interval_for(bytes);
        schedule();
        if (!forced && rp_held_bytes < due - due / 8) {
            return IDLE;
        }
    }
    review_pace();
    sweep = (struct sweep){0};
    rp_holds_begin_epoch();
    rp_large_begin_epoch();
    rp_huge_begin_epoch();
    if (!rp_marks_begin() || bytes == 0) {
        return JUDGING;
    }
    turn_to(RP_SPANS);
    sweep.watching = !forced && bytes >> 20 >= ab_options.sweep_at_once_mib && watch_heap();
    return sweep.watching ? READING_AHEAD : STOPPING;
}

static phase read_ahead(uint64_t deadline) {
    sweep.watching = rp_read_ahead(&sweep.progress, deadline);
    if (!sweep.watching) {
        return STOPPING;
    }
    if (sweep.progress.next < sweep.progress.end) {
        return READING_AHEAD;
    }
    turn_to((sweep.range + 1) % RP_RANGES);
    if (sweep.range == RP_SPANS) {
        if (sweep.progress.bytes_read <= SETTLED_BYTES || ++sweep.round == MOST_ROUNDS) {
            return STOPPING;
        }
        sweep.progress.bytes_read = 0;
    }
    return READING_AHEAD;
}

static bool scan_while_stopped(void) {
    sweep.watching = sweep.watching && ab_writes_are_watched();
    return rp_read_while_stopped(sweep.watching);
}

static phase stop(void) {
    sweep.complete = getpid() == process && ab_with_world_stopped(scan_while_stopped);
    ab_count(&sweeps_in_rounds, sweep.watching);
    turn_to(RP_SPANS);
    return UNWATCHING;
}

static phase unwatch(void) {
    ab_scan_progress *left = &sweep.progress;
    if (left->next < left->end && ab_writes_are_watched()) {
        uintptr_t start = left->next;
        left->next = left->end - start > UNWATCHED_AT_ONCE ? start + UNWATCHED_AT_ONCE : left->end;
        ab_writes_leave(start, left->next);
    } else if (sweep.range == RP_SPANS) {
        turn_to(RP_HUGE_BLOCKS);
    } else {
        ab_writes_end();
        return JUDGING;
    }
    return UNWATCHING;
}

static phase finish(void) {
    rp_large_judge(sweep.complete);
    rp_huge_judge(sweep.complete);
    rp_marks_clear();
    rp_holds_expect_no_sweep(!sweep.complete);
    ab_count(sweep.complete ? &sweeps : &sweeps_failed, 1);
    failures = sweep.complete ? 0 : failures + (failures < MOST_DOUBLINGS);
    schedule();
    return IDLE;
}

static phase judge_a_chunk(void) {
    if (sweep.next_unit >= rp_swept[RP_SPANS].size >> rp_unit_shift()) {
        return finish();
    }
    size_t kept = 0;
    for (size_t end = sweep.next_unit + RP_CHUNK_UNITS; sweep.next_unit < end; sweep.next_unit++) {
        kept += rp_holds_judge(&rp_heap.spans[sweep.next_unit], sweep.complete);
    }
    ab_count(&bytes_kept_by_sweeps, kept);
    return JUDGING;
}

/* ---- Steps ---- */

/* The stop is the longest part, so in a sweep with rounds it has a step to itself. */
static void work_until(uint64_t deadline) {
    while (now != IDLE && ab_now_ns() < deadline) {
        bool was_ahead = now == READING_AHEAD;
        now = now == READING_AHEAD ? read_ahead(deadline)
              : now == STOPPING    ? stop()
              : now == UNWATCHING  ? unwatch()
                                   : judge_a_chunk();
        if (was_ahead && now == STOPPING && deadline != UINT64_MAX) {
            return;
        }
    }
}

/* Without a rest, a program that frees often would do little but sweep until the sweep ends. What
 * it writes while the sweep rests must be read again, so later rounds rest less, or they would
 * never settle and the final pause would be long. */
static uint64_t rest_after(uint64_t step_ns) {
    uint64_t rest = step_ns / 100 * ab_options.sweep_rest_percent;
    return now == READING_AHEAD || now == STOPPING ? rest / (sweep.round + 1) : rest;
}

/* The caller holds the lock, and this releases it. */
AB_SLOW static void take_step(bool whole) {
    int kept_errno = errno;
    uint64_t start = ab_now_ns(), cpu_before = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
    if (whole) {
        work_until(UINT64_MAX); /* A sweep that is under way does not judge the latest blocks. */
    }
    if (now == IDLE && (whole || rp_held_bytes >= due)) {
        now = begin(whole);
    }
    work_until(whole ? UINT64_MAX : start + STEP_NS);
    uint64_t taken = ab_now_ns() - start;
    AB_STORE(&rest_until_ns, start + taken + rest_after(taken));
    ab_count(&sweep_ns, taken);
    pace.spent_ns += whole ? 0 : cpu_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    if (!whole && taken > longest_sweep_step_ns.value) {
        longest_sweep_step_ns.value = taken;
    }
    bool failed = failures != 0;
    ab_lock_release(&lock);
    if (failed) {
        AB_NOTE_ONCE("a sweep could not stop every thread or read all memory, so freed blocks stay "
                     "held until one can; it needs /proc and three free descriptors");
    }
    errno = kept_errno;
}

/* What is freed during a sweep stays held until the next one, so the rests end once that is half
 * of the usual amount. A thread normally leaves the work to one that is already doing it. It waits
 * only if the held memory is running away from the sweeps. */
void rp_sweep_tend(void) {
    size_t held = AB_LOAD(&rp_held_bytes), limit = AB_LOAD(&due);
    bool idle = AB_LOAD(&now) == IDLE, resting = !idle && ab_now_ns() < AB_LOAD(&rest_until_ns);
    if ((idle && held < limit) || (resting && held < limit / 2)) {
        return;
    }
    if (held / 2 > limit) {
        ab_lock_acquire(&lock);
    } else if (pthread_mutex_trylock(&lock.mutex) != 0) {
        return;
    }
    ab_count(&sweep_rests_cut_short, resting);
    take_step(false);
}

void rp_sweep_now(void) {
    ab_lock_acquire(&lock);
    take_step(true);
}

void rp_sweep_init(void) {
    ab_lock_init(&lock);
    rp_marks_init();
    ab_world_init();
    process = getpid();
    due = interval = ab_options.sweep_least_kib << 10;
    emulated = AB_SINGLE_THREADED && ab_world_note_foreign_threads();
    rp_reading_init(emulated);
}

/* The child's pages are not watched, so a sweep that relies on that begins again. */
void rp_sweep_fork_child(void) {
    int kept_errno = errno;
    process = getpid();
    ab_writes_end();
    if (now == READING_AHEAD || now == STOPPING) {
        now = IDLE;
    }
    if (emulated) {
        ab_world_note_foreign_threads();
    }
    errno = kept_errno;
}
