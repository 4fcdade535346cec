/* Metadata for the globals of programs and libraries. */
#ifndef METALLOC_GLOBALS_H
#define METALLOC_GLOBALS_H

#include "table.h"

#pragma GCC visibility push(hidden)
void globals_init(void);
/* Tracks the module that holds an address, unless it already is. False if there is none. */
bool globals_track_module_at(uintptr_t address);
/* Stops tracking the modules that have been unloaded. */
void globals_forget_unloaded(void);
#pragma GCC visibility pop

#endif
