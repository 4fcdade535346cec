#include "stack.h"

#include "protocol.h"
#include "vault.h"

#include <string.h>

static void *enlarge(void *old, size_t old_bytes, size_t bytes) {
    if (ab_options.mode == MPROTECT) {
        return vault_enlarge(old, old_bytes, bytes);
    }
    void *words = ab_map(bytes);
    if (words != NULL && old_bytes != 0) {
        memcpy(words, old, old_bytes);
        ab_unmap(old, old_bytes);
    }
    return words;
}

AB_SLOW bool stack_grow(stack *self) {
    size_t old_bytes = self->capacity * sizeof(uint64_t);
    size_t bytes = old_bytes != 0 ? 2 * old_bytes : ab_page_size;
    uint64_t *words = enlarge(self->words, old_bytes, bytes);
    if (words == NULL) {
        return false;
    }
    self->words = words;
    self->capacity = bytes / sizeof(uint64_t);
    return true;
}
