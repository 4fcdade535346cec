/* Physical memory that can be mapped at many addresses. */
#ifndef DANGZERO_SHARED_H
#define DANGZERO_SHARED_H

#include "mapping.h"

typedef struct {
    char *canonical; /* an address that the program never sees */
    size_t size;
    size_t position; /* in the file, if one is used */
} shared_memory;

void shared_init(void);
bool shared_create(shared_memory *memory, size_t size);
void shared_destroy(const shared_memory *memory);

/* Gives the physical pages of a part back to the kernel. The part then reads as zero. */
bool shared_discard(const shared_memory *memory, size_t offset, size_t size);

/* Both map a part of the memory at `alias`. The second replaces an alias that is already there. */
map_result shared_alias(const shared_memory *memory, size_t offset, size_t size, void *alias);
bool shared_replace_alias(const shared_memory *memory, size_t offset, size_t size, void *alias);

/* Whether a sandbox has refused to create shared memory, or to make an alias of it. */
bool shared_is_refused(void);

/* After mlockall, the canonical mapping alone keeps the memory locked. Its aliases can then be
 * unlocked, so that they take guard markers and do not count against the limit on locked memory. */
bool shared_is_locked(const shared_memory *memory);
void shared_unlock_alias(void *alias, size_t size);

/* Call this in the child of a fork, so that new memory is out of the parent's reach. */
void shared_leave_parent(void);

/* Whether a guard marker really makes shared memory inaccessible. */
bool shared_takes_markers(void);

/* Whether aliases need a file, which is the sign of an emulator. */
bool shared_needs_file(void);

#endif
