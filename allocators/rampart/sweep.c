#include "sweep.h"

#include "books.h"
#include "holds.h"
#include "huge.h"
#include "large.h"
#include "marks.h"
#include "spares.h"
#include "toolkit/procfs.h"
#include "toolkit/roots.h"
#include "toolkit/world.h"
#include "toolkit/writes.h"

#include <errno.h>

#define STEP_NS 1000000
/* The rounds end when one has found this little to read. A program that writes faster than they
 * read would never get there, so their number is limited too. */
#define SETTLED_BYTES ((size_t)4 << 20)
#define MOST_ROUNDS 12
#define MOST_DOUBLINGS 20
#define UNWATCHED_AT_ONCE ((size_t)32 << 20)

AB_COUNTER(sweeps);
AB_COUNTER(sweeps_failed);
AB_COUNTER(sweeps_in_rounds);
AB_COUNTER(sweep_ns);
AB_COUNTER(longest_sweep_step_ns);
AB_COUNTER(bytes_kept_by_sweeps);

typedef enum { IDLE, READING_AHEAD, STOPPING, UNWATCHING, JUDGING } phase;

static ab_lock lock;
static pid_t process;
static _Atomic phase now;
static _Atomic size_t due; /* the held bytes at which a sweep begins */
static size_t interval;    /* what `due` is while sweeps succeed */
static unsigned failures;  /* in a row */
static ab_scanner scanner;

/* The sweep that is under way. */
static struct sweep {
    bool watching; /* the pages that have not been written to since they were read are known */
    bool complete; /* every pointer has been found */
    bool stopped;
    unsigned range, round;
    ab_scan_progress progress;
    size_t next_unit;
} sweep;

/* ---- Finding pointers ---- */

static bool lies_in(rp_range range, uintptr_t start, uintptr_t end) {
    return start >= range.start && end <= range.start + range.size;
}

/* The allocator's own records hold the addresses of freed blocks. */
static ab_reading choose(uintptr_t start, uintptr_t end, bool shared) {
    const void *first = (const void *)start;
    if (rp_marks_lie_at(start) || rp_span_table_lies_at(first) || rp_huge_table_lies_at(first) ||
        rp_spares_lie_at(first) || ab_is_metadata(first)) {
        return AB_READ_NOTHING;
    }
    /* The heap may have grown past the watched range, which is then a mapping of its own. */
    bool watched =
        lies_in(rp_swept[RP_SPANS], start, end) || lies_in(rp_swept[RP_HUGE_BLOCKS], start, end);
    return sweep.watching && watched && !shared ? AB_READ_WRITTEN : AB_READ_ALL;
}

/* No program can protect a page that holds several slots, so an open slab of those cannot fault. */
static bool mark_in_place(uintptr_t start, uintptr_t end) {
    const rp_span *slab = rp_span_holding((const void *)start);
    if (slab == NULL || !rp_has_book(slab) || slab->stride >= ab_page_size || rp_is_tagging() ||
        end > (uintptr_t)rp_span_start(slab) + rp_classes[slab->kind].slab_bytes ||
        !(sweep.stopped ? rp_book_of(slab)->open : rp_slab_lock_if_open(slab))) {
        return false;
    }
    rp_marks_add((const uintptr_t *)start, (end - start) / sizeof(uintptr_t));
    if (!sweep.stopped) {
        rp_arena_unlock(slab->arena);
    }
    return true;
}

static bool scan_while_stopped(void) {
    sweep.watching = sweep.watching && ab_writes_are_watched();
    sweep.stopped = true;
    bool complete = ab_scan_memory(&scanner);
    sweep.stopped = false;
    return complete;
}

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

static phase begin(bool forced) {
    size_t bytes = private_bytes(), least = ab_options.sweep_least_kib << 10;
    /* The held bytes are part of what is resident. */
    size_t share = bytes / (100 + ab_options.sweep_percent) * ab_options.sweep_percent;
    if (bytes != 0) {
        interval = share > least ? share : least;
        schedule();
        if (!forced && rp_held_bytes < due - due / 8) {
            return IDLE;
        }
    }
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
    sweep.watching = ab_scan_ahead(&scanner, &sweep.progress, deadline);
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
    if (sweep.next_unit >= rp_swept[RP_SPANS].size >> rp_heap.unit_shift) {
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

/* The caller holds the lock, and this releases it. */
AB_SLOW static void take_step(bool whole) {
    int kept_errno = errno;
    uint64_t start = ab_now_ns();
    if (whole) {
        work_until(UINT64_MAX); /* A sweep that is under way does not judge the latest blocks. */
    }
    if (now == IDLE && (whole || rp_held_bytes >= due)) {
        now = begin(whole);
    }
    work_until(whole ? UINT64_MAX : start + STEP_NS);
    uint64_t taken = ab_now_ns() - start;
    ab_count(&sweep_ns, taken);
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

/* A thread normally leaves the work to one that is already doing it. It waits only if the held
 * memory is running away from the sweeps. */
void rp_sweep_tend(void) {
    size_t held = AB_LOAD(&rp_held_bytes), limit = AB_LOAD(&due);
    if (AB_LOAD(&now) == IDLE && held < limit) {
        return;
    }
    if (held / 2 > limit) {
        ab_lock_acquire(&lock);
    } else if (pthread_mutex_trylock(&lock.mutex) != 0) {
        return;
    }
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
    bool emulated = AB_SINGLE_THREADED && ab_world_note_foreign_threads();
    scanner = (ab_scanner){rp_marks_add, choose, mark_in_place, emulated};
}

/* The child's pages are not watched, so a sweep that relies on that begins again. */
void rp_sweep_fork_child(void) {
    int kept_errno = errno;
    process = getpid();
    ab_writes_end();
    if (now == READING_AHEAD || now == STOPPING) {
        now = IDLE;
    }
    if (scanner.emulated) {
        ab_world_note_foreign_threads();
    }
    errno = kept_errno;
}
