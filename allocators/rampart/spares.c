#include "spares.h"

#include "contents.h"
#include "density.h"
#include "pages.h"

#include <errno.h>
#include <sys/mman.h>

#define SHELVES 32
#define SHELF_SPACING ((size_t)128 << 20)
#define LEAST_BYTES ((size_t)128 << 10)
#define MOST_BYTES (SHELF_SPACING / 2)

AB_COUNTER(blocks_on_spare_pages);

/* A shelf holds one piece, which is the pages of one block. */
typedef struct {
    size_t bytes; /* 0 while the shelf is empty or busy */
    uint64_t filled_at;
    bool in_use;
} shelf;

static ab_lock lock;
static ab_region addresses; /* only a range, which is never mapped as a whole */
static shelf shelves[SHELVES];
static uint64_t fillings;
static _Atomic size_t held;
/* The allowance grows when a block needs pages that were just discarded, and shrinks whenever pages
 * have to be discarded. */
static size_t allowance, discarded, slab_growth;

void rp_spares_init(void) {
    ab_lock_init(&lock);
    ab_region_open(&addresses, SHELVES * SHELF_SPACING);
}

static size_t least_of(size_t one, size_t other) {
    return one < other ? one : other;
}

static char *start_of(const shelf *which) {
    return addresses.base + (size_t)(which - shelves) * SHELF_SPACING;
}

static bool deals_in(size_t bytes) {
    return bytes >= LEAST_BYTES && bytes <= least_of(MOST_BYTES, ab_options.retain_kib << 10) &&
           addresses.capacity >= SHELVES * SHELF_SPACING && rp_guards_are_cheap() &&
           !rp_is_tagging();
}

/* ---- The shelves, with the lock held ---- */

static bool drop_oldest(void) {
    shelf *oldest = NULL;
    for (shelf *each = shelves; each < shelves + SHELVES; each++) {
        if (each->bytes != 0 && (oldest == NULL || each->filled_at < oldest->filled_at)) {
            oldest = each;
        }
    }
    if (oldest != NULL) {
        ab_unmap(start_of(oldest), oldest->bytes);
        held -= oldest->bytes;
        *oldest = (shelf){0};
    }
    return oldest != NULL;
}

static shelf *first_empty(void) {
    for (shelf *each = shelves; each < shelves + SHELVES; each++) {
        if (!each->in_use) {
            return each;
        }
    }
    return NULL;
}

static bool can_keep(size_t bytes) {
    return held + bytes <= allowance && first_empty() != NULL;
}

static shelf *claim_empty(size_t bytes) {
    if (!can_keep(bytes)) {
        discarded = least_of(discarded + bytes, ab_options.retain_kib << 10);
        allowance -= least_of(allowance, bytes / 2);
        while (!can_keep(bytes) && drop_oldest()) {
        }
    }
    shelf *empty = can_keep(bytes) ? first_empty() : NULL;
    if (empty != NULL) {
        empty->in_use = true;
    }
    return empty;
}

static size_t distance(size_t one, size_t other) {
    return one > other ? one - other : other - one;
}

/* A piece loses the pages that its block does not need. One that is much too large is therefore
 * left for a better match, unless there would be no room to keep the new block's pages beside it.
 */
static shelf *nearest_in_size(size_t bytes) {
    bool has_room = first_empty() != NULL && held + bytes <= ab_options.retain_kib << 10;
    size_t most = has_room ? bytes + bytes / 8 : 4 * bytes;
    shelf *best = NULL;
    for (shelf *each = shelves; each < shelves + SHELVES; each++) {
        if (each->bytes != 0 && each->bytes <= most &&
            (best == NULL || distance(each->bytes, bytes) < distance(best->bytes, bytes))) {
            best = each;
        }
    }
    return best;
}

/* The part of a block that no piece covers would have been served by a larger allowance. */
static void earn(size_t lacking) {
    size_t gain = least_of(lacking, discarded);
    discarded -= gain;
    allowance = least_of(allowance + 2 * gain, ab_options.retain_kib << 10);
}

