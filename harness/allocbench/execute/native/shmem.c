/* Shared memory holds its pages whether or not anything maps them, so PSS cannot be trusted with
 * it. That goes for memfds, files in /dev/shm, shared anonymous mappings and System V segments.
 *
 * The launcher opens each such object itself, so that its size stays readable after the workload
 * has closed it. It lets go once the object has no name and no process holds or maps it.
 *
 * Only root may open an object through its mapping. Without that right the object is hidden, and
 * counts for the pages that have ever been seen in a page table. */
#include "launch.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { PAGEMAP_BATCH = 4096 };
#define PAGE_PRESENT (UINT64_C(1) << 63)
/* Reading the pagemap of more than this at every walk would stall the workload. */
#define MOST_PAGES_FOLLOWED (UINT64_C(1) << 24)

static struct object {
    int handle; /* -1 if the object is hidden */
    dev_t device;
    ino_t inode;
    bool used;
    /* For a hidden object: how far mappings reach into it, and a bit for each page seen. */
    uint64_t pages, pages_seen;
    uint8_t *seen;
    uint64_t lowest, highest; /* the addresses between which it has been mapped */
} *objects;
static size_t count;

struct mapping {
    uint64_t start, end, offset;
    bool writable;
    dev_t device;
    ino_t inode;
    const char *path;
};

size_t shmem_count(void) {
    return count;
}

bool shmem_any_hidden(void) {
    for (size_t i = 0; i < count; i++)
        if (objects[i].handle < 0)
            return true;
    return false;
}

static struct object *find(dev_t device, ino_t inode) {
    for (size_t i = 0; i < count; i++)
        if (objects[i].device == device && objects[i].inode == inode)
            return &objects[i];
    return NULL;
}

