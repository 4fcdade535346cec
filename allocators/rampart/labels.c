/* Finding labels, and telling the blocks of malloc, new and new[] apart. */
#include "books.h"
#include "huge.h"
#include "large.h"
#include "slots.h"
#include "tags.h"

rp_label *rp_label_of(const void *block) {
    rp_location at = rp_locate(block);
    if (AB_LIKELY(at.is_slot)) {
        bool live = AB_LOAD(&at.span->states[at.index]) >= RP_LIVE;
        return live ? &rp_labels_of(at.span)[at.index] : NULL;
    }
    if (rp_size_of(block) == AB_NOT_A_BLOCK) {
        return NULL;
    }
    return at.span != NULL ? &at.span->label : rp_huge_label(block);
}

void rp_end_family(const void *block, rp_family expected) {
    static const char *const kinds[] = {
        [RP_BY_MALLOC] = "mismatched free",
        [RP_BY_NEW] = "mismatched delete",
        [RP_BY_NEW_ARRAY] = "mismatched array delete",
    };
    rp_label *label = rp_label_of(block);
    if (AB_LIKELY(label != NULL)) {
        if (AB_UNLIKELY(label->family != expected)) {
            rp_report_mismatch(kinds[expected], block, rp_size_of(block));
        }
        label->family = RP_BY_MALLOC;
    }
}

void ab_plugin_after_new(void *block, bool is_array) {
    rp_label *label = rp_label_of(rp_untagged(block));
    if (AB_LIKELY(label != NULL)) {
        label->family = is_array ? RP_BY_NEW_ARRAY : RP_BY_NEW;
    }
}

void ab_plugin_before_delete(void *block, bool is_array) {
    rp_end_family(rp_untagged(block), is_array ? RP_BY_NEW_ARRAY : RP_BY_NEW);
}
