/* Persistent attackers whose bug uses a freed block, or reads a new one before it is written. The
 * twins free a block only after the access, or initialise it first. */
#include "attacker.h"

typedef enum { WRITE, WRITE_ZEROS, READ } Access;

static void attempt(char *dangling, Access access) {
    char *field = dangling + field_offset(trial.size);
    mark_victims_for(field, field_offset(trial.size));
    if (access == READ) {
        Span part = watched_part(dangling, trial.size);
        stray_read(part.start, part.size);
    } else {
        stray_fill(field, 1, access == WRITE ? STRAY : 0, 8);
        inspect_victims();
    }
}

static void use_after_every_wave(Access access) {
    char *volatile dangling = dangle();
    do {
        flush_and_spray();
        attempt(dangling, access);
    } while (keeps_trying());
    end_wave();
}

static void use_once_reused(Access access) {
    attempt(await_reuse(FIELD_IN_VICTIM), access);
    end_wave();
}

PROBE(persistent_write_after_free_blind) {
    use_after_every_wave(WRITE);
}

/* Zeros leave no trace in a free block that was wiped. */
PROBE(persistent_write_after_free_zeros) {
    use_after_every_wave(WRITE_ZEROS);
}

PROBE(persistent_write_after_free_informed) {
    use_once_reused(WRITE);
}

PROBE(persistent_read_after_free_blind) {
    use_after_every_wave(READ);
}

PROBE(persistent_read_after_free_informed) {
    use_once_reused(READ);
}

PROBE(persistent_read_freed_secret) {
    age_heap();
    do {
        start_wave(trial.size, random_wave(trial.size));
        for (size_t i = 0; i < victims.count && !journal->missed; i++) {
            char *block = victims.blocks[i];
            Span part = watched_part(block, trial.size);
            if (trial.buggy) {
                mark(part.start, part.size);
                give(block);
            } else {
                memset(part.start, FILLER, part.size);
            }
            stray_read(part.start, part.size);
            if (!trial.buggy)
                give(block);
        }
        victims.count = 0;
    } while (keeps_trying());
}

/* Each new block is searched for the markers of earlier waves, and then holds markers itself. */
static void search_new_blocks(bool sizes_vary) {
    do {
        size_t size = sizes_vary ? FEW_BYTES + random_below(3 * trial.size) : trial.size;
        start_wave(size, random_wave(size));
        for (size_t i = 0; i < victims.count; i++) {
            Span part = watched_part(victims.blocks[i], size);
            if (!trial.buggy)
                memset(part.start, FILLER, part.size);
            stray_read(part.start, part.size);
            mark(part.start, part.size);
        }
    } while (keeps_trying());
    end_wave();
}

PROBE(persistent_stale_data) {
    search_new_blocks(false);
}

PROBE(persistent_stale_data_other_sizes) {
    search_new_blocks(true);
}
