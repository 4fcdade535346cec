/* The kernel copies the program's memory for us, so that a guard page, a truncated file or a device
 * gives an error and not a fault.
 *
 * A mapping's protection says nothing about what it holds: a page that is read-only or PROT_NONE
 * now may have been written to earlier. Every mapping is therefore scanned, but only the pages of
 * it that are in use. */
#include "scan.h"
#include "stats.h"
#include "system.h"
#include "view.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define BATCH_PAGES 512
/* If the kernel will not tell which pages are in use, the reclaimer gives up on a PROT_NONE mapping
 * above this size. Such a mapping is often a reservation of terabytes. */
#define LONGEST_BLIND_READ ((size_t)1 << 30)

/* These are bits of an entry in /proc/self/pagemap. */
#define PRESENT ((uint64_t)1 << 63)
#define SWAPPED ((uint64_t)1 << 62)
#define FILE_PAGE ((uint64_t)1 << 61)
#define GUARDED ((uint64_t)1 << 58)

static struct {
    pid_t self;
    int pagemap;      /* If this is -1, mincore tells which pages are in use, or all are read. */
    int memory;       /* If this is -1, process_vm_readv does the reading. */
    bool use_mincore; /* Nothing is in swap, so every page that is in use is resident. */
    bool saw_stack, failed;
} scan;

typedef struct {
    uintptr_t start, end;
    int protection;
    bool shared;
    bool opened; /* The scan has made it readable, and must restore its protection. */
} mapping;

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

/* A private page that still belongs to a file has never been written to. */
static bool may_hold_pointers(uint64_t entry, bool shared) {
    return entry & (PRESENT | SWAPPED) && !(entry & GUARDED) && (shared || !(entry & FILE_PAGE));
}

/* Sets `used` for each page that could hold a pointer. It fails if the kernel will not tell. */
static bool find_used_pages(uintptr_t start, size_t pages, bool shared, unsigned char *used) {
    if (scan.pagemap < 0) {
        return scan.use_mincore && mincore((void *)start, pages * ab_page_size, used) == 0;
    }
    if (!read_entries(start, pages)) {
        return false;
    }
    for (size_t page = 0; page < pages; page++) {
        used[page] = may_hold_pointers(entries[page], shared);
    }
    return true;
}

/* process_vm_readv respects a mapping's protection, so an unreadable mapping is opened for the time
 * of its scan. The other threads are stopped, and cannot notice. */
static void scan_part(mapping *area, uintptr_t start, uintptr_t end) {
    if (start < end && !(area->protection & PROT_READ) && !area->opened && scan.memory < 0) {
        area->opened = mprotect((void *)area->start, area->end - area->start,
                                area->protection | PROT_READ) == 0;
        scan.failed |= !area->opened;
    }
    scan_range(start, end);
}

static void scan_used_pages(mapping *area) {
    static unsigned char used[BATCH_PAGES];
    for (uintptr_t start = area->start; start < area->end && !scan.failed;) {
        size_t pages = (area->end - start) / ab_page_size;
        pages = pages < BATCH_PAGES ? pages : BATCH_PAGES;
        if (pages == 0 || !find_used_pages(start, pages, area->shared, used)) {
            scan.failed |= area->protection == PROT_NONE && area->end - start > LONGEST_BLIND_READ;
            scan_part(area, start, scan.failed ? start : area->end);
            return;
        }
        for (size_t page = 0; page < pages; page++) {
            size_t first = page;
            while (page < pages && used[page] & 1) {
                page++;
            }
            scan_part(area, start + first * ab_page_size, start + page * ab_page_size);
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

/* `line` starts like "7f00-7f80 rw-p". */
static mapping parse_mapping(const char *line) {
    mapping area = {0};
    area.start = parse_hex(&line);
    area.end = parse_hex(&line);
    area.protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
                      (line[2] == 'x' ? PROT_EXEC : 0);
    area.shared = line[3] == 's';
    return area;
}

/* The heap's shared pages are read once each, by heap_visit, and not through every alias. The
 * program may have shared mappings of its own between views, and between the rows of a BY_MAPPING
 * view. */
static bool shows_heap(const mapping *area) {
    size_t page = space_page(area->start);
    const view *view = space_view(page);
    bool is_alias = view != NULL && view->chunk != NULL && page < row_page(view, view->rows) &&
                    (view->kind != BY_MAPPING || space_is_in_use(page));
    return area->shared && (is_alias || heap_has_chunk_at(area->start));
}

static void scan_mapping(const char *line) {
    mapping area = parse_mapping(line);
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    scan.saw_stack |= area.start <= frame && frame < area.end;
    bool is_kernel_page = (intptr_t)area.start < 0; /* x86-64 lists its vsyscall page. */
    if (is_kernel_page || shows_heap(&area)) {
        return;
    }
    scan_used_pages(&area);
    if (area.opened && mprotect((void *)area.start, area.end - area.start, area.protection) != 0) {
        ab_fail("the reclaimer could not restore the protection of a mapping that it had read");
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

static bool nothing_is_swapped(void) {
    static char status[4096];
    read_text(AT_FDCWD, "/proc/thread-self/status", status, sizeof status);
    const char *field = strstr(status, "VmSwap:");
    return field != NULL && field[strcspn(field, "0123456789")] == '0';
}

/* A process that has changed its user id may open neither the page map nor the memory file. Under
 * an emulator, process_vm_readv is missing, and both the page map and mincore describe the
 * emulator's own pages. */
static bool choose_sources(void) {
    scan.pagemap = shared_needs_file() ? -1 : open_in(AT_FDCWD, "/proc/thread-self/pagemap");
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    if (!read_entries(frame, 1) || !(entries[0] & PRESENT)) {
        close_file(scan.pagemap);
        scan.pagemap = -1;
    }
    scan.use_mincore = scan.pagemap < 0 && !shared_needs_file() && nothing_is_swapped();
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
        if (!scan.saw_stack) { /* That file is empty once the main thread has ended. */
            scan_mappings("/proc/thread-self/maps");
        }
        heap_visit(mark);
    }
    close_file(scan.pagemap);
    close_file(scan.memory);
    explicit_bzero(buffer, sizeof buffer); /* The next scan must not find these pointers here. */
    return scan.saw_stack && !scan.failed;
}
