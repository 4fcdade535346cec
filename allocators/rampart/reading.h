/* Which memory a sweep reads for pointers, and which of it can be read where it lies. Only the
 * sweeping thread calls these functions. They return what those of toolkit/roots.h do. */
#ifndef RP_READING_H
#define RP_READING_H

#include "toolkit/roots.h"

#pragma GCC visibility push(hidden)

void rp_reading_init(bool emulated);
bool rp_read_ahead(ab_scan_progress *progress, uint64_t deadline);
bool rp_read_while_stopped(bool after_reading_ahead);

#pragma GCC visibility pop

#endif
