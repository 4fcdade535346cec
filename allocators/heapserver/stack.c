#include "stack.h"

#include <string.h>

AB_SLOW bool stack_grow(stack *self) {
    size_t old_bytes = self->capacity * sizeof(uint64_t);
    size_t bytes = old_bytes != 0 ? 2 * old_bytes : ab_page_size;
    uint64_t *words = ab_map(bytes);
    if (words == NULL) {
        return false;
    }
    if (old_bytes != 0) {
        memcpy(words, self->words, old_bytes);
        ab_unmap(self->words, old_bytes);
    }
    self->words = words;
    self->capacity = bytes / sizeof(uint64_t);
    return true;
}
