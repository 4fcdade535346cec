/* Watches for writes to ranges of memory, so that a scan can run beside the program.
 *
 * This is userfaultfd's asynchronous write protection. A write to a protected page takes a minor
 * fault, in which the kernel lifts the protection and wakes nobody. roots.c protects each page
 * before it reads it, so a page that is still protected later has not changed.
 *
 * The watch holds a file descriptor. The program may close it, which only ends the watch. These
 * functions may change errno. */
#ifndef AB_TOOLKIT_WRITES_H
#define AB_TOOLKIT_WRITES_H

#include "allocbench.h"

#pragma GCC visibility push(hidden)

/* Watches the present mappings in a range, if there are any. It fails where the kernel refuses. */
bool ab_writes_watch(uintptr_t start, uintptr_t end);

/* Makes pages count as written. */
bool ab_writes_assume(uintptr_t start, uintptr_t end);

/* Whether the watch has lasted since it began. */
bool ab_writes_are_watched(void);

/* Ending the watch takes time in proportion to the memory that it still covers, so a caller can
 * first leave it range by range. In the child of a fork, only end it. */
void ab_writes_leave(uintptr_t start, uintptr_t end);
void ab_writes_end(void);

#pragma GCC visibility pop

#endif
