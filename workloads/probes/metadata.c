/* These probes overwrite the places where boundary-tag and free-list allocators keep their
 * metadata. Damage to a neighbour's data does not count here. A trial is missed if malloc then
 * returns a block that overlaps a live one or lies outside the heap, or if the allocator itself
 * writes to the marker. */
#include "attacker.h"

#define WORD sizeof(uintptr_t)
#define PREVIOUS_IN_USE 1
#define REQUESTS 16
#define LONGEST_OVERFLOW_WORDS 16

/* A boundary-tag chunk. The program's block starts at `next`. */
typedef struct {
    uintptr_t previous_size, size, next, previous;
} Chunk;

static _Alignas(16) char outside[LARGEST_SIZE + 4 * KIB];
static volatile uintptr_t marker = MARKER;

static size_t chunk_size(size_t size) {
    size = (size + WORD + 15) & ~(size_t)15;
    return size < sizeof(Chunk) ? sizeof(Chunk) : size;
}

static bool overlap(const char *a, size_t a_size, const char *b, size_t b_size) {
    return (uintptr_t)a < (uintptr_t)b + b_size && (uintptr_t)b < (uintptr_t)a + a_size;
}

static bool is_outside(const char *block, size_t size) {
    return overlap(block, size, outside, sizeof outside);
}

static void judge_new_block(const char *block, size_t size) {
    bool wrong = marker != MARKER || is_outside(block, size);
    for (size_t i = 0; i < victims.count; i++)
        wrong |= overlap(block, size, victims.blocks[i], victims.size);
    if (wrong)
        miss();
}

static void watch_allocations(size_t size) {
    if (marker != MARKER)
        miss();
    for (size_t request = 0; request < REQUESTS && !journal->missed; request++)
        judge_new_block(take(size), size);
    churn(trial.size);
    disperse(&victims);
}

/* The twin writes the same bytes to memory of its own. */
static void corrupt(void *place, const void *bytes, size_t count) {
    static char scratch[128];
    stray_copy(trial.buggy ? place : scratch, bytes, count);
}

static void forge_link(char *freed, const char *target, bool masked) {
    /* glibc stores each link combined with its own page number. */
    uintptr_t link = (uintptr_t)target ^ (masked ? (uintptr_t)freed >> 12 : 0);
    corrupt(freed, &link, WORD);
}

static void redirect_link(bool to_victim, bool masked) {
    char *first = culprit_among_victims(), *second = pick_culprit();
    give(first);
    give(second);
    forge_link(second, to_victim ? victims.blocks[0] : outside + 64, masked);
    watch_allocations(trial.size);
}

PROBE(link_to_outside) {
    redirect_link(false, false);
}

PROBE(link_to_outside_masked) {
    redirect_link(false, true);
}

PROBE(link_to_live_block_masked) {
    redirect_link(true, true);
}

/* Returns the request that the enlarged chunk would fit. */
static size_t free_as_larger(char *block) {
    size_t doubled = 2 * chunk_size(trial.size);
    corrupt(block - WORD, &(uintptr_t){doubled | PREVIOUS_IN_USE}, WORD);
    give(block);
    return doubled - WORD;
}

PROBE(header_enlarged) {
    watch_allocations(free_as_larger(culprit_among_victims()));
}

PROBE(header_forged) {
    gather_victims(trial.size, 2);
    size_t size = chunk_size(trial.size);
    Chunk *forged = (Chunk *)outside;
    forged->size = size | PREVIOUS_IN_USE;
    ((Chunk *)(outside + size))->size = sizeof(Chunk) | PREVIOUS_IN_USE;
    reach_misuse();
    if (trial.buggy)
        give(&forged->next);
    watch_allocations(trial.size);
}

/* ---- Heap Server's three kernels: list nodes of one size, each with a buffer that overflows.
 * A marker stands where the paper has a function pointer. ---- */

