#include "mapping.h"
#include "note.h"

#include <errno.h>
#include <sys/mman.h>

/* The address is only a hint, because older kernels and sanitizers ignore MAP_FIXED_NOREPLACE. */
static map_result map_by_hint(void *start, size_t size, int protection, int flags, int file,
                              size_t position) {
    void *got = mmap(start, size, protection, flags, file, (off_t)position);
    if (got == start || got == MAP_FAILED) {
        return got == start ? MAPPED : REFUSED;
    }
    munmap(got, size);
    return OCCUPIED;
}

map_result map_private(void *start, size_t size, int protection) {
    return map_by_hint(start, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

map_result map_file(void *start, size_t size, int file, size_t position) {
    return map_by_hint(start, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, position);
}

/* mremap takes no hint, so a placeholder first makes the addresses ours to replace.
 *
 * MAP_POPULATE does nothing to an inaccessible mapping. It is there as a test: OpenSSH's sandbox
 * kills a process for MREMAP_FIXED, but answers an unusual flag of mmap with an error. */
map_result remap_to(void *from, size_t old_size, void *to, size_t size) {
    map_result result =
        map_by_hint(to, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (result == MAPPED && mremap(from, old_size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != to) {
        int reason = errno;
        munmap(to, size);
        errno = reason;
        return REFUSED;
    }
    return result;
}

bool is_occupied(void *start, size_t size) {
    map_result result = map_private(start, size, PROT_NONE);
    if (result == MAPPED) {
        munmap(start, size);
    }
    return result == OCCUPIED;
}

void unmap_alias(void *start, size_t size) {
    static bool noted;
    if (munmap(start, size) != 0) {
        ab_discard(start, size);
        if (mprotect(start, size, PROT_NONE) != 0) {
            note_once(&noted,
                      "the kernel refused to revoke an alias, so a use after free may be missed");
        }
    }
}

bool discard_first_page(void *start) {
    return madvise(start, ab_page_size, MADV_DONTNEED) == 0 || errno != EINVAL;
}
