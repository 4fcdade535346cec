/* A sweep looks through all memory for pointers to held blocks, and frees the others for reuse.
 * Freed blocks are zeros, so no pointer needs to be followed.
 *
 * The threads that free memory do the work, in steps of about a millisecond. A small process is
 * read in one step, with its other threads stopped. In a large one the heap is first read beside
 * the program, in rounds, so that the stop needs to read only the pages that have changed since. */
#ifndef RP_SWEEP_H
#define RP_SWEEP_H

#include "allocbench.h"

#pragma GCC visibility push(hidden)

/* Call after every other lock has been initialised. */
void rp_sweep_init(void);
void rp_sweep_fork_child(void);

/* Call these with no lock held, and only with the sweep option on. The first takes a step if one is
 * due. The second makes a whole sweep. */
void rp_sweep_tend(void);
void rp_sweep_now(void);

#pragma GCC visibility pop

#endif
