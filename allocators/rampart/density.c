#include "density.h"

#include "pages.h"
#include "toolkit/classes.h"
#include "toolkit/prefault.h"
#include "toolkit/zeros.h"

#include <errno.h>
#include <sys/resource.h>

#define LEAST_SIZE ((size_t)2 << 20)
#define SAMPLES 8

enum { NEVER, WHEN_EARNED, ALWAYS }; /* the values of the huge_pages option */

AB_COUNTER(huge_page_blocks);

static _Atomic size_t credits[64]; /* in bytes, for each doubling of the size */

static bool spend(size_t size) {
    _Atomic size_t *credit = &credits[ab_log2(size)];
    size_t left = *credit;
    while (left >= size && !atomic_compare_exchange_weak(credit, &left, left - size)) {
    }
    return left >= size;
}

static bool advise(char *start, size_t size, int advice) {
    int kept_errno = errno;
    bool taken = madvise(start, size, advice) == 0;
    errno = kept_errno;
    return taken;
}

bool rp_density_advise(char *start, size_t size) {
    bool advised = size >= LEAST_SIZE && (ab_options.huge_pages == ALWAYS || spend(size)) &&
                   advise(start, size, MADV_HUGEPAGE);
    ab_count(&huge_page_blocks, advised);
    return advised;
}

bool rp_density_withdraw_advice(char *start, size_t size) {
    return advise(start, size, MADV_NOHUGEPAGE);
}

static long page_faults(void) {
    struct rusage usage = {0};
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_minflt + usage.ru_majflt : -1;
}

typedef enum { UNUSED, ZEROED, WRITTEN } page_use;

/* Common sandboxes kill a process that calls mincore, so a page counts as resident if reading it
 * causes no fault. The program may have protected the page, so the kernel tries it first. */
static page_use use_of(char *page) {
    int kept_errno = errno;
    long before = rp_is_unconfined(page) ? page_faults() : -1;
    page_use use = !ab_prefault_for_reading(page, ab_page_size) ? UNUSED
                   : !ab_is_zero(page, ab_page_size)            ? WRITTEN
                   : before >= 0 && page_faults() == before     ? ZEROED
                                                                : UNUSED;
    errno = kept_errno;
    return use;
}

/* The samples are one page from each eighth of the block. They start from the end, where a scratch
 * buffer is least likely to have been used. */
static char *sample(char *start, size_t size, uint64_t random, size_t number) {
    size_t pages_in_part = size / ab_page_size / SAMPLES, part = SAMPLES - 1 - number;
    size_t within = (uint8_t)(random >> 8 * number) * pages_in_part / 256;
    return start + (part * pages_in_part + within) * ab_page_size;
}

/* A huge page is resident however little of it is used, so zeros prove nothing in a block that had
 * them. Such a block earns back only part of its cost. Small pages then come up now and again, and
 * show whether the program still fills its blocks. */
bool rp_density_learn(char *start, size_t size, bool advised, uint64_t random) {
    if (size < LEAST_SIZE || ab_options.huge_pages == NEVER) {
        return false;
    }
    page_use least = WRITTEN;
    for (size_t number = 0; number < SAMPLES && least != UNUSED; number++) {
        page_use use = use_of(sample(start, size, random, number));
        least = use < least ? use : least;
    }
    if (least != UNUSED) {
        credits[ab_log2(size)] += least == ZEROED && advised ? size - size / 32 : size;
    }
    return least == WRITTEN;
}

/* A page that starts with a zero was in memory if reading it has caused no fault. */
size_t rp_resident_prefix(char *start, size_t size, uint64_t random) {
    long before = page_faults();
    if (before < 0) {
        return 0;
    }
    for (size_t part = 0; part < SAMPLES; part++) {
        char *page = sample(start, size, random, SAMPLES - 1 - part);
        if (*(volatile long *)page == 0 && page_faults() != before) {
            return part * (size / ab_page_size / SAMPLES) * ab_page_size;
        }
    }
    return size;
}
