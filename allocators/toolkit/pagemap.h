/* Linux's PAGEMAP_SCAN, which lists the pages of a range that are in a given state. The headers of
 * older systems lack it. It came in 6.7, and has told guard markers apart since 6.15. */
#ifndef AB_TOOLKIT_PAGEMAP_H
#define AB_TOOLKIT_PAGEMAP_H

#include <stdint.h>
#include <sys/ioctl.h>

enum {
    AB_PAGE_WRITTEN = 1 << 1, /* or never protected; see writes.h */
    AB_PAGE_FILE = 1 << 2,
    AB_PAGE_PRESENT = 1 << 3,
    AB_PAGE_SWAPPED = 1 << 4,
    AB_PAGE_ZERO = 1 << 5,
    AB_PAGE_GUARD = 1 << 8,
};

/* As a flag, this protects the pages that are listed, and leaves out mappings that nobody watches.
 */
#define AB_PROTECT_LISTED 1

typedef struct {
    uint64_t start, end, states;
} ab_page_run;

/* A page is listed if, once the `inverted` states are flipped, it has `all_of` and `any_of`. */
typedef struct {
    uint64_t size, flags, start, end, stopped_at, runs, most_runs, most_pages;
    uint64_t inverted, all_of, any_of, reported;
} ab_page_query;

#define AB_PAGEMAP_SCAN _IOWR('f', 16, ab_page_query)

#endif