/* ---- Moving pages ---- */

static void finish_with(shelf *which, size_t bytes) {
    ab_lock_acquire(&lock);
    *which = (shelf){bytes, fillings++, bytes != 0};
    held += bytes;
    ab_lock_release(&lock);
}

static bool move(char *from, size_t bytes, char *to, size_t new_bytes) {
    return mremap(from, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
}

static bool set_apart(rp_span *span, size_t bytes) {
    return span == NULL || rp_span_set_apart(span, bytes);
}

/* The program may have changed the protection of its block. */
static size_t bytes_worth_keeping(char *start, size_t bytes, uint64_t random) {
    bool readable = rp_is_unconfined(start) && mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0;
    size_t resident = readable ? rp_resident_prefix(start, bytes, random) : 0;
    return resident >= LEAST_BYTES && resident >= bytes / 2 ? resident : 0;
}

/* The shelf is mapped first, so that the move cannot replace a mapping of the program's. */
static bool shelve(char *start, size_t bytes, char *place) {
    if (rp_map(place, bytes, PROT_NONE) != RP_OPENED) {
        return false;
    }
    if (!move(start, bytes, place, bytes)) {
        ab_unmap(place, bytes);
        return false;
    }
    rp_wipe(place, bytes);
    return true;
}

AB_SLOW bool rp_spares_take_pages(rp_span *span, char *start, size_t bytes, uint64_t random) {
    if (!deals_in(bytes)) {
        return false;
    }
    ab_lock_acquire(&lock);
    shelf *empty = claim_empty(bytes);
    ab_lock_release(&lock);
    if (empty == NULL) {
        return false;
    }
    int kept_errno = errno;
    size_t piece = bytes_worth_keeping(start, bytes, random);
    bool taken = piece != 0 && set_apart(span, bytes) && shelve(start, piece, start_of(empty));
    if (taken && piece < bytes) {
        ab_unmap(start + piece, bytes - piece);
    }
    errno = kept_errno;
    finish_with(empty, taken ? piece : 0);
    return taken;
}

AB_SLOW bool rp_spares_give_pages(rp_span *span, char *start, size_t bytes) {
    if (!deals_in(bytes)) {
        return true;
    }
    ab_lock_acquire(&lock);
    shelf *full = nearest_in_size(bytes);
    size_t piece = full != NULL ? full->bytes : 0;
    earn(bytes - least_of(piece, bytes));
    if (full != NULL) {
        full->bytes = 0;
        held -= piece;
    }
    ab_lock_release(&lock);
    if (full == NULL) {
        return true;
    }
    int kept_errno = errno;
    bool tried = rp_is_unconfined(start) && set_apart(span, bytes);
    bool moved = tried && move(start_of(full), piece, start, bytes);
    errno = kept_errno;
    if (!moved) {
        ab_unmap(start_of(full), piece);
    }
    finish_with(full, 0);
    ab_count(&blocks_on_spare_pages, moved);
    return moved || !tried || ab_map_again(start, bytes);
}

/* ---- Giving them up ---- */

void rp_spares_yield(size_t bytes) {
    if (AB_LOAD(&held) != 0) {
        ab_lock_acquire(&lock);
        slab_growth += bytes;
        if (slab_growth >= held / 8) {
            slab_growth = 0;
            drop_oldest();
        }
        ab_lock_release(&lock);
    }
}

bool rp_spares_trim(void) {
    ab_lock_acquire(&lock);
    bool any = held != 0;
    while (drop_oldest()) {
    }
    allowance = discarded = 0;
    ab_lock_release(&lock);
    return any;
}

bool rp_spares_lie_at(const void *address) {
    return (uintptr_t)address - (uintptr_t)addresses.base < addresses.capacity &&
           ((uintptr_t)address - (uintptr_t)addresses.base) % SHELF_SPACING == 0;
}

size_t rp_spares_bytes(void) {
    return held;
}
