/* Memory for the client's lists. In protected mode each piece has two copies, in regions at
 * unrelated addresses, and each copy lies between guard pages. In the other modes both pointers are
 * the same, so the same code serves all modes and its comparisons cannot fail. */
#ifndef HEAPSERVER_TWINS_H
#define HEAPSERVER_TWINS_H

#include "allocbench.h"

#define CORRUPT_LIST "corrupt list"

typedef struct {
    void *first, *second;
} twins;

void twins_open(void);

/* Returns zeroed memory that starts on a page and is never freed. Both pointers are NULL if there
 * is no memory. The caller holds the lock. */
twins twins_allocate(size_t size);

#endif
