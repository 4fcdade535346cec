/* The allocator's share of the mappings that the kernel allows a process.
 *
 * Chunks and views take few mappings, and nothing can be allocated without them. Mappings that
 * serve single objects are therefore limited to a part of the budget. */
#ifndef DANGZERO_BUDGET_H
#define DANGZERO_BUDGET_H

#include "allocbench.h"

void budget_init(void);

/* Both record that mappings were added or, with a negative number, removed. */
void budget_count(int64_t mappings);
void budget_count_for_objects(int64_t mappings);

/* Whether a view and a chunk can be added. If they cannot, it says so once. */
bool budget_has_room(void);

/* Whether single objects have less than the given number of sixths of the budget. */
bool budget_objects_below(unsigned sixths);

/* Objects get a mapping each up to this share. */
#define SIXTHS_FOR_OBJECTS 4

/* Whether so many mappings are in use that the reclaimer should run early. */
bool budget_is_crowded(void);

#endif
