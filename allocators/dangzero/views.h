/* Hands out the rows of views as aliases, and opens and closes views. Needs the heap's lock. */
#ifndef DANGZERO_VIEWS_H
#define DANGZERO_VIEWS_H

#include "backend.h"

/* The view in which `block` is a live object, and its row there. NULL for any other pointer. */
view *views_find(const void *block, uint32_t *row);

/* `fresh` tells whether the kernel has just zeroed the object's pages. */
void *views_allocate(size_class *class, bool *fresh);
/* For an object with no class. Its pages are always fresh. */
void *views_allocate_alone(size_t pages, size_t alignment);
void views_release(view *view, uint32_t row, void *block);

/* After a sweep: offers the views that have rows available again to their classes. */
void views_offer_reclaimed(void);

void views_set_inherited(bool inherited);
bool views_rebuild(void);

#endif
