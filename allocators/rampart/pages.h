/* Opening and closing the pages of a span. An open page is accessible and starts as zeros. A closed
 * page takes no memory, and any access to it faults.
 *
 * There are two ways to keep pages closed. Leaving them unmapped works on every kernel and in
 * nearly every sandbox, and counts against no limit on memory, but each open span then takes one of
 * the process's mappings. Guard markers take no mapping, but the kernel can start to refuse them at
 * any time. A span whose markers fail is changed to the first way. */
#ifndef RP_PAGES_H
#define RP_PAGES_H

#include "spans.h"

typedef enum {
    RP_OPENED,
    RP_NO_MEMORY,
    RP_UNUSABLE, /* these addresses cannot be opened, but others may be */
} rp_opening;

#pragma GCC visibility push(hidden)

/* Maps pages at exactly this address. It never replaces a mapping that the program has made. */
rp_opening rp_map(char *start, size_t size, int protection);

/* Whether it is safe to call getrusage, and mremap with a fixed address. It may change errno. */
bool rp_is_unconfined(char *start);

/* The open pages of a span are always its first ones. These two move their end from `from` bytes to
 * `to` bytes. The caller is the span's only user. */
rp_opening rp_pages_open(rp_span *span, size_t from, size_t to);
void rp_pages_close(rp_span *span, size_t from, size_t to);

/* Takes a span of this kind and opens its first `bytes`. Returns NULL if memory has run out. */
rp_span *rp_span_open(unsigned kind, size_t bytes, rp_entropy *entropy);

#pragma GCC visibility pop

#endif
