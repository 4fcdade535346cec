/* What triggers written in C share, on top of the probes' trial.h.
 *
 * A trigger defines REPLAY. A model puts its bug in a function with the vulnerable one's name, so
 * that valgrind can confirm where the error is, and takes the bug out when trial.buggy is false. */
#ifndef ALLOCBENCH_MODEL_H
#define ALLOCBENCH_MODEL_H

#include "../../workloads/probes/trial.h"

#define REPLAY PROBE(replay)
#define VULNERABLE __attribute__((noinline)) static

/* The blocks that a program allocates after the one that it misuses are not documented, so they
 * are 16 victims of the same size: the case in which an overflow does most harm. */
#define FOLLOWING_VICTIMS 16

char *block_before_victims(size_t size);

/* For a real library, whose freed blocks leave holes that would part a block from its victims. */
char *block_among_victims(size_t size);

/* Returns how many bytes this trial's overflow goes past its block. That is `example`, unless the
 * variant has a longest_overrun: then it is a random multiple of `step`, with each doubling of the
 * length equally likely. */
size_t overrun(size_t example, size_t step);

/* Writes `count` bytes from `start` on. A fault cannot hide the victims that were reached before
 * it, because they are inspected at every page boundary. */
void overflow(char *start, int byte, size_t count);

/* Frees a block that the program still points to. The fixed twin keeps it. */
char *freed_too_early(char *block);

/* One attempt a round: the program allocates trial.spray victims of the freed object's size, and
 * then `use` goes through the dangling pointer. Ends once a marker has changed or leaked. */
void attempt_reuse(char *dangling, size_t size, void (*use)(char *));

/* The whole of a plain use after free, and the program's life afterwards. */
void replay_use_after_free(size_t size, void (*use)(char *));

#endif
