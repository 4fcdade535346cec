/* The secondary stacks. Code that is built with the pass calls their other functions directly. */
#ifndef METALLOC_STACKS_H
#define METALLOC_STACKS_H

#include "threads.h"

#pragma GCC visibility push(hidden)
/* Gives back the pages that lie above the tops of the calling thread's stacks. */
void stacks_trim(thread_state *thread);
#pragma GCC visibility pop

#endif
