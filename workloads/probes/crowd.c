/* The victims: live blocks full of the marker, around the block that is misused. */
#include "trial.h"

#include <unistd.h>

#define SMALLEST_CROWD 6
#define NEWCOMERS 64

Crowd victims;

/* Where large victims have their single marker, if they are not marked all over. */
static struct {
    bool sparse;
    uintptr_t aim;
    size_t offset;
} marking;

size_t crowd_count(size_t size) {
    size_t count = MIB / size;
    return count < SMALLEST_CROWD ? SMALLEST_CROWD : count > LARGEST_CROWD ? LARGEST_CROWD : count;
}

void mark(char *block, size_t size) {
    memcpy(block, &(uint64_t){MARKER}, sizeof(uint64_t));
    for (size_t done = sizeof(uint64_t); done < size; done *= 2)
        memcpy(block + done, block, done < size - done ? done : size - done);
}

static bool is_marked(const char *block, size_t size) {
    return memcmp(block, &(uint64_t){MARKER}, sizeof(uint64_t)) == 0 &&
           memcmp(block, block + sizeof(uint64_t), size - sizeof(uint64_t)) == 0;
}

void gather(Crowd *crowd, size_t size, size_t count) {
    crowd->size = size;
    for (crowd->count = 0; crowd->count < count; crowd->count++)
        crowd->blocks[crowd->count] = take(size);
}

void gather_victims(size_t size, size_t count) {
    gather(&victims, size, count);
    marking.sparse = false;
    for (size_t i = 0; i < count; i++)
        mark(victims.blocks[i], size);
}

void disperse(Crowd *crowd) {
    for (size_t i = 0; i < crowd->count; i++)
        give(crowd->blocks[i]);
    crowd->count = 0;
}

size_t middling_victim(void) {
    return victims.count / 4 + random_below(victims.count / 2);
}

char *remove_victim(size_t index) {
    char *block = victims.blocks[index];
    victims.count--;
    memmove((void *)&victims.blocks[index], (void *)&victims.blocks[index + 1],
            (victims.count - index) * sizeof(char *));
    return block;
}

char *pick_culprit(void) {
    return memset(remove_victim(middling_victim()), FILLER, victims.size);
}

char *culprit_among_victims(void) {
    gather_victims(trial.size, crowd_count(trial.size));
    return pick_culprit();
}

size_t field_offset(size_t size) {
    return size / 16 * 8;
}

Span watched_part(char *block, size_t size) {
    if (size <= LARGEST_WATCHED)
        return (Span){block, size};
    return (Span){block + field_offset(size) - LARGEST_WATCHED / 2, LARGEST_WATCHED};
}

static Span marked_part(char *victim) {
    if (!marking.sparse)
        return (Span){victim, victims.size};
    size_t offset = marking.aim - (uintptr_t)victim, last = victims.size - sizeof(uint64_t);
    offset = offset >= victims.size ? marking.offset : offset < last ? offset : last;
    return (Span){victim + offset, sizeof(uint64_t)};
}

void mark_victims_for(const char *aim, size_t offset) {
    marking.sparse = victims.size > LARGEST_WATCHED;
    marking.aim = (uintptr_t)aim;
    marking.offset = offset;
    for (size_t i = 0; i < victims.count; i++) {
        Span part = marked_part(victims.blocks[i]);
        mark(part.start, part.size);
    }
}

void inspect_victims(void) {
    for (size_t i = 0; i < victims.count && !journal->missed; i++) {
        Span part = marked_part(victims.blocks[i]);
        if (!is_marked(part.start, part.size))
            miss();
    }
}

size_t longest_overrun(void) {
    return 2 * trial.size + HEARTBEAT;
}

size_t distance_to_victim(const char *from, ptrdiff_t direction, size_t limit) {
    for (size_t i = 0; i < victims.count; i++) {
        uintptr_t victim = (uintptr_t)victims.blocks[i];
        size_t distance = direction > 0 ? victim - (uintptr_t)from
                                        : (uintptr_t)from - (victim + victims.size - 1);
        limit = distance < limit ? distance : limit;
    }
    return limit;
}

void write_into_victim(char *from, ptrdiff_t direction, size_t limit) {
    size_t count = distance_to_victim(from, direction, limit - 1) + 1;
    /* Under page aliasing a victim can share this page although its address is far away. */
    size_t page = (size_t)getpagesize(), offset = (uintptr_t)from % page;
    size_t on_this_page = direction > 0 ? page - offset : offset + 1;
    size_t first = count < on_this_page ? count : on_this_page;
    stray_fill(from, direction, STRAY, first);
    inspect_victims();
    stray_fill(from + direction * (ptrdiff_t)first, direction, STRAY, count - first);
}

void carry_on(char *culprit) {
    static Crowd newcomers;
    inspect_victims();
    if (culprit)
        give(culprit);
    size_t count = crowd_count(victims.size) / 2;
    newcomers.count = count < NEWCOMERS ? count : NEWCOMERS;
    for (size_t i = 0; i < newcomers.count; i++) {
        /* Filling it changes a victim if damaged metadata has made the two overlap. */
        newcomers.blocks[i] = memset(take(victims.size), FILLER, victims.size);
    }
    inspect_victims();
    disperse(&victims);
    disperse(&newcomers);
}
