/* Checks the bounds of an unmodified program's libc calls, as outlined in the paper's section 3.2.
 *
 * A call is stopped before it touches a byte beyond the object that its pointer is in. Memory that
 * is not tracked is not checked. */
#include "toolkit/copies.h"

#include "globals.h"
#include "slabs.h"

static inline size_t room_at(const void *pointer) {
    uintptr_t address = (uintptr_t)pointer;
    uint64_t page = page_at(address);
    if (page == 0) {
        return UNLIMITED;
    }
    unsigned char *entry = metalloc_entry_in(page, address);
    if (AB_LIKELY(!is_wide(page))) {
        short_end end;
        __builtin_memcpy(&end, entry + stride_of(page) - sizeof end, sizeof end);
        int16_t room = (int16_t)(end - address);
        return room > 0 ? (size_t)room : 0;
    }
    extent bounds = load_extent(entry);
    size_t offset = address - bounds.start, size = bounds.size;
    if (bounds.home == METALLOC_UNTRACKED) {
        return UNLIMITED;
    }
    /* A global may be followed by data that has no symbol. Other objects are followed by padding.
     */
    return offset < size ? size - offset : bounds.home == METALLOC_GLOBAL ? UNLIMITED : 0;
}

static const char *kind_of(const void *pointer, direction how) {
    static const char *const kinds[][2] = {
        [METALLOC_HEAP] = {AB_HEAP_OVERFLOW, "heap overread"},
        [METALLOC_STACK] = {"stack buffer overflow", "stack buffer overread"},
        [METALLOC_GLOBAL] = {"global buffer overflow", "global buffer overread"},
    };
    uint64_t page = page_at((uintptr_t)pointer);
    if (is_wide(page)) {
        return kinds[load_extent(metalloc_entry_in(page, (uintptr_t)pointer)).home][how];
    }
    slot found;
    bool freed = slot_at(span_at(pointer), pointer, &found) && state_of(found) >= SLOT_FREED;
    return freed ? AB_USE_AFTER_FREE : kinds[METALLOC_HEAP][how];
}

/* Reports the first byte that is out of bounds. */
AB_SLOW static void refuse(const void *pointer, size_t size, direction how) {
    /* The bounds may be those of a library that libc has unloaded without calling dlclose. */
    globals_forget_unloaded();
    size_t room = room_at(pointer);
    if (size > room) {
        ab_report_call(kind_of(pointer, how), (const char *)pointer + room);
    }
}
