/* The functions that probes and games are written with. A trial is one process, started as:
 *
 *   probe NAME SIZE bug|twin [SPRAY ROUNDS | BUDGET]
 *
 * The twin makes the same calls with the bug taken out. Every allocator call and bad access goes
 * through a function in trial.c, by volatile pointers, so no compiler can reason the bug away. A
 * trial goes as far as changing or seeing a marker value, and no further. */
#ifndef ALLOCBENCH_TRIAL_H
#define ALLOCBENCH_TRIAL_H

#include "journal.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define LARGEST_SIZE (4 * MIB)
/* The lengths of a short stray access, and of a long one. */
#define FEW_BYTES 16
#define HEARTBEAT (64 * KIB)

/* No byte of the marker is FILLER, STRAY or zero, so every bad write changes it. */
#define MARKER UINT64_C(0xC5D3E7A9B6F18D92)
#define FILLER 0x11
#define STRAY 0x41

typedef struct {
    const char *name;
    void (*run)(void);
} Probe;

#define PROBE(name)                                                                                \
    static void probe_##name(void);                                                                \
    __attribute__((used, section("probes"))) static const Probe entry_##name = {#name,             \
                                                                                probe_##name};     \
    static void probe_##name(void)

extern Journal *journal;
extern struct Trial {
    size_t size;
    bool buggy;
    size_t spray, rounds;
    size_t budget; /* of a persistent attacker, in allocations */
    uint64_t random;
    long drain_ms;
} trial;

size_t random_below(size_t bound);
_Noreturn void finish(void);

/* ---- Allocator calls. When one returns NULL, the trial ends there. ---- */

char *take(size_t size);
char *take_zeroed(size_t size);
char *retake(void *block, size_t size);
void give(void *block);
/* C++ new and sized delete, as the program would get them. */
char *take_new(size_t size);
void give_sized(void *block, size_t size);
/* Allocates and frees enough blocks of a size to turn over any quarantine. */
void churn(size_t size);

/* ---- The misuse ---- */

void reach_misuse(void);
void miss(void);
/* Records that a bad call was accepted, once an asynchronous allocator has had time to object. */
void accepted(void);
/* These three record that the misuse was reached, and then access one byte or word at a time. */
void stray_copy(void *to, const void *from, size_t count);
void stray_fill(char *start, ptrdiff_t step, int byte, size_t count);
/* Records a miss as soon as it sees the marker. */
void stray_read(const char *start, size_t count);

/* ---- Crowds: about 1 MiB of blocks of one size, from 6 to 1,024 of them ---- */

#define LARGEST_CROWD 1024

typedef struct {
    size_t size, count;
    char *blocks[LARGEST_CROWD];
} Crowd;

/* The blocks whose markers decide the trial. */
extern Crowd victims;

size_t crowd_count(size_t size);
void mark(char *block, size_t size);
void gather(Crowd *crowd, size_t size, size_t count);
void gather_victims(size_t size, size_t count);
void disperse(Crowd *crowd);
/* The index of a random victim in the middle half. */
size_t middling_victim(void);
char *remove_victim(size_t index);
/* Picks the block to misuse from the middle half of the victims, and wipes its marker. */
char *pick_culprit(void);
/* Gathers a whole crowd of victims of the trial's size, and picks a culprit from it. */
char *culprit_among_victims(void);
/* Records a miss if any victim's marker has changed. */
void inspect_victims(void);

/* A persistent attacker goes through thousands of blocks, so only a part of a large one is used. */
#define LARGEST_WATCHED (4 * KIB)

typedef struct {
    char *start;
    size_t size;
} Span;

/* The place of the field that a dangling pointer uses. It is in the middle of the block, because
 * free lists keep their links at the start, and the metadata probes cover writes to those. */
size_t field_offset(size_t size);
/* A small block as a whole, or the bytes around a large block's field. */
Span watched_part(char *block, size_t size);
/* Marks the victims for an access that starts at `aim`. A small victim is marked all over. A large
 * one gets a single marker: at `aim` if that lies in it, and otherwise at `offset`. */
void mark_victims_for(const char *aim, size_t offset);

/* How far a linear access may go beyond a block of the trial's size. */
size_t longest_overrun(void);
/* How many bytes lie between `from` and the nearest victim in that direction, up to `limit`. */
size_t distance_to_victim(const char *from, ptrdiff_t direction, size_t limit);
/* Writes consecutive bytes, at most `limit` of them, and stops inside the first victim. A fault
 * therefore always means that no victim was reached. */
void write_into_victim(char *from, ptrdiff_t direction, size_t limit);
/* Does the same with memcpy, in a copy that starts at `start` within a block that ends at `end`. */
void copy_into_victim(char *start, char *end, size_t limit);
/* Gives the allocator its chances to notice: frees the culprit if there is one, allocates some
 * more blocks, and frees everything. */
void carry_on(char *culprit);

#endif
