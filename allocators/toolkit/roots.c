/* The kernel copies the program's memory for us, so that a guard page, a truncated file or a device
 * gives an error and not a fault.
 *
 * A mapping's protection says nothing about what it holds: a page that is read-only or PROT_NONE
 * now may have been written to earlier. Every mapping is therefore scanned, but only the pages of
 * it that are in use. */
#include "roots.h"

#include "pagemap.h"
#include "procfs.h"
#include "writes.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define BATCH_PAGES 512
#define BATCH_RUNS 128
/* Between two looks at the clock, ab_scan_ahead passes over at most this many addresses. */
#define BATCH_ADDRESSES ((size_t)32 << 20)
/* If the kernel will not tell which pages are in use, the scan gives up on a PROT_NONE mapping
 * above this size. Such a mapping is often a reservation of terabytes. */
#define LONGEST_BLIND_READ ((size_t)1 << 30)

/* These are bits of an entry in /proc/self/pagemap. */
#define PRESENT ((uint64_t)1 << 63)
#define SWAPPED ((uint64_t)1 << 62)
#define FILE_PAGE ((uint64_t)1 << 61)
#define GUARDED ((uint64_t)1 << 58)

static struct scan {
    const ab_scanner *scanner;
    pid_t self;
    int pagemap;      /* If this is -1, mincore tells which pages are in use, or all are read. */
    int memory;       /* If this is -1, process_vm_readv does the reading. */
    bool use_mincore; /* Nothing is in swap, so every page that is in use is resident. */
    bool can_query;   /* The kernel has PAGEMAP_SCAN. */
    bool is_ahead;    /* The program is running. */
    bool saw_stack, failed;
} scan;

typedef struct {
    uintptr_t start, end;
    int protection;
    bool shared, anonymous;
    bool opened; /* The scan has made it readable, and must restore its protection. */
} mapping;

static uintptr_t buffer[8192];
static uint64_t entries[BATCH_PAGES];
static ab_page_run runs[BATCH_RUNS];

static long copy_to_buffer(uintptr_t start, size_t size) {
    if (scan.memory >= 0) {
        return syscall(SYS_pread64, scan.memory, buffer, size, start);
    }
    struct iovec to = {buffer, size}, from = {(void *)start, size};
    return syscall(SYS_process_vm_readv, scan.self, &to, 1L, &from, 1L, 0L);
}

static void copy_and_mark(uintptr_t start, uintptr_t end) {
    while (start < end) {
        long got = copy_to_buffer(start, end - start < sizeof buffer ? end - start : sizeof buffer);
        if (got > 0) {
            scan.scanner->mark(buffer, (size_t)got / sizeof *buffer);
            start += (size_t)got;
        } else {
            scan.failed |= errno != EFAULT && errno != EIO;
            start = ab_round_up(start + 1, ab_page_size);
            /* The program may have protected the page, which must then be read during the stop. */
            scan.failed |= scan.is_ahead && !ab_writes_assume(start - ab_page_size, start);
        }
    }
}

