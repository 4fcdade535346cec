/* The alias reclaimer: makes invalidated aliases available once nothing points to them. */
#ifndef DANGZERO_RECLAIM_H
#define DANGZERO_RECLAIM_H

/* Needs the heap's lock, so that no stopped thread is in the middle of changing the heap. */
void reclaim(void);

#endif
