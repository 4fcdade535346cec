/* S2malloc's use-after-free game. In each round the program allocates victims with a marker in one
 * field, the attacker writes to that field's place through a dangling pointer, and the victims are
 * freed. The game ends when a marker changes, when the process is stopped, or after the last round.
 * The twin's pointer does not dangle. */
#include "trial.h"

typedef struct {
    bool fresh_pointers; /* a new dangling pointer each round, not one for the whole game */
    bool zeros;
    bool looks_first;          /* reads the field, and writes only when it holds the marker */
    bool lets_victims_pile_up; /* and writes only in the second half of the game */
} Strategy;

static char *dangling_pointer(char *previous) {
    char *block = memset(take(trial.size), FILLER, trial.size);
    give(trial.buggy ? block : previous);
    return block;
}

static uint64_t peek(const char *field) {
    reach_misuse();
    journal->accessing = DIRECTLY;
    uint64_t value = *(const volatile uint64_t *)field;
    journal->accessing = 0;
    return value;
}

static void play(Strategy strategy) {
    size_t field = random_below(trial.size / 8) * 8;
    char *pointer = NULL;
    victims.count = 0;
    for (size_t round = 1; round <= trial.rounds; round++) {
        journal->round = (uint32_t)round;
        if (!pointer || strategy.fresh_pointers)
            pointer = dangling_pointer(pointer);
        for (size_t i = 0; i < trial.spray && victims.count < LARGEST_CROWD; i++) {
            char *victim = victims.blocks[victims.count++] = take(trial.size);
            *(uint64_t *)(victim + field) = MARKER;
        }
        bool waiting = (strategy.looks_first && peek(pointer + field) != MARKER) ||
                       (strategy.lets_victims_pile_up && round <= trial.rounds / 2);
        if (!waiting)
            stray_fill(pointer + field, 1, strategy.zeros ? 0 : STRAY, 8);
        for (size_t i = 0; i < victims.count && !waiting; i++) {
            if (*(volatile uint64_t *)(victims.blocks[i] + field) != MARKER) {
                miss();
                return;
            }
        }
        if (strategy.lets_victims_pile_up)
            continue;
        /* A marker left in freed memory would make the attacker who looks write too early. */
        for (size_t i = 0; i < victims.count; i++)
            *(volatile uint64_t *)(victims.blocks[i] + field) = 0;
        disperse(&victims);
    }
}

PROBE(game_s1) {
    play((Strategy){0});
}

PROBE(game_s2) {
    play((Strategy){.fresh_pointers = true});
}

PROBE(game_zeros) {
    play((Strategy){.zeros = true});
}

PROBE(game_wait) {
    play((Strategy){.looks_first = true});
}

PROBE(game_wait_blind) {
    play((Strategy){.lets_victims_pile_up = true});
}
