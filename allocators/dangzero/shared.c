/* mremap with an old size of 0 makes a second mapping of shared memory, and needs no descriptor
 * that the program could close. qemu-user refuses it, so there the memory lies in a memfd. */
#include "shared.h"
#include "system.h"
#include "toolkit/prefault.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define OUT_OF_THE_WAY 500 /* of the descriptors that programs choose by number */

static int file = -1;
static ino_t file_identity;
static size_t file_size;

static void open_file(void) {
    file = memfd_create("dangzero", MFD_CLOEXEC);
    int moved = fcntl(file, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
    if (moved >= 0) {
        close_file(file);
        file = moved;
    }
    struct stat status;
    if (fstat(file, &status) != 0) {
        ab_fail("neither mremap nor memfd_create can make aliases of memory here");
    }
    file_identity = status.st_ino;
    file_size = 0;
}

static int checked_file(void) {
    struct stat status;
    if (fstat(file, &status) != 0 || status.st_ino != file_identity) {
        ab_fail("the program closed the heap's descriptor, which is needed where mremap cannot "
                "make aliases");
    }
    return file;
}

bool shared_create(shared_memory *memory, size_t size) {
    void *start = MAP_FAILED;
    if (file < 0) {
        start = mmap(NULL, size, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    } else if (ftruncate(checked_file(), (off_t)(file_size + size)) == 0) {
        start = mmap(NULL, size, READ_WRITE, MAP_SHARED, file, (off_t)file_size);
    }
    *memory = (shared_memory){start, size, file_size};
    file_size += size;
    return start != MAP_FAILED;
}

void shared_destroy(const shared_memory *memory) {
    if (file >= 0) {
        syscall(SYS_fallocate, checked_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                memory->position, memory->size);
    }
    munmap(memory->canonical, memory->size);
}

bool shared_alias(const shared_memory *memory, size_t offset, size_t size, void *alias) {
    if (file < 0) {
        int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        return mremap(memory->canonical + offset, 0, size, flags, alias) == alias;
    }
    off_t position = (off_t)(memory->position + offset);
    return mmap(alias, size, READ_WRITE, MAP_SHARED | MAP_FIXED, checked_file(), position) == alias;
}

void shared_leave_parent(void) {
    if (file >= 0) {
        close_file(checked_file());
        open_file();
    }
}

static shared_memory create_probe(void) {
    shared_memory probe;
    if (!shared_create(&probe, 2 * ab_page_size)) {
        ab_fail("no shared memory for the heap; raise the limit on virtual memory (ulimit -v)");
    }
    return probe;
}

void shared_init(void) {
    shared_memory probe = create_probe();
    bool works = shared_alias(&probe, 0, ab_page_size, probe.canonical + ab_page_size);
    shared_destroy(&probe);
    if (!works) {
        open_file();
    }
}

bool shared_takes_markers(void) {
    /* The core's own probe must see private memory: some kernels mark nothing else. */
    void *private = ab_map(ab_page_size);
    if (private == NULL) {
        return false;
    }
    shared_memory probe = create_probe();
    bool works = ab_mark(private, ab_page_size) && ab_mark(probe.canonical, ab_page_size) &&
                 !ab_prefault_for_reading(probe.canonical, ab_page_size) && errno == EFAULT;
    shared_destroy(&probe);
    ab_unmap(private, ab_page_size);
    return works;
}

bool shared_needs_file(void) {
    return file >= 0;
}
