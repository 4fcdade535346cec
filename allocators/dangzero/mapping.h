/* Maps memory at chosen addresses without ever replacing a mapping of the program's.
 *
 * The unused parts of the alias space are not reserved, because they would count against the
 * limits on address space and on mappings. The program is therefore free to map them itself. */
#ifndef DANGZERO_MAPPING_H
#define DANGZERO_MAPPING_H

#include "allocbench.h"

typedef enum {
    MAPPED,
    OCCUPIED, /* Something else is mapped there, so another address may work. */
    REFUSED,  /* The kernel refused, and errno says why. */
} map_result;

map_result map_private(void *start, size_t size, int protection);
map_result map_file(void *start, size_t size, int file, size_t position);

/* Moves a mapping to `to`, and resizes it. If `old_size` is 0, it maps the same shared memory a
 * second time instead. */
map_result remap_to(void *from, size_t old_size, void *to, size_t size);

bool is_occupied(void *start, size_t size);

/* Unmaps an alias, or makes it inaccessible if the kernel will not unmap it. */
void unmap_alias(void *start, size_t size);

/* Drops a page from the page table. This fails on locked memory, which is how we detect it. */
bool discard_first_page(void *start);

#endif
