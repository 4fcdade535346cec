#include "vault.h"

#include <sys/mman.h>

AB_COUNTER(metadata_mprotects);

static ab_region region;
static size_t used;

void vault_open(size_t capacity) {
    ab_region_open(&region, capacity);
}

void *vault_enlarge(void *old, size_t old_size, size_t size) {
    if (!ab_region_grow(&region, used + size)) {
        return NULL;
    }
    uint64_t *piece = (uint64_t *)(region.base + used);
    const uint64_t *words = old;
    used += size;
    /* Skipping zeros leaves the pages of a sparse bitmap untouched. */
    for (size_t i = 0; i < old_size / sizeof *words; i++) {
        if (words[i] != 0) {
            piece[i] = words[i];
        }
    }
    if (old_size != 0) {
        ab_discard(old, old_size);
    }
    return piece;
}

static void set_protection(int protection) {
    if (mprotect(region.base, region.mapped, protection) != 0) {
        ab_fail("mode=mprotect cannot change the protection of its metadata");
    }
    ab_count(&metadata_mprotects, 1);
}

void vault_unlock(void) {
    set_protection(PROT_READ | PROT_WRITE);
}

void vault_lock(void) {
    set_protection(PROT_READ);
}
