/* The memory of the bitmap and the free lists in mprotect mode, the paper's alternative to a
 * server. All of it lies in one range that is read-only between requests, so a request costs two
 * calls of mprotect. */
#ifndef HEAPSERVER_VAULT_H
#define HEAPSERVER_VAULT_H

#include "allocbench.h"

void vault_open(size_t capacity);

/* Returns a zeroed piece of `size` bytes that starts with the contents of the old one, or NULL.
 * Both sizes are whole pages, and the vault must be unlocked. The old addresses are not reused, so
 * callers at least double the size each time. */
void *vault_enlarge(void *old, size_t old_size, size_t size);

void vault_unlock(void);
void vault_lock(void);

#endif
