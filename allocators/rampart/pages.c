#include "pages.h"

#include "tags.h"

#include <errno.h>
#include <sys/mman.h>

rp_opening rp_map(char *start, size_t size, int protection) {
    int kept_errno = errno;
    /* The address is a hint, and the flags are those that every sandbox allows. */
    void *got = mmap(start, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (got != start && got != MAP_FAILED) {
        munmap(got, size);
    }
    if (got == start && protection != PROT_NONE && !rp_tags_allow(start, size)) {
        AB_NOTE_ONCE("the kernel refused mprotect, so new memory has no tags and no canaries");
    }
    errno = kept_errno;
    return got == start ? RP_OPENED : got == MAP_FAILED ? RP_NO_MEMORY : RP_UNUSABLE;
}

/* OpenSSH's sandbox kills a process that passes MREMAP_FIXED or calls getrusage. It merely refuses
 * unusual advice, so advice on an empty range shows safely whether such a sandbox is there. */
bool rp_is_unconfined(char *start) {
    return madvise(start, 0, MADV_RANDOM) == 0;
}

/* Gives up on a span's markers, and unmaps all but its first `kept` bytes instead. */
static bool replace_markers(rp_span *span, size_t kept) {
    if (!ab_guard_reserve()) {
        return false;
    }
    if (!rp_span_unmap(span, kept)) {
        AB_NOTE_ONCE("the kernel refuses both guard markers and more mappings, so freed pages stay "
                     "accessible; raise vm.max_map_count");
        return false;
    }
    return true;
}

rp_opening rp_pages_open(rp_span *span, size_t from, size_t to) {
    char *start = rp_span_start(span) + from;
    size_t size = to - from;
    if (size == 0) {
        return RP_OPENED;
    }
    if (rp_has_markers(span) && !ab_unmark(start, size) && !replace_markers(span, from)) {
        return RP_UNUSABLE;
    }
    if (span->barrier == RP_UNMAPPED) {
        return rp_map(start, size, PROT_READ | PROT_WRITE);
    }
    if (span->barrier != RP_MARKED) {
        ab_zero_pages(start, size); /* a dangling pointer may have written to them */
    }
    return RP_OPENED;
}

void rp_pages_close(rp_span *span, size_t from, size_t to) {
    char *start = rp_span_start(span) + to;
    size_t size = from - to;
    if (size == 0) {
        return;
    }
    if (span->barrier == RP_UNMAPPED) {
        ab_unmap(start, size);
    } else if (span->barrier == RP_UNGUARDED) {
        ab_zero_pages(start, size);
    } else if (!ab_mark(start, size) && !replace_markers(span, to)) {
        ab_unmark(start, size); /* the failed call may have marked the pages before a locked one */
        ab_zero_pages(start, size);
        span->barrier = RP_PARTLY_MARKED;
    }
}

rp_span *rp_span_open(unsigned kind, size_t bytes, rp_entropy *entropy) {
    for (;;) {
        rp_span *span = rp_span_take(kind, entropy);
        if (span == NULL) {
            return NULL;
        }
        rp_opening outcome = rp_pages_open(span, 0, bytes);
        if (outcome == RP_OPENED) {
            return span;
        }
        if (outcome == RP_NO_MEMORY) {
            rp_span_give(span);
            return NULL;
        }
        /* An unusable span is never given back, which loses nothing but its addresses. */
    }
}
