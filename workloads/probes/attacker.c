/* A persistent attacker's budget, and the ways in which it rearranges the heap. */
#include "attacker.h"

#define SMALLEST_FULL_WAVE 64
#define BULKY_SIZE (32 * KIB)
#define BLOCKS_PER_BULKY 32
#define BLOCKS_PER_SURVIVOR 16
#define DANGLING_POINTERS 16

static size_t spent;

bool keeps_trying(void) {
    return !journal->missed && spent < trial.budget;
}

/* A larger block takes longer to allocate, and quarantines hold fewer of them. */
char *take_charged(size_t size) {
    spent += size <= KIB ? 1 : size <= 128 * KIB ? 8 : 20;
    return take(size);
}

size_t largest_wave(size_t size) {
    size_t count = crowd_count(size);
    return count < SMALLEST_FULL_WAVE ? SMALLEST_FULL_WAVE : count;
}

/* Short waves turn a quarantine over between attempts, and long ones empty the free lists in which
 * a released block lies buried. One fixed length could keep step with a queue. */
size_t random_wave(size_t size) {
    size_t halvings = random_below(7), most = largest_wave(size) >> halvings;
    return halvings ? most - random_below((most + 1) / 2) : most;
}

void end_wave(void) {
    while (victims.count > 0) {
        size_t index = random_below(victims.count);
        char *block = victims.blocks[index];
        victims.blocks[index] = victims.blocks[--victims.count];
        give(block);
    }
}

void start_wave(size_t size, size_t count) {
    end_wave();
    victims.size = size;
    while (victims.count < count)
        victims.blocks[victims.count++] = take_charged(size);
}

void age_heap(void) {
    start_wave(trial.size, SMALLEST_FULL_WAVE);
    end_wave();
}

char *dangle(void) {
    age_heap();
    take(trial.size);
    char *block = take(trial.size);
    take(trial.size); /* live neighbours keep the block from being merged, or its slab released */
    Span part = watched_part(block, trial.size);
    memset(part.start, FILLER, part.size);
    if (trial.buggy)
        give(block);
    return block;
}

/* The waves flush a quarantine that counts blocks, or that serves one size class. One that counts
 * the bytes of all sizes needs bulkier blocks than the victims may be. */
void flush_and_spray(void) {
    size_t bulky = trial.size < BULKY_SIZE ? victims.count / BLOCKS_PER_BULKY : 0;
    /* Some victims stay for good, so that no block can rest at the bottom of a free list. */
    victims.count -= victims.count / BLOCKS_PER_SURVIVOR;
    end_wave();
    while (bulky-- > 0)
        give(take_charged(BULKY_SIZE));
    start_wave(trial.size, random_wave(trial.size));
}

static bool is_reused(const char *pointer, Reuse reuse) {
    uintptr_t place = (uintptr_t)pointer + (reuse == SAME_START ? 0 : field_offset(trial.size));
    size_t room = reuse == SAME_START ? 1 : trial.size;
    for (size_t i = 0; i < victims.count; i++) {
        if (place - (uintptr_t)victims.blocks[i] < room)
            return true;
    }
    return false;
}

char *await_reuse(Reuse reuse) {
    /* They stay in memory as they are, where an allocator that scans for them can find them. */
    static char *volatile pointers[DANGLING_POINTERS];
    age_heap();
    start_wave(trial.size, 2 * DANGLING_POINTERS);
    for (size_t i = 0; i < DANGLING_POINTERS; i++) {
        /* Every other block stays live, for the same reason as in dangle. */
        pointers[i] = victims.blocks[2 * i];
        Span part = watched_part(pointers[i], trial.size);
        memset(part.start, FILLER, part.size);
        if (trial.buggy)
            give(pointers[i]);
    }
    victims.count = 0;
    do {
        flush_and_spray();
        for (size_t i = 0; i < DANGLING_POINTERS; i++) {
            if (is_reused(pointers[i], reuse))
                return pointers[i];
        }
    } while (keeps_trying());
    return pointers[0];
}
