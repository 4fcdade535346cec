/* Stops every other thread, with its registers saved on its stack. */
#ifndef DANGZERO_WORLD_H
#define DANGZERO_WORLD_H

#include "allocbench.h"

void world_init(void);
/* Call while the program has one thread: any others are an emulator's, and are left running. */
void world_note_foreign_threads(void);

/* False if some thread could not be stopped. Call world_resume either way. */
bool world_stop(void);
void world_resume(void);

#endif
