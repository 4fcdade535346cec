#include "backend.h"
#include "budget.h"
#include "note.h"
#include "revoke.h"
#include "stats.h"
#include "toolkit/prefault.h"

/* The share of the budget that may go on giving private objects a mapping each by choice. */
#define SIXTHS_TO_SPARE 2

/* Set once a new mapping has turned out to be locked, as all are after mlockall(MCL_FUTURE). */
static bool new_mappings_are_locked;

void backend_init(void) {
    shared_init();
    stats.uses_views = !AB_CHOSEN(backend, "mappings") && shared_takes_markers();
    if (!stats.uses_views && AB_CHOSEN(backend, "views")) {
        ab_fail("backend=views needs guard markers on shared memory (Linux 6.15, no emulator, and "
                "guard_method=auto); use backend=auto");
    }
    budget_init();
}

/* The unused and dead rows of a private view count against a limit on data or on locked memory. */
static bool should_map_only_live_rows(const size_class *class) {
    return class->slots == 0 && (new_mappings_are_locked || ab_addresses_are_charged()) &&
           budget_objects_below(SIXTHS_TO_SPARE);
}

bool backend_choose(const size_class *class, view_kind *kind) {
    static bool noted;
    bool at_limit = !budget_objects_below(SIXTHS_FOR_OBJECTS);
    if (!ab_options.revoke) {
        *kind = UNREVOKED;
    } else if (at_limit && AB_CHOSEN(at_limit, "fail")) {
        return false;
    } else if (stats.uses_views) {
        *kind = should_map_only_live_rows(class) ? BY_MAPPING : BY_MARKER;
    } else if (!at_limit) {
        *kind = BY_MAPPING;
    } else {
        note_once(&noted, "the budget of mappings for single objects has run out, so new ones are "
                          "not revoked on free; raise vm.max_map_count or max_mappings");
        *kind = UNREVOKED;
    }
    return true;
}

static map_result map_rows(const view *view, uint32_t row, uint32_t count) {
    char *start = row_address(view, row);
    size_t size = row_bytes(view, count);
    return view->chunk != NULL
               ? shared_alias(&view->chunk->memory, row_bytes(view, row), size, start)
               : map_private(start, size, PROT_READ | PROT_WRITE);
}

/* Fills in the page table with one call. Reading is enough, because the kernel makes the entries
 * of shared memory writable from the start, and it is several times cheaper than writing. */
static void populate(const view *view, uint32_t row, uint32_t count) {
    if (view->chunk != NULL) {
        ab_prefault_for_reading(row_address(view, row), row_bytes(view, count));
    }
}

static void prepare_rows(const view *view) {
    char *start = row_address(view, 0);
    size_t size = row_bytes(view, view->rows);
    bool locked = !discard_first_page(start);
    new_mappings_are_locked |= locked;
    if (view->chunk == NULL) {
        madvise(start, size, MADV_NOHUGEPAGE); /* Most rows will soon be dead. */
    } else if (locked) {
        shared_unlock_alias(start, size);
    }
    populate(view, 0, view->rows);
}

map_result backend_map_view(const view *view) {
    if (view->kind == BY_MAPPING) {
        return is_occupied(row_address(view, 0), row_bytes(view, view->rows)) ? OCCUPIED : MAPPED;
    }
    map_result result = map_rows(view, 0, view->rows);
    if (result == MAPPED) {
        budget_count(1);
        if (view->class != NULL) {
            prepare_rows(view);
        }
    }
    return result;
}

void backend_unmap_view(view *view) {
    if (view->kind != BY_MAPPING) {
        unmap_alias(row_address(view, 0), row_bytes(view, view->rows));
        budget_count(-1);
        revoke_forget(view);
    }
}

map_result backend_move_view(const view *from, const view *to) {
    return remap_to(row_address(from, 0), row_bytes(from, from->rows), row_address(to, 0),
                    row_bytes(to, to->rows));
}

bool backend_reopen_view(view *view) {
    if (view->kind != BY_MARKER) {
        return true;
    }
    for (uint32_t row = 0, count; (count = next_run(view, &row, space_is_available));
         row += count) {
        if (!revoke_undo(view, row, count)) {
            return false;
        }
        populate(view, row, count);
    }
    return true;
}

map_result backend_open_row(const view *view, uint32_t row) {
    if (AB_UNLIKELY(view->kind == BY_MAPPING)) {
        map_result result = map_rows(view, row, 1);
        budget_count_for_objects(result == MAPPED);
        return result;
    }
    stats.unprotected_objects += view->kind == UNREVOKED;
    return MAPPED;
}

static void advise_rows(const view *view, uint32_t row, uint32_t count, int advice) {
    madvise(row_address(view, row), row_bytes(view, count), advice);
}

void backend_set_inherited(const view *view, bool inherited) {
    int advice = inherited ? MADV_DOFORK : MADV_DONTFORK;
    if (view->chunk != NULL && view->kind != BY_MAPPING) {
        advise_rows(view, 0, view->rows, advice);
    } else if (view->chunk != NULL) {
        /* The holes between live rows are not ours, and the program may have mapped them. */
        for (uint32_t row = 0, count; (count = next_run(view, &row, space_is_in_use));
             row += count) {
            advise_rows(view, row, count, advice);
        }
    }
}

static bool replace_rows(const view *view, uint32_t row, uint32_t count) {
    char *start = row_address(view, row);
    size_t size = row_bytes(view, count);
    return view->chunk != NULL
               ? shared_replace_alias(&view->chunk->memory, row_bytes(view, row), size, start)
               : ab_map_again(start, size);
}

bool backend_rebuild_view(view *view) {
    uint32_t row = 0, count;
    if (view->kind == BY_MAPPING) {
        for (; (count = next_run(view, &row, space_is_in_use)); row += count) {
            if (!replace_rows(view, row, count)) {
                return false;
            }
        }
        return true;
    }
    if (!replace_rows(view, 0, view->rows)) {
        return false;
    }
    revoke_forget(view);
    if (view->kind == BY_MARKER) {
        for (; (count = next_run(view, &row, space_is_invalidated)); row += count) {
            revoke_rows(view, row, count);
        }
    }
    return true;
}
