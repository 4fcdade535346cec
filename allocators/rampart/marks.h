/* The places in the heap that a sweep has found pointers to. There is a bit for every 16 bytes of
 * the spans, and a byte for each step of the huge blocks. Only the sweeping thread uses them. */
#ifndef RP_MARKS_H
#define RP_MARKS_H

#include "allocbench.h"

/* The addresses that a sweep judges. Whatever was held when it began lies within them. */
typedef struct {
    uintptr_t start;
    size_t size;
} rp_range;

enum { RP_SPANS, RP_HUGE_BLOCKS, RP_RANGES };

#pragma GCC visibility push(hidden)

extern rp_range rp_swept[RP_RANGES];

void rp_marks_init(void);
/* Sets rp_swept. It returns false if there is no memory for the marks. */
bool rp_marks_begin(void);
void rp_marks_add(const uintptr_t *words, size_t count);
/* Whether a pointer was found to any byte of a block's slot, span or run. */
bool rp_is_marked(const char *start, size_t size);
void rp_marks_clear(void);
bool rp_marks_lie_at(uintptr_t address);

#pragma GCC visibility pop

#endif
