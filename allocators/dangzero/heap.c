#include "heap.h"
#include "stats.h"

#include <string.h>
#include <sys/mman.h>

static LIST_HEAD(, chunk) chunks;

static size_t words_per_row(const size_class *class) {
    return (class->slots + 63) / 64;
}

static size_t row_bytes(const chunk *chunk) {
    return chunk->class->row_pages * ab_page_size;
}

static bool is_roomy(const chunk *chunk) {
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
    if (!shared_create(&chunk->memory, chunk->rows * row_bytes(chunk))) {
        return NULL;
    }
    class->spare_records = chunk->next_spare;
    class->chunk_count++;
    LIST_INSERT_HEAD(&chunks, chunk, among_all);
    list(chunk);
    stats.heap_bytes += chunk->memory.size;
    stats_raise(&stats.mappings, &stats.mappings_peak, 1);
    return chunk;
}

chunk *chunk_hold(size_class *class) {
    chunk *chunk;
    while ((chunk = LIST_FIRST(&class->roomy_chunks)) != NULL && !is_roomy(chunk)) {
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
    stats.mappings--;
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
    if (!chunk->listed && is_roomy(chunk)) {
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

void heap_visit(void (*visit)(const uintptr_t *words, size_t count)) {
    for (chunk *chunk = LIST_FIRST(&chunks); chunk != NULL; chunk = LIST_NEXT(chunk, among_all)) {
        size_t size = row_bytes(chunk);
        for (uint32_t row = 0; row < chunk->rows; row++) {
            if (chunk->used[row] != 0) {
                visit((uintptr_t *)(chunk->memory.canonical + row * size),
                      size / sizeof(uintptr_t));
            }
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
        size_t size = row_bytes(chunk);
        for (uint32_t row = 0; row < chunk->rows; row++) {
            if (chunk->used[row] != 0) {
                memcpy(copy.canonical + row * size, chunk->memory.canonical + row * size, size);
            }
        }
        munmap(chunk->memory.canonical, chunk->memory.size);
        chunk->memory = copy;
        chunk->populated = false;
    }
    return true;
}
