/* Physical memory that can be mapped at many addresses. */
#ifndef DANGZERO_SHARED_H
#define DANGZERO_SHARED_H

#include "allocbench.h"

typedef struct {
    char *canonical; /* an address that the program never sees */
    size_t size;
    size_t position; /* in the file, where one is used */
} shared_memory;

void shared_init(void);
bool shared_create(shared_memory *memory, size_t size);
void shared_destroy(const shared_memory *memory);
/* Maps a part of the memory at `alias`, in place of whatever is there. */
bool shared_alias(const shared_memory *memory, size_t offset, size_t size, void *alias);

/* In the child of a fork: from now on, create memory that the parent cannot reach. */
void shared_leave_parent(void);

/* Whether a guard marker really makes such memory inaccessible. */
bool shared_takes_markers(void);
/* Whether aliases need a file, which is the mark of an emulator. */
bool shared_needs_file(void);

#endif
