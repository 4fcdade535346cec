/* Asks the kernel to map views and their rows. Every function needs the heap's lock. */
#ifndef DANGZERO_BACKEND_H
#define DANGZERO_BACKEND_H

#include "view.h"

void backend_init(void);

/* Chooses the kind of a class's next view. It returns false if the allocation should fail. */
bool backend_choose(const size_class *class, view_kind *kind);

/* Maps a new view at its first page. The rows of a BY_MAPPING view are mapped later, one by one. */
map_result backend_map_view(const view *view);
void backend_unmap_view(view *view);

/* Moves the pages of the view `from` to the first page of `to`, without copying them. Both views
 * are single mappings with no row revoked. On success, nothing is mapped at `from` any more. */
map_result backend_move_view(const view *from, const view *to);

/* Makes every available row of a mapped view usable again. */
bool backend_reopen_view(view *view);
map_result backend_open_row(const view *view, uint32_t row);

/* Sets whether the child of a fork inherits this view's mappings of shared memory. */
void backend_set_inherited(const view *view, bool inherited);

/* In the child of a fork, maps a view anew, with the same rows revoked. It shows the chunk's new
 * memory, or zeroed private pages if the view no longer has a chunk. */
bool backend_rebuild_view(view *view);

#endif