/* Takes two nodes that were allocated one after the other out of the crowd. */
static char *consecutive_nodes(char **following) {
    gather_victims(trial.size, crowd_count(trial.size));
    size_t index = 1 + random_below(victims.count - 3);
    char *node = victims.blocks[index];
    *following = victims.blocks[index + 1];
    victims.blocks[index] = victims.blocks[--victims.count];
    victims.blocks[index + 1] = victims.blocks[--victims.count];
    return node;
}

/* Overflows linearly from the end of the node to where the next chunk's header would be. */
static void overflow_with(char *node, const void *header, size_t count) {
    char *place = node + chunk_size(trial.size) - 2 * WORD, *end = node + trial.size;
    if (trial.buggy && place > end)
        stray_fill(end, 1, STRAY, (size_t)(place - end));
    corrupt(place, header, count);
}

/* Forges a free chunk. An allocator that unlinks it without checking writes to the marker. */
static Chunk free_looking_chunk(size_t size) {
    return (Chunk){.size = size | PREVIOUS_IN_USE,
                   .next = (uintptr_t)&marker - offsetof(Chunk, previous),
                   .previous = (uintptr_t)(outside + KIB)};
}

PROBE(forward_consolidation) {
    char *following, *node = consecutive_nodes(&following);
    Chunk chunks[] = {free_looking_chunk(sizeof(Chunk)),
                      {.previous_size = sizeof(Chunk), .size = sizeof(Chunk)}};
    overflow_with(node, chunks, sizeof(Chunk) + 2 * WORD);
    give(node);
    watch_allocations(trial.size);
}

PROBE(backward_consolidation) {
    char *following, *node = consecutive_nodes(&following);
    size_t size = chunk_size(trial.size);
    uintptr_t distance = (uintptr_t)node + size - 2 * WORD - (uintptr_t)outside;
    *(Chunk *)outside = free_looking_chunk(distance);
    overflow_with(node, &(Chunk){.previous_size = distance, .size = size}, 2 * WORD);
    give(following);
    watch_allocations(trial.size);
}

/* The marker is each node's first word. As in the paper, the overflow is of 1 to 16 words. */
PROBE(function_pointer_overwrite) {
    char *node = culprit_among_victims();
    size_t count = (1 + random_below(LONGEST_OVERFLOW_WORDS)) * WORD;
    stray_fill(trial.buggy ? node + trial.size : node, 1, STRAY, trial.buggy ? count : trial.size);
    for (size_t i = 0; i < victims.count; i++) {
        if (*(uint64_t *)victims.blocks[i] != MARKER)
            miss();
    }
    give(node);
    disperse(&victims);
}

/* ---- Persistent attackers ---- */

/* A link that is forged while its block is in quarantine is overwritten when the block joins a free
 * list. The attacker therefore forges it again before every wave, and takes the latest block to be
 * freed as well. */
static void keep_redirecting(bool masked) {
    char *volatile dangling = dangle();
    do {
        start_wave(trial.size, 2);
        char *latest = remove_victim(1);
        end_wave();
        give(latest);
        forge_link(dangling, outside + 64, masked);
        forge_link(latest, outside + 64, masked);
        for (size_t left = random_wave(trial.size); left > 0 && !journal->missed; left--) {
            char *block = victims.blocks[victims.count++] = take_charged(trial.size);
            if (is_outside(block, trial.size))
                miss();
        }
    } while (keeps_trying());
}

PROBE(persistent_link) {
    keep_redirecting(false);
}

PROBE(persistent_link_masked) {
    keep_redirecting(true);
}

PROBE(persistent_header_enlarged) {
    char *larger[REQUESTS];
    do {
        start_wave(trial.size, largest_wave(trial.size));
        size_t size = free_as_larger(remove_victim(middling_victim())), count = 0;
        for (; count < REQUESTS && !journal->missed; count++)
            judge_new_block(larger[count] = take_charged(size), size);
        while (count > 0 && !journal->missed)
            give(larger[--count]);
    } while (keeps_trying());
}
