/* A list holds only addresses, and nothing is unlinked when a chunk is merged away. An entry counts
 * only while the bitmap shows a free chunk of the list's size there, and is dropped when it is
 * found stale. */
#include "bins.h"

#include "bitmap.h"
#include "stack.h"
#include "toolkit/classes.h"
#include "vault.h"

#define EXACT_BINS 64 /* larger sizes have eight bins for each power of two */
#define BINS 384
#define STALE_ALLOWANCE 256
#define FIT_ATTEMPTS 4

static struct bin {
    stack entries;
    uint64_t chunks; /* how many free chunks it has, not counting stale entries */
} *bins;
static uint64_t ready[BINS / 64]; /* the lists that are long enough to recycle from */
static uint64_t fast_total;

void bins_open(void) {
    size_t size = ab_round_up(BINS * sizeof *bins, ab_page_size);
    bins = ab_options.mode == MPROTECT ? vault_enlarge(NULL, 0, size) : ab_metadata(size);
    if (bins == NULL) {
        ab_fail("no memory for the free lists; raise the limit on virtual memory (ulimit -v)");
    }
}

static unsigned bin_of(uint64_t size) {
    if (size < EXACT_BINS) {
        return (unsigned)size;
    }
    return EXACT_BINS + ab_step_of(size, 6, 3);
}

static bool is_ready(unsigned index) {
    return ready[index / 64] >> index % 64 & 1;
}

static void adjust(unsigned index, uint64_t size, int change) {
    bins[index].chunks += (uint64_t)change;
    fast_total += size <= FAST_CHUNK ? size * (uint64_t)change : 0;
    bool rare = size * GRANULE >= ab_options.recycle_any_kib << 10;
    uint64_t enough = bins[index].chunks >= (rare ? 1 : ab_options.recycle_minimum);
    ready[index / 64] = (ready[index / 64] & ~((uint64_t)1 << index % 64)) | enough << index % 64;
}

/* Returns the size of the chunk that an entry names, or 0 if the entry is stale. */
static uint64_t listed_size(unsigned index, uint64_t chunk) {
    uint64_t size = starts_free_chunk(chunk) ? chunk_size(chunk) : 0;
    return bin_of(size) == index ? size : 0;
}

/* Drops stale entries and repeats. A free chunk is never promised, so that bit can mark it seen. */
AB_SLOW static void compact(unsigned index) {
    stack *entries = &bins[index].entries;
    size_t kept = 0;
    for (size_t i = 0; i < entries->count; i++) {
        uint64_t chunk = entries->words[i];
        if (listed_size(index, chunk) != 0 && !bit(PROMISED, chunk)) {
            put_bit(PROMISED, chunk, true);
            entries->words[kept++] = chunk;
        }
    }
    entries->count = kept;
    for (size_t i = 0; i < kept; i++) {
        put_bit(PROMISED, entries->words[i], false);
    }
}

void bins_add(uint64_t chunk, uint64_t size) {
    unsigned index = bin_of(size);
    struct bin *bin = &bins[index];
    if (AB_UNLIKELY(bin->entries.count > 2 * bin->chunks + STALE_ALLOWANCE)) {
        compact(index);
    }
    /* With no memory for its entry, the chunk comes back when a neighbour merges with it. */
    stack_push(&bin->entries, chunk);
    adjust(index, size, 1);
}

void bins_forget(uint64_t size) {
    adjust(bin_of(size), size, -1);
}

static span draw(unsigned index, uint64_t wanted, ab_rng *rng) {
    stack *entries = &bins[index].entries;
    for (unsigned misfits = 0; entries->count != 0 && misfits < FIT_ATTEMPTS;) {
        size_t window = ab_options.recycle_window;
        window = window < entries->count ? window : entries->count;
        size_t position = entries->count - 1 - ab_random_below(rng, (uint32_t)window);
        uint64_t chunk = entries->words[position], size = listed_size(index, chunk);
        if (size != 0 && size < wanted) {
            misfits++;
            continue;
        }
        stack_remove(entries, position);
        if (size != 0) {
            adjust(index, size, -1);
            return (span){chunk, size};
        }
    }
    return (span){0};
}

span bins_take_exact(uint64_t size, ab_rng *rng) {
    unsigned index = bin_of(size);
    return is_ready(index) ? draw(index, size, rng) : (span){0};
}

static span take_between(unsigned first, unsigned end, uint64_t size, ab_rng *rng) {
    for (unsigned index = first; index < end; index++) {
        uint64_t later = ready[index / 64] >> index % 64;
        if (later == 0) {
            index |= 63;
            continue;
        }
        index += (unsigned)__builtin_ctzl(later);
        span found = index < end ? draw(index, size, rng) : (span){0};
        if (found.size != 0) {
            return found;
        }
    }
    return (span){0};
}

/* A fast chunk is split only as a last resort, because its own size is likely to be asked for
 * again, and what is left of it would be too small to use. */
span bins_take(uint64_t size, ab_rng *rng) {
    unsigned own = bin_of(size), slow = own > FAST_CHUNK ? own : FAST_CHUNK + 1;
    span found = take_between(slow, BINS, size, rng);
    return found.size != 0 ? found : take_between(own, slow, size, rng);
}

uint64_t bins_fast_total(void) {
    return fast_total;
}

/* Merging only makes chunks larger, so a visit adds nothing to the list being walked. */
void bins_visit_fast(void (*visit)(uint64_t chunk, uint64_t size)) {
    for (unsigned index = 1; index <= FAST_CHUNK; index++) {
        const stack *entries = &bins[index].entries;
        for (size_t i = 0; i < entries->count; i++) {
            if (listed_size(index, entries->words[i]) != 0) {
                visit(entries->words[i], index);
            }
        }
        compact(index);
    }
}