static struct object *add(int handle, dev_t device, ino_t inode) {
    struct object *grown = realloc(objects, (count + 1) * sizeof *objects);
    if (!grown)
        abort();
    objects = grown;
    objects[count] = (struct object){.handle = handle, .device = device, .inode = inode};
    return &objects[count++];
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* A file in /dev/shm that is only read is an input. One in our scratch folder, which TMPDIR may
 * put there, is an output. */
static bool is_memory_file(const char *path, bool writable) {
    return starts_with(path, "/memfd:") ||
           (writable && starts_with(path, "/dev/shm/") && !strstr(path, "/scratch-"));
}

static bool is_anonymous(const char *path) {
    return starts_with(path, "/dev/zero (deleted)") || starts_with(path, "[anon_shmem:") ||
           starts_with(path, "/SYSV");
}

static void hold(int handle) {
    struct stat info;
    if (fstat(handle, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(handle);
        return;
    }
    struct object *object = find(info.st_dev, info.st_ino);
    if (!object)
        object = add(-1, info.st_dev, info.st_ino);
    if (object->handle >= 0)
        close(object->handle);
    object->handle = handle;
    object->used = true;
}

void shmem_discover(pid_t task) {
    char path[64], target[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/fd", task);
    int folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return;
    DIR *folder = fdopendir(folder_fd);
    if (!folder)
        abort();
    for (struct dirent *entry; (entry = readdir(folder));) {
        ssize_t length = readlinkat(folder_fd, entry->d_name, target, sizeof target - 1);
        target[length > 0 ? length : 0] = '\0';
        struct stat link; /* its mode shows how the file was opened */
        if (!is_memory_file(target, true) ||
            fstatat(folder_fd, entry->d_name, &link, AT_SYMLINK_NOFOLLOW) != 0 ||
            !is_memory_file(target, link.st_mode & S_IWUSR))
            continue;
        int handle = openat(folder_fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (handle >= 0)
            hold(handle);
    }
    closedir(folder);
}

/* The line is "start-end permissions offset major:minor inode path". Returns whether the mapping
 * is shared. */
static bool parse_mapping(char *line, struct mapping *mapping) {
    char *rest;
    line[strcspn(line, "\n")] = '\0';
    mapping->start = strtoull(line, &rest, 16);
    mapping->end = strtoull(rest + 1, &rest, 16);
    const char *permissions = rest + 1;
    mapping->writable = permissions[1] == 'w';
    mapping->offset = strtoull(permissions + 4, &rest, 16);
    unsigned long major = strtoul(rest, &rest, 16), minor = strtoul(rest + 1, &rest, 16);
    mapping->device = makedev(major, minor);
    mapping->inode = strtoull(rest, &rest, 10);
    mapping->path = rest + strspn(rest, " ");
    return permissions[3] == 's';
}

/* Returns a handle on the mapped object, or -1. */
static int open_mapped(pid_t task, const struct mapping *mapping) {
    char link[96];
    snprintf(link, sizeof link, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, task, mapping->start,
             mapping->end);
    const char *const ways[] = {link, mapping->path};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        int handle = open(ways[i], O_PATH | O_CLOEXEC);
        if (handle < 0)
            continue;
        struct stat info;
        if (fstat(handle, &info) == 0 && info.st_dev == mapping->device &&
            info.st_ino == mapping->inode)
            return handle;
        close(handle);
    }
    return -1;
}

static void extend(struct object *object, uint64_t pages) {
    if (pages <= object->pages)
        return;
    size_t had = (object->pages + 7) / 8, needed = (pages + 7) / 8;
    uint8_t *grown = realloc(object->seen, needed);
    if (!grown)
        abort();
    object->seen = grown;
    memset(object->seen + had, 0, needed - had);
    object->pages = pages;
}

/* Marks the pages of a hidden object that this mapping has present. Returns false if it cannot. */
static bool follow(struct object *object, pid_t task, const struct mapping *mapping) {
    uint64_t page_size = (uint64_t)getpagesize(), first = mapping->offset / page_size;
    uint64_t pages = (mapping->end - mapping->start) / page_size;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/pagemap", task);
    int pagemap = first + pages <= MOST_PAGES_FOLLOWED ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (pagemap < 0)
        return false;
    extend(object, first + pages);
    if (!object->lowest || mapping->start < object->lowest)
        object->lowest = mapping->start;
    if (mapping->end > object->highest)
        object->highest = mapping->end;
    static uint64_t entries[PAGEMAP_BATCH];
    for (uint64_t done = 0; done < pages; done += PAGEMAP_BATCH) {
        size_t wanted = pages - done < PAGEMAP_BATCH ? pages - done : PAGEMAP_BATCH;
        off_t at = (off_t)((mapping->start / page_size + done) * sizeof *entries);
        ssize_t bytes = pread(pagemap, entries, wanted * sizeof *entries, at);
        for (ssize_t i = 0; i < bytes / (ssize_t)sizeof *entries; i++) {
            uint64_t page = first + done + (uint64_t)i;
            uint8_t bit = (uint8_t)(1U << (page % 8));
            if ((entries[i] & PAGE_PRESENT) && !(object->seen[page / 8] & bit)) {
                object->seen[page / 8] |= bit;
                object->pages_seen++;
            }
        }
    }
    close(pagemap);
    return true;
}

static int64_t unfollowed_kib; /* the hidden mappings of this walk that PSS has to stand in for */

bool shmem_counts_mapping(pid_t task, char *line) {
    struct mapping mapping;
    bool shared = parse_mapping(line, &mapping);
    struct object *object = mapping.path[0] ? find(mapping.device, mapping.inode) : NULL;
    if (!object) {
        if (!shared ||
            !(is_anonymous(mapping.path) || is_memory_file(mapping.path, mapping.writable)))
            return false;
        object = add(open_mapped(task, &mapping), mapping.device, mapping.inode);
    }
    object->used = true;
    if (object->handle >= 0)
        return true;
    if (shared && follow(object, task, &mapping))
        return true;
    unfollowed_kib += (int64_t)((mapping.end - mapping.start) / 1024);
    return false;
}

bool shmem_may_unmap_hidden(pid_t task) {
    struct system_call call;
    if (!shmem_any_hidden() || !read_system_call(task, &call))
        return false;
    if (call.number == SYS_shmdt)
        return true;
    if (call.number != SYS_munmap && call.number != SYS_madvise && call.number != SYS_mremap &&
        call.number != SYS_mmap)
        return false;
    for (size_t i = 0; i < count; i++)
        if (objects[i].handle < 0 && call.arguments[0] < objects[i].highest &&
            call.arguments[0] + call.arguments[1] > objects[i].lowest)
            return true;
    return false;
}

void shmem_forget_pages(void) {
    for (size_t i = 0; i < count; i++) {
        if (objects[i].seen)
            memset(objects[i].seen, 0, (objects[i].pages + 7) / 8);
        objects[i].pages_seen = 0;
    }
}

void shmem_begin_walk(void) {
    unfollowed_kib = 0;
    for (size_t i = 0; i < count; i++)
        objects[i].used = false;
}

static bool has_name(const struct object *object) {
    char link[64], target[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", object->handle);
    ssize_t length = readlink(link, target, sizeof target - 1);
    target[length > 0 ? length : 0] = '\0';
    struct stat info;
    return starts_with(target, "/dev/shm/") && fstat(object->handle, &info) == 0 && info.st_nlink;
}

void shmem_end_walk(void) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (objects[i].used || has_name(&objects[i])) {
            objects[kept++] = objects[i];
            continue;
        }
        if (objects[i].handle >= 0)
            close(objects[i].handle);
        free(objects[i].seen);
    }
    count = kept;
}

static int64_t kib_of(uint64_t pages) {
    return (int64_t)pages * (getpagesize() / 1024);
}

int64_t shmem_kib(void) {
    int64_t total = 0;
    struct stat info;
    for (size_t i = 0; i < count; i++) {
        if (objects[i].handle < 0)
            total += kib_of(objects[i].pages_seen);
        else if (fstat(objects[i].handle, &info) == 0)
            total += info.st_blocks / 2;
    }
    return total;
}

int64_t shmem_unseen_kib(void) {
    int64_t total = unfollowed_kib;
    for (size_t i = 0; i < count; i++)
        if (objects[i].handle < 0)
            total += kib_of(objects[i].pages - objects[i].pages_seen);
    return total;
}
