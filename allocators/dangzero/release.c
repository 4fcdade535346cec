/* A system call for each free is the main cost of this allocator. With the batch option, small
 * objects wait, so that one call can revoke many. Most views then die whole, and need no marker.
 *
 * A waiting object is zeroed and keeps its slot. A dangling pointer can therefore reach no other
 * object, and a write through it is noticed when the batch finds that the zeros have changed. */
#include "release.h"
#include "revoke.h"
#include "stats.h"
#include "toolkit/atomics.h"
#include "toolkit/zeros.h"
#include "views.h"

#include <string.h>

/* A batch also ends once its objects add up to this many bytes for each that it may hold. */
#define BYTES_PER_WAITING_OBJECT 256
/* Marking this many dead rows a second time is cheaper than starting another range. */
#define LONGEST_BRIDGE 32

const void *release_damage;

static SLIST_HEAD(, view) waiting_views;
static size_t waiting_objects, waiting_bytes;

/* Lets other threads use the heap during the system call, which is most of a free's time. The view
 * stays open meanwhile. The reclaimer leaves the row alone because this thread holds its address,
 * and the child of a fork revokes the row again when it rebuilds the view. */
static void revoke_unlocked(view *view, uint32_t row, ab_lock *lock) {
    char *volatile start = row_address(view, row);
    view->revoking++;
    ab_lock_release(lock);
    bool revoked = ab_mark(start, row_bytes(view, 1));
    ab_lock_acquire(lock);
    view->revoking--;
    if (AB_UNLIKELY(!revoked)) {
        revoke_rows(view, row, 1);
    }
    start = NULL;
}

static void release_now(view *view, uint32_t row, ab_lock *lock) {
    views_vacate(view, row);
    if (view->kind == BY_MAPPING || !views_is_finished(view)) {
        bool usual = view->marked && view->chunk != NULL && view->splits == 0;
        if (usual && !AB_SINGLE_THREADED) {
            revoke_unlocked(view, row, lock);
        } else {
            revoke_rows(view, row, 1);
        }
    }
    if (views_is_finished(view)) {
        views_close(view);
    }
}

static void release_later(view *view, uint32_t row) {
    if (view->waiting++ == 0) {
        SLIST_INSERT_HEAD(&waiting_views, view, among_waiting);
    }
    row_set_add(&view->waiting_rows, row);
    waiting_bytes += view->object_size;
    if (++waiting_objects >= ab_options.batch ||
        waiting_bytes >= ab_options.batch * BYTES_PER_WAITING_OBJECT) {
        release_batch();
    }
}

void release_object(view *view, uint32_t row, ab_lock *lock) {
    if (view->chunk != NULL && ab_options.zero) {
        memset(object_in(view, row), 0, view->object_size);
    }
    /* This comes before revocation, so that another thread's fault is recognised from the first
     * moment at which it can happen. */
    space_invalidate(row_page(view, row), view->row_pages);
    if (ab_options.batch != 0 && view->chunk != NULL && view->kind != UNREVOKED) {
        release_later(view, row);
    } else {
        release_now(view, row, lock);
    }
}

static void check_still_zero(const view *view, uint32_t row) {
    const char *object = canonical_object_in(view, row);
    if (AB_UNLIKELY(!ab_is_zero(object, view->object_size))) {
        size_t offset = 0;
        while (offset < view->object_size - 1 && object[offset] == 0) {
            offset++;
        }
        release_damage = object_in(view, row) + offset;
    }
}

/* Returns the end of the range that starts at a waiting row and can be revoked in one piece. It
 * may bridge rows that were revoked earlier, but not the holes of a BY_MAPPING view. */
static uint32_t end_of_range(const view *view, uint32_t first) {
    uint32_t bridge = view->kind == BY_MARKER && view->splits == 0 ? LONGEST_BRIDGE : 0;
    uint32_t end = first + 1;
    for (uint32_t row = end; row < view->rows && row - end <= bridge; row++) {
        if (row_set_has(&view->waiting_rows, row)) {
            end = row + 1;
        } else if (!space_is_invalidated(row_page(view, row))) {
            break;
        }
    }
    return end;
}

static void release_waiting_rows(view *view) {
    const row_set *rows = &view->waiting_rows;
    for (uint32_t row = 0; (row = row_set_next(rows, row)) < MOST_ROWS; row++) {
        if (ab_options.zero) {
            check_still_zero(view, row);
        }
        views_vacate(view, row);
    }
    bool finished = views_is_finished(view);
    if (!finished || view->kind == BY_MAPPING) {
        for (uint32_t row = 0, end; (row = row_set_next(rows, row)) < MOST_ROWS; row = end) {
            end = end_of_range(view, row);
            revoke_rows_soon(view, row, end - row);
        }
    }
    view->waiting = 0;
    view->waiting_rows = (row_set){0};
    if (finished && !views_recycle(view)) {
        views_close(view);
    }
}

AB_SLOW void release_batch(void) {
    stats.batches += waiting_objects != 0;
    for (view *view; (view = SLIST_FIRST(&waiting_views)) != NULL;) {
        SLIST_REMOVE_HEAD(&waiting_views, among_waiting);
        release_waiting_rows(view);
    }
    revoke_queued();
    waiting_objects = waiting_bytes = 0;
}
