/* A growing array of words, kept away from the heap. */
#ifndef HEAPSERVER_STACK_H
#define HEAPSERVER_STACK_H

#include "allocbench.h"

typedef struct {
    uint64_t *words;
    size_t count, capacity;
} stack;

bool stack_grow(stack *self);

static inline bool stack_push(stack *self, uint64_t word) {
    if (AB_UNLIKELY(self->count == self->capacity) && !stack_grow(self)) {
        return false;
    }
    self->words[self->count++] = word;
    return true;
}

/* The last word takes the place of the one removed. */
static inline void stack_remove(stack *self, size_t index) {
    self->words[index] = self->words[--self->count];
}

#endif
