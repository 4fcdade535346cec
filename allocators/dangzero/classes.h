/* Size classes. A row is a run of up to four pages that a class divides into slots. The alias of
 * an object covers the whole of its row. */
#ifndef DANGZERO_CLASSES_H
#define DANGZERO_CLASSES_H

#include "toolkit/classes.h"

#include <sys/queue.h>

#define MOST_ROWS 512       /* A chunk or a view has at most this many rows. */
#define MOST_ROW_PAGES 64   /* Larger objects have no class. */
#define MOST_SHARED_PAGES 2 /* Larger objects have physical pages to themselves. */
#define MOST_CLASSES 72

typedef struct size_class {
    size_t size;
    uint32_t row_pages;
    uint32_t slots; /* per row, or 0 if the class has private pages */

    LIST_HEAD(, chunk) roomy_chunks;
    struct chunk *spare_records;
    size_t chunk_count;

    struct view *current;
    LIST_HEAD(, view) reusable_views;
    size_t views_opened;
    size_t recycled_rows; /* in the reusable views that are marked as recycled */
} size_class;

static inline void class_init(size_class *class, unsigned index) {
    size_t size = ab_class_size(index);
    if (size > MOST_SHARED_PAGES * ab_page_size) {
        class->size = ab_round_up(size, ab_page_size);
        class->row_pages = (uint32_t)(class->size / ab_page_size);
        return;
    }
    size_t row = ab_page_size;
    while (row % size > row / 8) {
        row += ab_page_size;
    }
    class->size = size;
    class->row_pages = (uint32_t)(row / ab_page_size);
    class->slots = (uint32_t)(row / size);
}

/* Every allocation moves on to the next row, so even a class with one live object touches its whole
 * chunk. Chunks and views therefore start small. They grow once the class proves busy, because each
 * view costs a mapping. */
#define STARTER_PAGES 32
#define STARTER_VIEWS 16

static inline uint32_t class_next_rows(const size_class *class) {
    bool starting = class->views_opened < STARTER_VIEWS && class->chunk_count == 0;
    bool large = class->slots == 0 || class->chunk_count >= 2;
    uint32_t pages = starting ? STARTER_PAGES : large ? MOST_ROWS : MOST_ROWS / 4;
    return pages > class->row_pages ? pages / class->row_pages : 1;
}

#endif
