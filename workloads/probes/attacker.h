/* What the persistent attackers are written with. Such a trial is started as:
 *
 *   probe NAME SIZE bug|twin BUDGET
 *
 * The attacker repeats one bug, and replaces the victims between attempts, until a marker is
 * reached, the process is stopped, or the budget of allocations is spent. A blind attacker knows
 * nothing about the heap. An informed one sees the address of every block, as after a leak. */
#ifndef ALLOCBENCH_ATTACKER_H
#define ALLOCBENCH_ATTACKER_H

#include "trial.h"

typedef enum { BLIND, INFORMED } Knowledge;

/* Whether the attacker has neither won nor spent the budget. */
bool keeps_trying(void);
/* Allocates a block, and charges it to the budget. */
char *take_charged(size_t size);

/* ---- Waves: the victims of one attempt. Their markers are set just before the attempt. ---- */

size_t largest_wave(size_t size);
size_t random_wave(size_t size);
/* Frees the victims in a random order, which rearranges the allocator's free lists. */
void end_wave(void);
/* Ends the last wave, and allocates the next. */
void start_wave(size_t size, size_t count);

/* ---- Dangling pointers ---- */

/* Allocates and frees one wave. A new heap is not typical: glibc, for one, unmaps the first large
 * blocks that are freed, and keeps the later ones. */
void age_heap(void);
/* Frees a block from among live ones, and returns it. In the twin the block stays live. */
char *dangle(void);
/* Starts a wave of the trial's size, after frees that push a quarantine on. */
void flush_and_spray(void);

typedef enum { SAME_START, FIELD_IN_VICTIM } Reuse;

/* Keeps several dangling pointers, and flushes until a victim lies under one of them or the budget
 * is spent. Returns that pointer, or else the first. The last wave is still live. */
char *await_reuse(Reuse reuse);

#endif
