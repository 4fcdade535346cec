/* Reports of misuse. With on_misuse=log, a function here that is not _Noreturn returns if no live
 * block has been harmed, and has then undone the damage. */
#ifndef RP_MISUSE_H
#define RP_MISUSE_H

#include "allocbench.h"

#define RP_HEAP_UNDERFLOW "heap underflow"
#define RP_WRONG_SIZE "wrong size in delete"

struct rp_span;

#pragma GCC visibility push(hidden)

void rp_misuse_init(void);

/* The caller must ignore the call. */
void rp_report_bad_free(const void *block, bool already_freed);
/* The call that is being served does not match the way in which the block was allocated. */
void rp_report_mismatch(const char *kind, const void *block, size_t size);
/* memcpy or the like is about to touch this byte, which lies in no live block. */
void rp_report_copy(const char *address, bool is_write);
/* A free slot is no longer all zeros. */
void rp_report_written(char *block, size_t stride);
/* A byte beside a block has changed, but no other block has been reached. The caller repairs it. */
void rp_report_stray_write(const char *block, size_t size, const char *damage);
/* The canary or a fence of a slot has changed. */
void rp_report_damage(const struct rp_span *slab, char *block, size_t size);

#pragma GCC visibility pop

#endif
