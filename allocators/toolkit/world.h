/* Stops every other thread, with its registers saved on its stack. */
#ifndef AB_TOOLKIT_WORLD_H
#define AB_TOOLKIT_WORLD_H

#include "allocbench.h"

#pragma GCC visibility push(hidden)

void ab_world_init(void);
/* Call this while the program has only one thread. Any other threads then belong to an emulator,
 * and will never be stopped. It returns whether there are any. */
bool ab_world_note_foreign_threads(void);

/* Calls `work` while the other threads are stopped, and no signal handler can run on this one. The
 * registers of its callers are on its stack too. It returns false if some thread could not be
 * stopped, or if `work` does. Only one thread at a time may call it, and it may change errno. */
bool ab_with_world_stopped(bool (*work)(void));

#pragma GCC visibility pop

#endif
