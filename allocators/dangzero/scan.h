/* The mark phase: reads all the memory in which the program could keep a pointer. */
#ifndef DANGZERO_SCAN_H
#define DANGZERO_SCAN_H

#include "allocbench.h"

/* The other threads must be stopped. It returns false if some memory may have been missed. */
bool scan_memory(void);

#endif
