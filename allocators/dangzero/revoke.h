/* Makes the rows of a view inaccessible, and usable again.
 *
 * Guard markers can stop working at any time, because the program enters a sandbox or locks its
 * memory. mprotect then takes their place. It cuts the view into several mappings, which count
 * against the budget, but neighbouring dead rows merge into one again. */
#ifndef DANGZERO_REVOKE_H
#define DANGZERO_REVOKE_H

#include "view.h"

/* Revokes rows at once, in the way that the view's kind calls for. */
void revoke_rows(view *view, uint32_t row, uint32_t count);

/* Like revoke_rows, but it may put the work off until revoke_queued, which then revokes many ranges
 * with one system call. The view must stay open until then. */
void revoke_rows_soon(view *view, uint32_t row, uint32_t count);
void revoke_queued(void);

/* Makes rows of a BY_MARKER view usable again. It fails if the kernel refuses. */
bool revoke_undo(view *view, uint32_t row, uint32_t count);

/* Forgets how the rows were revoked, because the view's mapping has been removed or replaced. */
void revoke_forget(view *view);

#endif
