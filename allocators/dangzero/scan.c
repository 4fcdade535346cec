/* The kernel copies the program's memory for us, so that a guard page, a truncated file or a device
 * gives an error and not a fault. */
#include "scan.h"
#include "heap.h"
#include "space.h"
#include "stats.h"
#include "system.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

#define BATCH_PAGES 512

/* In an entry of /proc/self/pagemap. */
#define PRESENT ((uint64_t)1 << 63)
#define SWAPPED ((uint64_t)1 << 62)
#define FILE_PAGE ((uint64_t)1 << 61)
#define GUARDED ((uint64_t)1 << 58)

static struct {
    pid_t self;
    int pagemap; /* or -1, and then every page is read */
    int memory;  /* or -1, and then process_vm_readv is used */
    bool saw_stack, failed;
} scan;

static uintptr_t buffer[8192];
static uint64_t entries[BATCH_PAGES];

static void mark(const uintptr_t *words, size_t count) {
    space_mark(words, count);
    stats.scanned_bytes += count * sizeof *words;
}

static long copy_to_buffer(uintptr_t start, size_t size) {
    if (scan.memory >= 0) {
        return syscall(SYS_pread64, scan.memory, buffer, size, start);
    }
    struct iovec to = {buffer, size}, from = {(void *)start, size};
    return syscall(SYS_process_vm_readv, scan.self, &to, 1L, &from, 1L, 0L);
}

static void scan_range(uintptr_t start, uintptr_t end) {
    while (start < end) {
        long got = copy_to_buffer(start, end - start < sizeof buffer ? end - start : sizeof buffer);
        if (got > 0) {
            mark(buffer, (size_t)got / sizeof *buffer);
            start += (size_t)got;
        } else {
            scan.failed |= errno != EFAULT && errno != EIO;
            start = ab_round_up(start + 1, ab_page_size);
        }
    }
}

static bool read_entries(uintptr_t start, size_t pages) {
    size_t size = pages * sizeof *entries, position = start / ab_page_size * sizeof *entries;
    return syscall(SYS_pread64, scan.pagemap, entries, size, position) == (long)size;
}

/* A private page that is still the file's has not been written to. */
static bool may_hold_pointers(uint64_t entry, bool shared) {
    return entry & (PRESENT | SWAPPED) && !(entry & GUARDED) && (shared || !(entry & FILE_PAGE));
}

static void scan_used_pages(uintptr_t start, uintptr_t end, bool shared) {
    while (start < end) {
        size_t pages = (end - start) / ab_page_size;
        pages = pages < BATCH_PAGES ? pages : BATCH_PAGES;
        if (pages == 0 || !read_entries(start, pages)) {
            scan_range(start, end);
            return;
        }
        for (size_t page = 0; page < pages; page++) {
            size_t first = page;
            while (page < pages && may_hold_pointers(entries[page], shared)) {
                page++;
            }
            scan_range(start + first * ab_page_size, start + page * ab_page_size);
        }
        start += pages * ab_page_size;
    }
}

static uintptr_t parse_hex(const char **text) {
    uintptr_t value = 0;
    for (char c; ((c = *(*text)++) >= '0' && c <= '9') || (c >= 'a' && c <= 'f');) {
        value = value * 16 + (uintptr_t)(c <= '9' ? c - '0' : c - 'a' + 10);
    }
    return value;
}

/* `line` starts as in "7f00-7f80 rw-p". */
static void scan_mapping(const char *line) {
    uintptr_t start = parse_hex(&line), end = parse_hex(&line);
    bool readable = line[0] == 'r', writable = line[1] == 'w', shared = line[3] == 's';
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    scan.saw_stack |= start <= frame && frame < end;
    /* The heap's shared pages are read once each, and not through every alias. Memory that has been
     * made read-only still counts, but only the page map can tell it from code and files. */
    bool ours = shared && (space_page(start) < space.extent || heap_has_chunk_at(start));
    if (readable && !ours && (writable || (!shared && scan.pagemap >= 0))) {
        scan_used_pages(start, end, shared);
    }
}

static void scan_mappings(const char *path) {
    static char text[4096];
    char line[64] = {0};
    size_t length = 0;
    int file = open_in(AT_FDCWD, path);
    long size;
    while ((size = syscall(SYS_read, file, text, sizeof text)) > 0) {
        for (long i = 0; i < size; i++) {
            if (text[i] == '\n') {
                scan_mapping(line);
                length = 0;
            } else if (length < sizeof line - 1) {
                line[length++] = text[i];
            }
        }
    }
    scan.failed |= size < 0;
    close_file(file);
}

static bool reads_own_memory(void) {
    volatile uintptr_t probe = now_ns();
    return copy_to_buffer((uintptr_t)&probe, sizeof probe) > 0 && buffer[0] == probe;
}

/* A process that has changed its user id may not open these files. Under an emulator the system
 * call is missing, and the page map is of the emulator's pages. */
static bool choose_sources(void) {
    scan.pagemap = shared_needs_file() ? -1 : open_in(AT_FDCWD, "/proc/thread-self/pagemap");
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    if (!read_entries(frame, 1) || !(entries[0] & PRESENT)) {
        close_file(scan.pagemap);
        scan.pagemap = -1;
    }
    scan.memory = -1;
    if (reads_own_memory()) {
        return true;
    }
    scan.memory = open_in(AT_FDCWD, "/proc/thread-self/mem");
    return reads_own_memory();
}

AB_SLOW bool scan_memory(void) {
    scan.self = (pid_t)syscall(SYS_gettid);
    scan.saw_stack = false;
    scan.failed = !choose_sources();
    if (!scan.failed) {
        scan_mappings("/proc/self/maps");
        if (!scan.saw_stack) { /* that file is empty once the main thread has ended */
            scan_mappings("/proc/thread-self/maps");
        }
        heap_visit(mark);
    }
    close_file(scan.pagemap);
    close_file(scan.memory);
    explicit_bzero(buffer, sizeof buffer); /* or the next scan would find these pointers here */
    return scan.saw_stack && !scan.failed;
}
