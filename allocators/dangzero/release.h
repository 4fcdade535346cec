/* What happens to an object when it is freed: it is revoked at once, or with the next batch.
 * Every function needs the heap's lock. */
#ifndef DANGZERO_RELEASE_H
#define DANGZERO_RELEASE_H

#include "view.h"

/* This may release the heap's lock for a while. */
void release_object(view *view, uint32_t row, ab_lock *lock);

/* Revokes every object that is waiting for a batch. */
void release_batch(void);

/* Once a batch has found that a waiting object was written to, this is the address of the write.
 * The caller reports it after releasing the lock. */
extern const void *release_damage;

#endif
