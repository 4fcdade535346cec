/* METAlloc (Haller, van der Kouwe, Giuffrida and Bos, 2016): the plugin's entry points.
 *
 * The heap has the shape of the paper's figure 2: thread caches (small.c) over a free list for each
 * size (slabs.c) over a page allocator (spans.c). Pages enter the meta-page table (table.c) when a
 * free list asks for them. */
#include "big.h"
#include "globals.h"
#include "small.h"
#include "unchecked.h"

void ab_plugin_init(void) {
    spans_open_regions();
    table_init();
    ab_options.dynamic &= ab_options.tracking;
    spans_init();
    slabs_init();
    small_init();
    big_init();
    globals_init();
    ab_threads_enable(sizeof(thread_state));
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    /* The class of a multiple of the alignment is such a multiple too, and slabs start on pages. */
    size_t rounded = ab_round_up(size + (size == 0), alignment);
    if (AB_UNLIKELY(rounded > LARGEST_SMALL || alignment > PAGE)) {
        return big_allocate(size, alignment, zeroed);
    }
    void *block = small_allocate(size, rounded);
    return zeroed && block != NULL ? unchecked_fill(block, 0, size) : block;
}

static inline const span *slab_at(const void *address) {
    const span *found = AB_LIKELY(in_heap(address)) ? span_at(address) : NULL;
    return AB_LIKELY(found != NULL && found->use == SPAN_SLAB) ? found : NULL;
}

void ab_plugin_release(void *block) {
    const span *slab = slab_at(block);
    if (AB_LIKELY(slab != NULL)) {
        small_release(slab, block);
    } else {
        big_release(block);
    }
}

size_t ab_plugin_usable_size(const void *block) {
    const span *slab = slab_at(block);
    return slab != NULL ? small_size(slab, block) : big_size(block);
}

AB_SLOW static void copy_metadata(const void *to, const void *from) {
    if (ab_options.dynamic) {
        unchecked_move(metalloc_node(to), metalloc_node(from), ab_options.node_bytes);
    } else {
        metalloc_set(to, metalloc_get(from));
    }
}

/* Moves the block too, so that its metadata can follow. */
void *ab_plugin_resize(void *block, size_t size) {
    const span *slab = slab_at(block);
    void *resized = slab == NULL                      ? big_resize(block, size)
                    : small_resize(slab, block, size) ? block
                                                      : NULL;
    if (resized != NULL || (resized = ab_plugin_allocate(size, AB_MIN_ALIGNMENT, false)) == NULL) {
        return resized;
    }
    size_t old_size = ab_plugin_usable_size(block);
    unchecked_move(resized, block, size < old_size ? size : old_size);
    uint64_t page = page_at((uintptr_t)block);
    if (page != 0 && load_value(metalloc_entry_in(page, (uintptr_t)block)) != 0) {
        copy_metadata(resized, block);
    }
    ab_plugin_release(block);
    return resized;
}
