/* Stops every other thread, with its registers saved on its stack. */
#ifndef DANGZERO_WORLD_H
#define DANGZERO_WORLD_H

#include "allocbench.h"

void world_init(void);
/* Call this while the program has only one thread. Any other threads then belong to an emulator,
 * and will never be stopped. */
void world_note_foreign_threads(void);

/* Returns false if some thread could not be stopped. Call world_resume in either case. */
bool world_stop(void);
void world_resume(void);

#endif
