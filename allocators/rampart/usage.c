/* What malloc_trim and mallinfo2 do. */
#include "caches.h"
#include "huge.h"
#include "large.h"
#include "spares.h"
#include "sweep.h"

bool ab_plugin_trim(void) {
    bool had_spares = rp_spares_trim();
    size_t closed_before = rp_slabs_closed_bytes();
    rp_caches_trim_all();
    if (ab_options.sweep) {
        rp_sweep_now();
    }
    rp_slabs_trim();
    return had_spares || rp_slabs_closed_bytes() != closed_before;
}

static void add_slab(const rp_span *span, ab_usage *usage) {
    usage->used_bytes += span->kind < RP_CLASSES ? rp_slab_live_bytes(span) : 0;
}

static void add_large(const rp_span *span, ab_usage *usage) {
    usage->used_bytes += span->kind >= RP_CLASSES ? rp_extent_page_bytes(&span->extent) : 0;
}

void ab_plugin_usage(ab_usage *usage) {
    ab_usage slabs = {0};
    rp_spans_visit(add_slab, &slabs);
    size_t open = rp_slabs_open_bytes();
    usage->used_bytes += slabs.used_bytes;
    usage->free_bytes += open > slabs.used_bytes ? open - slabs.used_bytes : 0;
    usage->free_bytes += rp_spares_bytes();
    rp_spans_visit(add_large, usage);
    rp_huge_usage(usage);
}
