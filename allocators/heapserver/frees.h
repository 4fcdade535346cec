/* Judges every free against the bitmap. */
#ifndef HEAPSERVER_FREES_H
#define HEAPSERVER_FREES_H

#include "protocol.h"

/* Returns the first misuse since the last call, as protocol.h encodes it, or 0. */
uint64_t frees_verdict(void);

/* Judges a free. Returns whether the chunk was released, and not refused or left in doubt. */
bool frees_release(uint64_t chunk, uint32_t thread);

/* Applies one event of a thread's stream. */
void frees_apply(uint64_t word, uint32_t thread);

/* These pre-allocated chunks are leaving the server for this thread's list. */
void frees_offered(const uint64_t *offers, size_t count, uint32_t thread);

/* Refuses the frees that were already in doubt at the previous audit. */
void frees_audit(void);

#endif
