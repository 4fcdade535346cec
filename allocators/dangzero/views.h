/* Hands out the rows of views as aliases, and opens and closes views. Every function needs the
 * heap's lock. */
#ifndef DANGZERO_VIEWS_H
#define DANGZERO_VIEWS_H

#include "backend.h"

/* Returns the view in which `block` is a live object, and stores the object's row. For any other
 * pointer it returns NULL. */
view *views_find(const void *block, uint32_t *row);

/* Sets `fresh` if the kernel has just zeroed the object's pages. */
void *views_allocate(size_class *class, bool *fresh);

/* These two serve an object that is too large for any class. Its new pages are always fresh.
 * Resizing moves the object to a new alias without copying it, or leaves it and returns NULL. */
void *views_allocate_alone(size_t pages, size_t alignment);
void *views_resize_alone(view *view, size_t pages);

/* Takes back the slot of a freed object. Its row must be revoked before the lock is released. */
void views_vacate(view *view, uint32_t row);

/* Whether a view has no object left and will get no more. Closing it revokes all of its rows, with
 * the exception of a BY_MAPPING view, whose rows must be revoked first. */
bool views_is_finished(const view *view);
void views_close(view *view);

/* Tries to revoke a finished view of a chunk by moving its page table to new addresses, where it
 * serves as a new view. That is far cheaper than clearing one page table and filling in another.
 * It works only if none of the view's rows has been revoked singly. */
bool views_recycle(view *dead);

/* Offers every view to its class again, and closes the finished ones. Call it after a sweep has
 * made rows available, and before trimming the heap. No object may be waiting for a batch. */
void views_offer_again(void);

void views_usage(ab_usage *usage);

void views_set_inherited(bool inherited);
/* In the child of a fork, points every alias at the copy of its chunk. */
bool views_rebuild(void);
/* Where the child cannot have shared memory, copies each object to private pages instead. */
bool views_unshare(void);

#endif
