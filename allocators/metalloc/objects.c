/* The functions of the public header. */
#include "globals.h"
#include "slabs.h"

static metalloc_object small_object(const void *pointer) {
    slot found;
    uint16_t state = slot_at(span_at(pointer), pointer, &found) ? state_of(found) : SLOT_UNUSED;
    if (!is_live(state)) {
        return (metalloc_object){0};
    }
    return (metalloc_object){found.block, state - 1U, METALLOC_HEAP};
}

static metalloc_object find(const void *pointer) {
    uintptr_t address = (uintptr_t)pointer;
    uint64_t page = page_at(address);
    if (page == 0 && globals_track_module_at(address)) {
        page = page_at(address);
    }
    metalloc_object object = {0};
    if (is_wide(page)) {
        extent bounds = load_extent(metalloc_entry_in(page, address));
        object = (metalloc_object){(void *)bounds.start, bounds.size, (metalloc_home)bounds.home};
    } else if (page != 0) {
        object = small_object(pointer);
    }
    bool inside = pointer == object.start || address - (uintptr_t)object.start < object.size;
    return inside ? object : (metalloc_object){0};
}

AB_EXPORT metalloc_object metalloc_find(const void *pointer) {
    return find(pointer);
}

static void *node_at(const void *pointer) {
    return (void *)load_value(entry_at((uintptr_t)pointer));
}

AB_EXPORT void *metalloc_node(const void *pointer) {
    return ab_options.dynamic && find(pointer).home != METALLOC_UNTRACKED ? node_at(pointer) : NULL;
}

/* Writes the entries on an object's first and last pages, and the one entry that the pages between
 * them share. */
static void write_value(uintptr_t address, uintptr_t end, uint64_t value) {
    while (address < end) {
        uint64_t page = page_at(address);
        store_value(metalloc_entry_in(page, address), value);
        bool shared = is_wide(page) && alignment_of(page) == PAGE && end - address >= PAGE;
        address = shared ? end & ~(PAGE - 1) : address + alignment_of(page);
    }
}

AB_EXPORT bool metalloc_set(const void *pointer, uint64_t value) {
    metalloc_object object = find(pointer);
    if (object.home == METALLOC_UNTRACKED || (value_bytes == 1 && value > UINT8_MAX)) {
        return false;
    }
    uintptr_t start = (uintptr_t)object.start;
    if (ab_options.dynamic) {
        *(uint64_t *)node_at(pointer) = value;
    } else if (is_wide(page_at(start))) {
        write_value(start, start + object.size + (object.size == 0), value);
    } else { /* The whole slot is written, because realloc may grow the block in place. */
        write_value(start, start + span_at(pointer)->slot_size, value);
    }
    return true;
}
