/* Guard pages: by guard markers, which add no mapping, or by mprotect within a budget. */
#include "advice.h"
#include "core.h"

AB_COUNTER(uses_guard_markers);
AB_COUNTER(guards_by_marker);
AB_COUNTER(guards_by_mprotect);
AB_COUNTER(guards_skipped);

/* Whether the kernel had markers at start-up. Each later call may still fail. */
static bool markers_exist;
static _Atomic uint64_t protected_ranges;

/* This is tried on a page of its own, so that a refusal for one locked range cannot switch markers
 * off for all. */
static bool markers_work(void) {
    void *page = ab_map(ab_page_size);
    /* An emulator may report success and install nothing, so see whether the page faults. */
    bool working = page != NULL && madvise(page, ab_page_size, MADV_GUARD_INSTALL) == 0 &&
                   madvise(page, ab_page_size, MADV_POPULATE_READ) != 0 && errno == EFAULT;
    ab_unmap(page, page != NULL ? ab_page_size : 0);
    return working;
}

/* gdb's gcore gives up on a mapping at its first marker, and so would lose most of the heap. */
void ab_guards_init(void) {
    markers_exist = AB_CHOSEN(guard_method, "auto") && markers_work() && !ab_system_is_under_gdb();
    ab_count(&uses_guard_markers, markers_exist);
}

AB_SLOW bool ab_mark(void *start, size_t size) {
    AB_KEEP_ERRNO;
    return markers_exist && madvise(start, size, MADV_GUARD_INSTALL) == 0;
}

AB_SLOW bool ab_unmark(void *start, size_t size) {
    AB_KEEP_ERRNO;
    return madvise(start, size, MADV_GUARD_REMOVE) == 0;
}

static bool take_from_budget(void) {
    /* Each guard adds two mappings, so the default leaves the program half of them. */
    uint64_t budget = ab_options.guard_budget != 0 ? ab_options.guard_budget : ab_max_mappings / 4;
    if (atomic_fetch_add(&protected_ranges, 1) < budget) {
        return true;
    }
    protected_ranges--;
    AB_NOTE_ONCE("the budget of mappings for guard pages has run out, so new memory gets none; "
                 "raise vm.max_map_count or the guard_budget option");
    return false;
}

static bool protect(void *start, size_t size) {
    if (!take_from_budget()) {
        return false;
    }
    if (mprotect(start, size, PROT_NONE) == 0) {
        return true;
    }
    protected_ranges--;
    AB_NOTE_ONCE("the kernel refuses both guard markers and mprotect, so new memory gets no guard "
                 "pages; allow mprotect in the sandbox, or raise vm.max_map_count");
    return false;
}

static ab_barrier counted(ab_barrier barrier) {
    ab_count(barrier == AB_BY_MARKERS      ? &guards_by_marker
             : barrier == AB_BY_PROTECTION ? &guards_by_mprotect
                                           : &guards_skipped,
             1);
    return barrier;
}

AB_SLOW bool ab_guard_reserve(void) {
    return counted(take_from_budget() ? AB_BY_PROTECTION : AB_NO_BARRIER) != AB_NO_BARRIER;
}

/* A call that fails at a locked mapping has already marked the pages before it. */
static bool mark_all_or_none(void *start, size_t size) {
    bool marked = ab_mark(start, size);
    if (!marked && markers_exist) {
        ab_unmark(start, size);
    }
    return marked;
}

AB_SLOW bool ab_guard(void *start, size_t size) {
    AB_KEEP_ERRNO;
    return counted(ab_mark(start, size)   ? AB_BY_MARKERS
                   : protect(start, size) ? AB_BY_PROTECTION
                                          : AB_NO_BARRIER) != AB_NO_BARRIER;
}

AB_SLOW ab_barrier ab_seal(void *start, size_t size) {
    AB_KEEP_ERRNO;
    if (mark_all_or_none(start, size)) {
        return counted(AB_BY_MARKERS);
    }
    ab_zero_pages(start, size);
    return counted(protect(start, size) ? AB_BY_PROTECTION : AB_NO_BARRIER);
}

AB_SLOW bool ab_unseal(void *start, size_t size, ab_barrier barrier) {
    AB_KEEP_ERRNO;
    if (barrier == AB_NO_BARRIER) {
        ab_zero_pages(start, size); /* a dangling pointer may have written to them */
        return true;
    }
    bool lifted = barrier == AB_BY_MARKERS ? ab_unmark(start, size)
                                           : mprotect(start, size, PROT_READ | PROT_WRITE) == 0;
    if (!lifted && !ab_map_again(start, size)) {
        return false;
    }
    protected_ranges -= barrier == AB_BY_PROTECTION;
    return true;
}
