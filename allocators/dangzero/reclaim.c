#include "reclaim.h"
#include "note.h"
#include "release.h"
#include "stats.h"
#include "toolkit/procfs.h"
#include "toolkit/roots.h"
#include "toolkit/world.h"
#include "view.h"
#include "views.h"

static void mark_words(const uintptr_t *words, size_t count) {
    space_mark(words, count);
    stats.scanned_bytes += count * sizeof *words;
}

/* The heap's shared pages are read once each, by heap_visit, and not through every alias. The
 * program may have shared mappings of its own between views, and between the rows of a BY_MAPPING
 * view. */
static ab_reading choose(uintptr_t start, __attribute__((unused)) uintptr_t end, bool shared) {
    size_t page = space_page(start);
    const view *view = space_view(page);
    bool is_alias = view != NULL && view->chunk != NULL && page < row_page(view, view->rows) &&
                    (view->kind != BY_MAPPING || space_is_in_use(page));
    return shared && (is_alias || heap_has_chunk_at(start)) ? AB_READ_NOTHING : AB_READ_ALL;
}

static bool scan(void) {
    bool complete = ab_scan_memory(&(ab_scanner){mark_words, choose, NULL, shared_needs_file()});
    heap_visit(mark_words);
    return complete;
}

static bool mark(void) {
    uint64_t start = ab_now_ns();
    bool complete = ab_with_world_stopped(scan);
    stats.pause_ns += ab_now_ns() - start;
    return complete;
}

AB_SLOW void reclaim(void) {
    static bool noted;
    release_batch();
    stats_publish();
    if (mark()) {
        space_sweep();
        views_offer_again();
        stats.reclaims++;
    } else {
        stats.reclaims_abandoned++;
        note_once(&noted, "the reclaimer could not stop every thread or read all memory, so it "
                          "reused no alias; it needs /proc and three free descriptors");
    }
    space_clear_marks();
    space.newly_invalidated = 0;
    stats_publish();
}