/* Only pages that the kernel has said are in use may be read in place. */
static void scan_used_range(uintptr_t start, uintptr_t end) {
    const ab_scanner *scanner = scan.scanner;
    if (start < end && (scanner->mark_in_place == NULL || !scanner->mark_in_place(start, end))) {
        copy_and_mark(start, end);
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
static void scan_part(mapping *area, uintptr_t start, uintptr_t end, bool used) {
    if (start < end && !(area->protection & PROT_READ) && !area->opened && scan.memory < 0) {
        area->opened = mprotect((void *)area->start, area->end - area->start,
                                area->protection | PROT_READ) == 0;
        scan.failed |= !area->opened;
    }
    (used ? scan_used_range : copy_and_mark)(start, end);
}

static void scan_used_pages(mapping *area) {
    static unsigned char used[BATCH_PAGES];
    for (uintptr_t start = area->start; start < area->end && !scan.failed;) {
        size_t pages = (area->end - start) / ab_page_size;
        pages = pages < BATCH_PAGES ? pages : BATCH_PAGES;
        if (pages == 0 || !find_used_pages(start, pages, area->shared, used)) {
            scan.failed |= area->protection == PROT_NONE && area->end - start > LONGEST_BLIND_READ;
            scan_part(area, start, scan.failed ? start : area->end, false);
            return;
        }
        for (size_t page = 0; page < pages; page++) {
            size_t first = page;
            while (page < pages && used[page] & 1) {
                page++;
            }
            scan_part(area, start + first * ab_page_size, start + page * ab_page_size, true);
        }
        start += pages * ab_page_size;
    }
}

/* Fills `runs` with the first pages of a range that could hold a pointer, and moves `start` past
 * them. It returns the number of runs, or -1. */
static long list_pages(uintptr_t *start, uintptr_t end, uint64_t without, uint64_t with) {
    without |= AB_PAGE_GUARD | AB_PAGE_ZERO;
    ab_page_query query = {
        .size = sizeof query,
        .flags = scan.is_ahead ? AB_PROTECT_LISTED : 0,
        .start = *start,
        .end = end,
        .runs = (uintptr_t)runs,
        .most_runs = BATCH_RUNS,
        .most_pages = scan.is_ahead ? BATCH_PAGES : 0,
        .inverted = without,
        .all_of = without | with,
        .any_of = AB_PAGE_PRESENT | AB_PAGE_SWAPPED,
    };
    long count = syscall(SYS_ioctl, scan.pagemap, AB_PAGEMAP_SCAN, &query);
    *start = query.stopped_at;
    return count;
}

/* Asking whether a page belongs to a file is slow, and anonymous mappings have no such pages. */
static void scan_listed_pages(mapping *area, bool only_written) {
    uint64_t without = area->shared || area->anonymous ? 0 : AB_PAGE_FILE;
    for (uintptr_t next = area->start; next < area->end && !scan.failed;) {
        long count = list_pages(&next, area->end, without, only_written ? AB_PAGE_WRITTEN : 0);
        scan.failed |= count < 0;
        for (long i = 0; i < count; i++) {
            scan_part(area, runs[i].start, runs[i].end, true);
            runs[i] = (ab_page_run){0}; /* or the scan would find these addresses in its own data */
        }
    }
}

/* `line` starts like "7f00-7f80 rw-p 00000000 00:00 0". */
static mapping parse_mapping(const char *line) {
    mapping area = {0};
    area.start = ab_parse_hex(&line);
    line++;
    area.end = ab_parse_hex(&line);
    area.protection = (line[1] == 'r' ? PROT_READ : 0) | (line[2] == 'w' ? PROT_WRITE : 0) |
                      (line[3] == 'x' ? PROT_EXEC : 0);
    area.shared = line[4] == 's';
    area.anonymous = strncmp(line + 5, " 00000000 00:00 0", 17) == 0;
    return area;
}

static void scan_mapping(const char *line) {
    mapping area = parse_mapping(line);
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    scan.saw_stack |= area.start <= frame && frame < area.end;
    bool is_kernel_page = (intptr_t)area.start < 0; /* x86-64 lists its vsyscall page. */
    ab_reading reading = scan.scanner->choose(area.start, area.end, area.shared);
    if (is_kernel_page || reading == AB_READ_NOTHING) {
        return;
    }
    if (scan.can_query) {
        scan_listed_pages(&area, reading == AB_READ_WRITTEN);
    } else {
        scan_used_pages(&area);
    }
    if (area.opened && mprotect((void *)area.start, area.end - area.start, area.protection) != 0) {
        ab_fail(
            "a scan for pointers could not restore the protection of a mapping that it had read");
    }
}

static void scan_mappings(const char *path) {
    static char text[4096];
    char line[96] = {0};
    size_t length = 0;
    int file = ab_open_in(AT_FDCWD, path);
    long size;
    while ((size = syscall(SYS_read, file, text, sizeof text)) > 0) {
        for (long i = 0; i < size; i++) {
            if (text[i] == '\n') {
                line[length] = '\0';
                scan_mapping(line);
                length = 0;
            } else if (length < sizeof line - 1) {
                line[length++] = text[i];
            }
        }
    }
    scan.failed |= size < 0;
    ab_close_file(file);
}

static bool reads_own_memory(void) {
    volatile uintptr_t probe = ab_now_ns();
    return copy_to_buffer((uintptr_t)&probe, sizeof probe) > 0 && buffer[0] == probe;
}

static bool nothing_is_swapped(void) {
    static char status[4096];
    ab_read_text(AT_FDCWD, "/proc/thread-self/status", status, sizeof status);
    const char *field = strstr(status, "VmSwap:");
    return field != NULL && field[strcspn(field, "0123456789")] == '0';
}

/* A process that has changed its user id may open neither the page map nor the memory file. Under
 * an emulator, process_vm_readv is missing, and both the page map and mincore describe the
 * emulator's own pages. */
static void begin(const ab_scanner *scanner, bool is_ahead) {
    scan = (struct scan){scanner, (pid_t)syscall(SYS_gettid), .pagemap = -1, .memory = -1};
    bool emulated = scanner->emulated;
    if (!reads_own_memory()) {
        emulated |= errno == ENOSYS;
        scan.memory = ab_open_in(AT_FDCWD, "/proc/thread-self/mem");
        scan.failed = !reads_own_memory();
    }
    scan.pagemap = emulated ? -1 : ab_open_in(AT_FDCWD, "/proc/thread-self/pagemap");
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0) & ~(ab_page_size - 1);
    if (!read_entries(frame, 1) || !(entries[0] & PRESENT)) {
        ab_close_file(scan.pagemap);
        scan.pagemap = -1;
    }
    scan.can_query = scan.pagemap >= 0 && list_pages(&frame, frame + ab_page_size, 0, 0) == 1;
    scan.use_mincore = scan.pagemap < 0 && !emulated && nothing_is_swapped();
    scan.is_ahead = is_ahead;
}

/* The next scan must not find this one's addresses here. */
static bool finish(void) {
    ab_close_file(scan.pagemap);
    ab_close_file(scan.memory);
    explicit_bzero(buffer, sizeof buffer);
    explicit_bzero(runs, sizeof runs);
    return !scan.failed;
}

AB_SLOW bool ab_scan_memory(const ab_scanner *scanner) {
    begin(scanner, false);
    if (!scan.failed) {
        scan_mappings("/proc/self/maps");
        if (!scan.saw_stack) { /* That file is empty once the main thread has ended. */
            scan_mappings("/proc/thread-self/maps");
        }
    }
    return finish() && scan.saw_stack;
}

AB_SLOW bool ab_scan_ahead(const ab_scanner *scanner, ab_scan_progress *progress,
                           uint64_t deadline) {
    begin(scanner, true);
    scan.failed |= !scan.can_query;
    while (progress->next < progress->end && !scan.failed) {
        uintptr_t end = progress->next + BATCH_ADDRESSES;
        end = end < progress->end ? end : progress->end;
        long count = list_pages(&progress->next, end, 0, AB_PAGE_WRITTEN);
        scan.failed |= count < 0;
        for (long i = 0; i < count; i++) {
            scan_used_range(runs[i].start, runs[i].end);
            progress->bytes_read += runs[i].end - runs[i].start;
        }
        if (ab_now_ns() > deadline) {
            break;
        }
    }
    return finish();
}
