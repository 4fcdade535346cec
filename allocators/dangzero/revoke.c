#include "revoke.h"
#include "budget.h"
#include "core/advice.h"
#include "note.h"
#include "stats.h"
#include "toolkit/procfs.h"

#include <sys/uio.h>

/* mprotect may go beyond the share at which new objects are refused or left unprotected, because
 * the objects that are already live must still be revoked. */
#define SIXTHS_FOR_SPLITS (SIXTHS_FOR_OBJECTS + 1)

#define QUEUE_LENGTH 256
#ifndef SYS_process_madvise
#define SYS_process_madvise 440
#endif
/* Names the calling thread without a descriptor. It is as old as markers on shared memory. */
#define THIS_THREAD_PIDFD (-10000)

static struct {
    view *view;
    uint32_t row, count;
} queue[QUEUE_LENGTH];
static struct iovec ranges[QUEUE_LENGTH];
static size_t queued;

/* Counts the places where a protected row meets an unprotected one. */
static uint32_t count_splits(const row_set *protected_rows, uint32_t rows) {
    uint32_t splits = 0;
    uint64_t before = protected_rows->words[0] & 1;
    for (size_t i = 0; i < ROW_SET_WORDS; i++) {
        uint64_t word = protected_rows->words[i];
        splits += (uint32_t)__builtin_popcountl(word ^ (word << 1 | before));
        before = word >> 63;
    }
    /* The end of a short view is not a split. */
    return splits - (rows < MOST_ROWS && row_set_has(protected_rows, rows - 1));
}

static bool set_protection(view *view, uint32_t row, uint32_t count, int protection) {
    row_set after = view->protected_rows;
    for (uint32_t each = row; each < row + count; each++) {
        (protection == PROT_NONE ? row_set_add : row_set_remove)(&after, each);
    }
    uint32_t splits = count_splits(&after, view->rows);
    if ((splits > view->splits && !budget_objects_below(SIXTHS_FOR_SPLITS)) ||
        mprotect(row_address(view, row), row_bytes(view, count), protection) != 0) {
        return false;
    }
    budget_count_for_objects((int64_t)splits - view->splits);
    view->splits = splits;
    view->protected_rows = after;
    return true;
}

static void leave_unrevoked(view *view, uint32_t count) {
    static bool noted;
    view->spoiled = true;
    stats.unprotected_objects += count;
    note_once(&noted, "guard markers are refused, and mprotect is refused or has run out of "
                      "mappings, so some objects are not revoked on free; allow either call, or "
                      "raise vm.max_map_count");
}

/* A call with no pages succeeds unless a sandbox refuses the advice itself. Asking this first keeps
 * us from making rarer system calls, for which such a sandbox may kill the process. */
static bool markers_are_allowed(void) {
    return madvise(space.base, 0, MADV_GUARD_INSTALL) == 0;
}

AB_SLOW static void revoke_after_refusal(view *view, uint32_t row, uint32_t count) {
    char *start = row_address(view, row);
    size_t size = row_bytes(view, count);
    if (view->chunk != NULL && markers_are_allowed() && shared_is_locked(&view->chunk->memory)) {
        shared_unlock_alias(row_address(view, 0), row_bytes(view, view->rows));
        if (ab_mark(start, size)) {
            view->marked = true;
            return;
        }
    }
    if (view->chunk == NULL) {
        ab_zero_pages(start, size);
    }
    if (set_protection(view, row, count, PROT_NONE)) {
        stats.revocations_by_mprotect++;
    } else {
        leave_unrevoked(view, count);
    }
}

void revoke_rows(view *view, uint32_t row, uint32_t count) {
    char *start = row_address(view, row);
    size_t size = row_bytes(view, count);
    if (AB_LIKELY(view->kind == BY_MARKER)) {
        if (AB_LIKELY(ab_mark(start, size))) {
            view->marked = true;
        } else {
            revoke_after_refusal(view, row, count);
        }
    } else if (view->kind == BY_MAPPING) {
        unmap_alias(start, size);
        budget_count_for_objects(-(int64_t)count);
    } else if (view->chunk == NULL) {
        ab_discard(start, size);
    }
}

void revoke_rows_soon(view *view, uint32_t row, uint32_t count) {
    if (view->kind != BY_MARKER) {
        revoke_rows(view, row, count);
        return;
    }
    queue[queued].view = view;
    queue[queued].row = row;
    queue[queued].count = count;
    if (++queued == QUEUE_LENGTH) {
        revoke_queued();
    }
}

void revoke_queued(void) {
    for (size_t i = 0; i < queued; i++) {
        ranges[i] = (struct iovec){row_address(queue[i].view, queue[i].row),
                                   row_bytes(queue[i].view, queue[i].count)};
    }
    /* The kernel returns the bytes of the ranges that it finished before any failure. */
    long done = queued > 2 && markers_are_allowed()
                    ? syscall(SYS_process_madvise, (long)THIS_THREAD_PIDFD, ranges, queued,
                              (long)MADV_GUARD_INSTALL, 0L)
                    : 0;
    for (size_t i = 0; i < queued; i++) {
        done -= (long)ranges[i].iov_len;
        if (done >= 0) {
            queue[i].view->marked = true;
        } else {
            revoke_rows(queue[i].view, queue[i].row, queue[i].count);
        }
        ranges[i].iov_base = NULL; /* or the reclaimer would take it for a dangling pointer */
    }
    queued = 0;
}

bool revoke_undo(view *view, uint32_t row, uint32_t count) {
    if (view->marked && !ab_unmark(row_address(view, row), row_bytes(view, count))) {
        return false;
    }
    return row_set_next(&view->protected_rows, row) >= row + count ||
           set_protection(view, row, count, PROT_READ | PROT_WRITE);
}

void revoke_forget(view *view) {
    budget_count_for_objects(-(int64_t)view->splits);
    view->splits = 0;
    view->protected_rows = (row_set){0};
    view->marked = false;
}
