#include "backend.h"
#include "stats.h"
#include "system.h"
#include "toolkit/prefault.h"

#include <sys/mman.h>

#define DEFAULT_MAX_MAP_COUNT 65530

static uint64_t most_mappings, object_mappings;

static uint64_t max_map_count(void) {
    char text[24];
    read_text(AT_FDCWD, "/proc/sys/vm/max_map_count", text, sizeof text);
    uint64_t count = parse_decimal(text);
    return count != 0 ? count : DEFAULT_MAX_MAP_COUNT;
}

void backend_init(void) {
    shared_init();
    stats.uses_views = !AB_CHOSEN(backend, "mappings") && shared_takes_markers();
    if (!stats.uses_views && AB_CHOSEN(backend, "views")) {
        ab_fail("backend=views needs guard markers on shared memory (Linux 6.15, no emulator, and "
                "guard_method=auto); use backend=auto");
    }
    most_mappings = ab_options.max_mappings ? ab_options.max_mappings : max_map_count() / 16 * 15;
}

bool backend_can_map_object(void) {
    return 3 * object_mappings < 2 * most_mappings;
}

bool backend_choose(view_kind *kind) {
    static bool noted;
    if (!ab_options.revoke) {
        *kind = UNREVOKED;
    } else if (stats.uses_views) {
        *kind = BY_MARKER;
    } else if (backend_can_map_object()) {
        *kind = BY_MAPPING;
    } else if (AB_CHOSEN(at_limit, "fail")) {
        return false;
    } else {
        note_once(&noted, "the budget of mappings for single objects has run out, so new ones are "
                          "not revoked on free; raise vm.max_map_count or max_mappings");
        *kind = UNREVOKED;
    }
    return true;
}

bool backend_has_room(void) {
    static bool noted;
    if (stats.mappings + 2 > most_mappings) {
        note_once(&noted, "the budget of mappings has run out, so allocations may fail; raise "
                          "vm.max_map_count or max_mappings");
        return false;
    }
    return true;
}

bool backend_is_crowded(void) {
    return 4 * stats.mappings > 3 * most_mappings;
}

static char *row_address(const view *view, uint32_t row) {
    return space_address(row_page(view, row));
}

static size_t bytes_in(const view *view, uint32_t rows) {
    return rows * view->row_pages << space.page_shift;
}

static bool map_rows(const view *view, uint32_t row, uint32_t count) {
    char *start = row_address(view, row);
    size_t size = bytes_in(view, count);
    if (view->chunk != NULL) {
        return shared_alias(&view->chunk->memory, bytes_in(view, row), size, start);
    }
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) != start) {
        return false;
    }
    if (count > 1) {
        madvise(start, size, MADV_NOHUGEPAGE); /* most rows are soon dead */
    }
    return true;
}

/* Fills in the page table with one call. Entries of shared memory are writable from the start. */
static void populate(const view *view, uint32_t row, uint32_t count) {
    if (view->chunk != NULL) {
        ab_prefault_for_reading(row_address(view, row), bytes_in(view, count));
    }
}

/* For when the usual way is refused, as on locked memory or under a seccomp filter. */
static void revoke_by_protection(void *start, size_t size) {
    static bool noted;
    ab_discard(start, size);
    if (mprotect(start, size, PROT_NONE) != 0) {
        note_once(&noted,
                  "the kernel refused to revoke an alias, so a use after free may be missed");
    }
}

static void unmap(void *start, size_t size) {
    if (munmap(start, size) != 0) {
        revoke_by_protection(start, size);
    }
}

static void mark_rows(view *view, uint32_t row, uint32_t count) {
    if (!ab_mark(row_address(view, row), bytes_in(view, count))) {
        revoke_by_protection(row_address(view, row), bytes_in(view, count));
        view->spoiled = true;
    }
}

bool backend_map_view(const view *view) {
    if (view->kind == BY_MAPPING) {
        return true;
    }
    if (!map_rows(view, 0, view->rows)) {
        return false;
    }
    populate(view, 0, view->rows);
    stats_raise(&stats.mappings, &stats.mappings_peak, 1);
    return true;
}

void backend_unmap_view(const view *view) {
    if (view->kind != BY_MAPPING) {
        unmap(row_address(view, 0), bytes_in(view, view->rows));
        stats.mappings--;
    }
}

static bool is_available(size_t page) {
    return !space_is_taken(page);
}

/* Moves `row` to the next run of rows in the given state, and gives its length, or 0. */
static uint32_t next_run(const view *view, uint32_t *row, bool (*state)(size_t page)) {
    while (*row < view->rows && !state(row_page(view, *row))) {
        ++*row;
    }
    uint32_t end = *row;
    while (end < view->rows && state(row_page(view, end))) {
        end++;
    }
    return end - *row;
}

bool backend_reopen_view(const view *view) {
    if (view->kind == BY_MARKER) {
        for (uint32_t row = 0, count; (count = next_run(view, &row, is_available)); row += count) {
            if (view->spoiled || !ab_unmark(row_address(view, row), bytes_in(view, count))) {
                return false;
            }
            populate(view, row, count);
        }
    }
    return true;
}

bool backend_open_row(const view *view, uint32_t row) {
    if (view->kind == BY_MAPPING) {
        if (!map_rows(view, row, 1)) {
            return false;
        }
        object_mappings++;
        stats_raise(&stats.mappings, &stats.mappings_peak, 1);
    }
    stats.unprotected_objects += view->kind == UNREVOKED;
    return true;
}

void backend_revoke_row(view *view, uint32_t row) {
    if (view->kind == BY_MARKER) {
        mark_rows(view, row, 1);
    } else if (view->kind == BY_MAPPING) {
        unmap(row_address(view, row), bytes_in(view, 1));
        object_mappings--;
        stats.mappings--;
    } else if (view->chunk == NULL) {
        ab_discard(row_address(view, row), bytes_in(view, 1));
    }
}

void backend_set_inherited(const view *view, bool inherited) {
    if (view->chunk != NULL) {
        int advice = inherited ? MADV_DOFORK : MADV_DONTFORK;
        madvise(row_address(view, 0), bytes_in(view, view->rows), advice);
    }
}

static bool is_in_use(size_t page) {
    return space_is_taken(page) && !space_is_invalidated(page);
}

bool backend_rebuild_view(view *view) {
    if (view->chunk == NULL) {
        return true; /* the kernel has copied private pages, and their markers */
    }
    if (view->kind == BY_MAPPING) {
        for (uint32_t row = 0, count; (count = next_run(view, &row, is_in_use)); row += count) {
            if (!map_rows(view, row, count)) {
                return false;
            }
        }
        return true;
    }
    if (!map_rows(view, 0, view->rows)) {
        return false;
    }
    if (view->kind == BY_MARKER) {
        for (uint32_t row = 0, count; (count = next_run(view, &row, space_is_invalidated));
             row += count) {
            mark_rows(view, row, count);
        }
    }
    return true;
}
