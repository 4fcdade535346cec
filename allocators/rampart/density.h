/* How much of a block a program has used, and so which blocks get transparent huge pages.
 *
 * Huge pages make a block that is filled much faster, and one that is barely used slow and large.
 * Nothing tells the two apart when a block is allocated, so rampart learns from the blocks that the
 * program frees. Each one that was filled earns its size in credit, which later blocks of about the
 * same size spend. Wrong guesses can thus waste no more than the program has really used. */
#ifndef RP_DENSITY_H
#define RP_DENSITY_H

#include "allocbench.h"

#pragma GCC visibility push(hidden)

/* Asks for huge pages for a new mapping, if the credit or the huge_pages option allows, and
 * returns whether it did. */
bool rp_density_advise(char *start, size_t size);
bool rp_density_withdraw_advice(char *start, size_t size);

/* Samples the pages of a block that is being freed, at places that `random` chooses, and returns
 * whether it had contents throughout. `advised` says whether it had asked for huge pages. */
bool rp_density_learn(char *start, size_t size, bool advised, uint64_t random);

/* Samples readable pages in the same way, and returns the length of the first part of the block, in
 * which all of those were in memory. */
size_t rp_resident_prefix(char *start, size_t size, uint64_t random);

#pragma GCC visibility pop

#endif
