/* The alias reclaimer: makes invalidated aliases available once nothing points to them. */
#ifndef DANGZERO_RECLAIM_H
#define DANGZERO_RECLAIM_H

/* The caller holds the heap's lock, so no thread is stopped in the middle of changing the heap. */
void reclaim(void);

#endif
