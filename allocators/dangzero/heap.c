#include "heap.h"
#include "budget.h"
#include "stats.h"

#include <string.h>
#include <sys/mman.h>

static LIST_HEAD(, chunk) chunks;

static size_t words_per_row(const size_class *class) {
    return (class->slots + 63) / 64;
}

static size_t row_size(const chunk *chunk) {
    return chunk->class->row_pages * ab_page_size;
}

/* A class's small first chunk is retired once the class has proved busy, because each view of it
 * would cost a mapping and serve only a few objects. */
bool chunk_is_roomy(const chunk *chunk) {
    bool outgrown = chunk->rows * chunk->class->row_pages <= STARTER_PAGES &&
                    chunk->class->views_opened >= STARTER_VIEWS;
    return !outgrown && 2 * chunk->rows_with_room >= chunk->rows;
}

static void list(chunk *chunk) {
    LIST_INSERT_HEAD(&chunk->class->roomy_chunks, chunk, among_roomy);
    chunk->listed = true;
}

static void unlist(chunk *chunk) {
    LIST_REMOVE(chunk, among_roomy);
    chunk->listed = false;
}

/* A spare record belonged to an empty chunk, so its slots are all free already. */
static chunk *create(size_class *class) {
    if (class->spare_records == NULL) {
        size_t size = sizeof(chunk) + MOST_ROWS * words_per_row(class) * sizeof(uint64_t);
        if ((class->spare_records = ab_metadata(size)) == NULL) {
            return NULL;
        }
        stats.metadata_bytes += size;
    }
    chunk *chunk = class->spare_records;
    chunk->class = class;
    chunk->populated = false;
    chunk->rows = chunk->rows_with_room = class_next_rows(class);
    if (!shared_create(&chunk->memory, chunk->rows * row_size(chunk))) {
        return NULL;
    }
    class->spare_records = chunk->next_spare;
    class->chunk_count++;
    LIST_INSERT_HEAD(&chunks, chunk, among_all);
    list(chunk);
    stats.heap_bytes += chunk->memory.size;
    budget_count(1);
    return chunk;
}

chunk *chunk_hold(size_class *class) {
    chunk *chunk;
    while ((chunk = LIST_FIRST(&class->roomy_chunks)) != NULL && !chunk_is_roomy(chunk)) {
        unlist(chunk);
    }
    if (chunk != NULL || (chunk = create(class)) != NULL) {
        chunk->views++;
    }
    return chunk;
}

void chunk_let_go(chunk *chunk) {
    if (--chunk->views != 0) {
        return;
    }
    if (chunk->listed) {
        unlist(chunk);
    }
    LIST_REMOVE(chunk, among_all);
    shared_destroy(&chunk->memory);
    stats.heap_bytes -= chunk->memory.size;
    budget_count(-1);
    chunk->class->chunk_count--;
    chunk->next_spare = chunk->class->spare_records;
    chunk->class->spare_records = chunk;
}

void chunk_populate(chunk *chunk) {
    if (!chunk->populated) {
        chunk->populated = true;
        ab_prefault(chunk->memory.canonical, chunk->memory.size);
    }
}

uint16_t chunk_take_slot(chunk *chunk, uint32_t row) {
    uint64_t *bits = &chunk->slot_bits[row * words_per_row(chunk->class)];
    unsigned word = 0;
    while (bits[word] == UINT64_MAX) {
        word++;
    }
    unsigned bit = (unsigned)__builtin_ctzl(~bits[word]);
    bits[word] |= (uint64_t)1 << bit;
    chunk->rows_with_room -= ++chunk->used[row] == chunk->class->slots;
    return (uint16_t)(word * 64 + bit);
}

void chunk_return_slot(chunk *chunk, uint32_t row, uint16_t slot) {
    chunk->slot_bits[row * words_per_row(chunk->class) + slot / 64] &= ~((uint64_t)1 << slot % 64);
    chunk->rows_with_room += chunk->used[row]-- == chunk->class->slots;
    if (!chunk->listed && chunk_is_roomy(chunk)) {
        list(chunk);
    }
}

bool heap_has_chunk_at(uintptr_t canonical) {
    const chunk *chunk = LIST_FIRST(&chunks);
    while (chunk != NULL && (uintptr_t)chunk->memory.canonical != canonical) {
        chunk = LIST_NEXT(chunk, among_all);
    }
    return chunk != NULL;
}

bool heap_is_empty(void) {
    return LIST_EMPTY(&chunks);
}

/* A part of a chunk, in bytes. */
typedef struct {
    size_t offset, size;
} stretch;

/* Moves `run` on to the next rows that all hold objects, or that all hold none. */
static bool next_stretch(const chunk *chunk, stretch *run, bool occupied) {
    size_t size = row_size(chunk), row = (run->offset + run->size) / size;
    while (row < chunk->rows && (chunk->used[row] != 0) != occupied) {
        row++;
    }
    size_t end = row;
    while (end < chunk->rows && (chunk->used[end] != 0) == occupied) {
        end++;
    }
    *run = (stretch){row * size, (end - row) * size};
    return end != row;
}

void heap_visit(void (*visit)(const uintptr_t *words, size_t count)) {
    for (chunk *chunk = LIST_FIRST(&chunks); chunk != NULL; chunk = LIST_NEXT(chunk, among_all)) {
        for (stretch run = {0}; next_stretch(chunk, &run, true);) {
            visit((uintptr_t *)(chunk->memory.canonical + run.offset),
                  run.size / sizeof(uintptr_t));
        }
    }
}

size_t heap_resident_bytes(void) {
    size_t bytes = 0;
    for (chunk *chunk = LIST_FIRST(&chunks); chunk != NULL; chunk = LIST_NEXT(chunk, among_all)) {
        bytes += chunk->memory.size;
        for (stretch run = {0}; !chunk->populated && next_stretch(chunk, &run, false);) {
            bytes -= run.size;
        }
    }
    return bytes;
}

void heap_trim(void) {
    for (chunk *chunk = LIST_FIRST(&chunks); chunk != NULL; chunk = LIST_NEXT(chunk, among_all)) {
        for (stretch run = {0}; next_stretch(chunk, &run, false);) {
            chunk->populated &= !shared_discard(&chunk->memory, run.offset, run.size);
        }
    }
}

bool heap_copy(void) {
    shared_leave_parent();
    for (chunk *chunk = LIST_FIRST(&chunks); chunk != NULL; chunk = LIST_NEXT(chunk, among_all)) {
        shared_memory copy;
        if (!shared_create(&copy, chunk->memory.size)) {
            return false;
        }
        chunk->populated = false;
        for (stretch run = {0}; next_stretch(chunk, &run, true);) {
            if (run.size > ab_page_size) {
                ab_prefault(copy.canonical + run.offset, run.size);
            }
            memcpy(copy.canonical + run.offset, chunk->memory.canonical + run.offset, run.size);
        }
        munmap(chunk->memory.canonical, chunk->memory.size);
        chunk->memory = copy;
    }
    return true;
}
