/* glibc's calls for trimming and inspecting the heap. */
#include "entry.h"

#include <limits.h>
#include <stdio.h>

/* The layouts of struct mallinfo and struct mallinfo2, which older C libraries do not declare. */
#define MALLINFO(type)                                                                             \
    struct {                                                                                       \
        type arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks,          \
            keepcost;                                                                              \
    }
typedef MALLINFO(int) narrow_info;
typedef MALLINFO(size_t) wide_info;

static ab_usage measure(void) {
    AB_KEEP_ERRNO;
    ab_usage usage = {0};
    if (!ab_ready()) {
        return usage;
    }
    wide_info (*backing_info)(void) = (wide_info (*)(void))ab_backing_symbol("mallinfo2");
    if (backing_info != NULL) {
        wide_info info = backing_info();
        usage = (ab_usage){.used_bytes = info.uordblks,
                           .free_bytes = info.fordblks,
                           .mapped_bytes = info.hblkhd,
                           .mapped_blocks = info.hblks};
    }
    ab_large_usage(&usage);
    ab_plugin_usage(&usage);
    return usage;
}

/* Only a backing allocator has a top of the heap, at which to leave `pad` bytes. */
AB_REPLACEABLE int PUBLIC(malloc_trim)(size_t pad) {
    AB_KEEP_ERRNO;
    if (!ab_ready()) {
        return 0;
    }
    bool released = ab_plugin_trim();
    int (*backing_trim)(size_t) = (int (*)(size_t))ab_backing_symbol("malloc_trim");
    return (backing_trim != NULL && backing_trim(pad) != 0) || released;
}

AB_REPLACEABLE wide_info PUBLIC(mallinfo2)(void) {
    ab_usage usage = measure();
    return (wide_info){.arena = usage.used_bytes + usage.free_bytes,
                       .hblks = usage.mapped_blocks,
                       .hblkhd = usage.mapped_bytes,
                       .uordblks = usage.used_bytes,
                       .fordblks = usage.free_bytes};
}

/* A figure that does not fit stops at INT_MAX, where glibc's would wrap round. */
static int narrow(size_t value) {
    return value < INT_MAX ? (int)value : INT_MAX;
}

AB_REPLACEABLE narrow_info PUBLIC(mallinfo)(void) {
    wide_info info = PUBLIC(mallinfo2)();
    return (narrow_info){.arena = narrow(info.arena),
                         .hblks = narrow(info.hblks),
                         .hblkhd = narrow(info.hblkhd),
                         .uordblks = narrow(info.uordblks),
                         .fordblks = narrow(info.fordblks)};
}

/* The next two use glibc's words for the figures that we have, because scripts parse them. No lock
 * is held while they print, so stdio is free to allocate. */
AB_REPLACEABLE void PUBLIC(malloc_stats)(void) {
    ab_usage usage = measure();
    size_t heap = usage.used_bytes + usage.free_bytes;
    fprintf(stderr,
            "Arena 0:\n"
            "system bytes     = %10zu\n"
            "in use bytes     = %10zu\n"
            "Total (incl. mmap):\n"
            "system bytes     = %10zu\n"
            "in use bytes     = %10zu\n",
            heap, usage.used_bytes, heap + usage.mapped_bytes,
            usage.used_bytes + usage.mapped_bytes);
}

AB_REPLACEABLE int PUBLIC(malloc_info)(int options, FILE *stream) {
    if (options != 0) {
        errno = EINVAL;
        return -1;
    }
    ab_usage usage = measure();
    size_t heap = usage.used_bytes + usage.free_bytes;
    int written = fprintf(stream,
                          "<malloc version=\"1\" allocator=\"" AB_NAME "\">\n"
                          "<total type=\"rest\" size=\"%zu\"/>\n"
                          "<total type=\"mmap\" count=\"%zu\" size=\"%zu\"/>\n"
                          "<system type=\"current\" size=\"%zu\"/>\n"
                          "</malloc>\n",
                          usage.free_bytes, usage.mapped_blocks, usage.mapped_bytes, heap);
    return written < 0 ? -1 : 0;
}
