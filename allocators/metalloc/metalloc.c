/* METAlloc (Haller, van der Kouwe, Giuffrida and Bos, 2016): the plugin's entry points.
 *
 * The heap has the shape of the paper's figure 2: thread caches (caches.c) over a free list for
 * each size (slabs.c) over a page allocator (spans.c). Pages enter the meta-page table (table.c)
 * when a free list asks for them. */
#include "big.h"
#include "caches.h"
#include "globals.h"
#include "small.h"
#include "stacks.h"
#include "toolkit/unchecked.h"

void ab_plugin_init(void) {
    spans_open_regions();
    table_init();
    ab_options.dynamic &= ab_options.tracking;
    spans_init();
    slabs_init();
    small_init();
    big_init();
    caches_init();
    globals_init(); /* Its lock is held while waiting for the loader's, so a fork takes it first. */
    ab_copies_init(ab_options.bounds);
}

void ab_plugin_thread_start(ab_thread *thread) {
    caches_start((thread_state *)thread);
}

void ab_plugin_thread_exit(ab_thread *thread) {
    caches_empty_own((thread_state *)thread);
    stacks_trim((thread_state *)thread);
}

void ab_plugin_fork_child(void) {
    ab_idle_fork_child();
}

void *ab_plugin_allocate(size_t size, size_t alignment, bool zeroed) {
    /* If a size is a multiple of the alignment, so is the size of its class. Slabs start on pages,
     * so every slot of that class is aligned. */
    size_t rounded = ab_round_up(size + (size == 0), alignment);
    if (AB_UNLIKELY(rounded > LARGEST_SMALL || alignment > PAGE)) {
        return big_allocate(size, alignment, zeroed);
    }
    void *block = small_allocate(size, rounded);
    return zeroed && block != NULL ? ab_unchecked.fill(block, 0, size) : block;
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
        ab_unchecked.move(metalloc_node(to), metalloc_node(from), ab_options.node_bytes);
    } else {
        metalloc_set(to, metalloc_get(from));
    }
}

/* Size classes grow geometrically, but spans do not. A span that grows in small steps therefore
 * gets room for more, which keeps the total of its copying linear. */
static void *allocate_successor(size_t old_size, size_t size) {
    bool creeping = size > LARGEST_SMALL && size > old_size && size < ab_growth_room(old_size);
    return creeping ? big_allocate_growing(size, ab_growth_room(size))
                    : ab_plugin_allocate(size, AB_MIN_ALIGNMENT, false);
}

/* This also moves a block that cannot stay, instead of leaving that to the core, so that the
 * block's metadata can follow it. */
void *ab_plugin_resize(void *block, size_t size) {
    const span *slab = slab_at(block);
    void *resized = slab == NULL                      ? big_resize(block, size)
                    : small_resize(slab, block, size) ? block
                                                      : NULL;
    if (resized != NULL) {
        return resized;
    }
    size_t old_size = ab_plugin_usable_size(block);
    if ((resized = allocate_successor(old_size, size)) == NULL) {
        return NULL;
    }
    ab_unchecked.move(resized, block, size < old_size ? size : old_size);
    uint64_t page = page_at((uintptr_t)block);
    if (page != 0 && load_value(metalloc_entry_in(page, (uintptr_t)block)) != 0) {
        copy_metadata(resized, block);
    }
    ab_plugin_release(block);
    return resized;
}

/* Slots must reach their slabs, and empty slabs the page allocator, before pages can go back. */
bool ab_plugin_trim(void) {
    ab_idle_trim();
    if (ab_current_thread != NULL) {
        stacks_trim((thread_state *)ab_current_thread);
    }
    bool released = slabs_trim();
    return spans_trim() || released;
}

void ab_plugin_usage(ab_usage *usage) {
    for (unsigned class = 0; class < CLASS_COUNT; class++) {
        slabs_usage(class, caches_count(class), usage);
    }
    spans_usage(usage);
}
