/* Metadata for the globals of programs and libraries. */
#ifndef METALLOC_GLOBALS_H
#define METALLOC_GLOBALS_H

#include "table.h"

#pragma GCC visibility push(hidden)
void globals_init(void);
/* Makes sure that the module which holds an address is tracked. It returns false if no module
 * holds the address. */
bool globals_track_module_at(uintptr_t address);
/* Stops tracking the modules that have been unloaded. */
void globals_forget_unloaded(void);
#pragma GCC visibility pop

#endif
