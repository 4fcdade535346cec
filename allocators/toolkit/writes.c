#include "writes.h"

#include "procfs.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* The headers of older systems lack parts of this interface. */
#define USER_MODE_ONLY 1
#define API_VERSION 0xAA
#define ASYNCHRONOUS_PROTECTION (1 << 15)
#define PROTECTION_MODE 2
#define REQUEST(direction, number, words) _IOC(direction, 0xAA, number, (words) * sizeof(uint64_t))
#define HANDSHAKE REQUEST(_IOC_READ | _IOC_WRITE, 0x3F, 3)
#define REGISTER REQUEST(_IOC_READ | _IOC_WRITE, 0, 4)
#define UNREGISTER REQUEST(_IOC_READ, 1, 2)
#define PROTECT REQUEST(_IOC_READ | _IOC_WRITE, 6, 3)

/* A program may count on getting the lowest free descriptors, so the watch avoids them. */
#define LEAST_DESCRIPTOR 200

static int watch = -1;
static struct stat identity;

static bool ask(unsigned long request, uint64_t first, uint64_t second, uint64_t third) {
    uint64_t words[] = {first, second, third, 0};
    return syscall(SYS_ioctl, watch, request, words) == 0;
}

static bool begin(void) {
    int opened = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
    watch = (int)syscall(SYS_fcntl, opened, F_DUPFD_CLOEXEC, LEAST_DESCRIPTOR);
    ab_close_file(opened);
    if (!ask(HANDSHAKE, API_VERSION, ASYNCHRONOUS_PROTECTION, 0) || fstat(watch, &identity) != 0) {
        ab_close_file(watch);
        watch = -1;
    }
    return watch >= 0;
}

bool ab_writes_are_watched(void) {
    struct stat now;
    return watch >= 0 && fstat(watch, &now) == 0 && now.st_ino == identity.st_ino &&
           now.st_dev == identity.st_dev;
}

/* EINVAL means that the range has no mapping. If it had another cause, the range would merely go
 * unwatched, and all its pages would count as written. */
bool ab_writes_watch(uintptr_t start, uintptr_t end) {
    return (watch < 0 ? begin() : ab_writes_are_watched()) &&
           (ask(REGISTER, start, end - start, PROTECTION_MODE) || errno == EINVAL);
}

/* ENOENT means that the pages have been unmapped or replaced. */
bool ab_writes_assume(uintptr_t start, uintptr_t end) {
    return ab_writes_are_watched() && (ask(PROTECT, start, end - start, 0) || errno == ENOENT);
}

void ab_writes_leave(uintptr_t start, uintptr_t end) {
    if (ab_writes_are_watched()) {
        ask(UNREGISTER, start, end - start, 0);
    }
}

void ab_writes_end(void) {
    if (ab_writes_are_watched()) {
        ab_close_file(watch);
    }
    watch = -1;
}
