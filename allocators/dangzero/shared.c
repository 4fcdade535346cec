/* mremap with an old size of 0 maps shared memory a second time, and it needs no descriptor that
 * the program could close. qemu-user refuses that call, so there the memory lies in a memfd. */
#include "shared.h"
#include "toolkit/prefault.h"
#include "toolkit/procfs.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
/* Programs choose low descriptors by number, so ours is moved above them. */
#define OUT_OF_THE_WAY 500

static int file = -1;
static ino_t file_identity;
static size_t file_size;
static bool refused;

static void open_file(void) {
    file = memfd_create("dangzero", MFD_CLOEXEC);
    int moved = fcntl(file, F_DUPFD_CLOEXEC, OUT_OF_THE_WAY);
    if (moved >= 0) {
        ab_close_file(file);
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

/* A shortage of memory may pass, but any other failure comes from a sandbox, and so lasts. */
static bool check_refusal(bool succeeded) {
    refused |= !succeeded && errno != ENOMEM && errno != EAGAIN && errno != ENFILE;
    return succeeded;
}

bool shared_is_refused(void) {
    return refused;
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
    return check_refusal(start != MAP_FAILED);
}

bool shared_discard(const shared_memory *memory, size_t offset, size_t size) {
    if (file < 0) {
        return madvise(memory->canonical + offset, size, MADV_REMOVE) == 0;
    }
    return syscall(SYS_fallocate, checked_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                   memory->position + offset, size) == 0;
}

void shared_destroy(const shared_memory *memory) {
    if (file >= 0) {
        shared_discard(memory, 0, memory->size);
    }
    munmap(memory->canonical, memory->size);
}

map_result shared_alias(const shared_memory *memory, size_t offset, size_t size, void *alias) {
    map_result result = file < 0 ? remap_to(memory->canonical + offset, 0, alias, size)
                                 : map_file(alias, size, checked_file(), memory->position + offset);
    check_refusal(result != REFUSED);
    return result;
}

bool shared_replace_alias(const shared_memory *memory, size_t offset, size_t size, void *alias) {
    void *got =
        file < 0 ? mremap(memory->canonical + offset, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, alias)
                 : mmap(alias, size, READ_WRITE, MAP_SHARED | MAP_FIXED, checked_file(),
                        (off_t)(memory->position + offset));
    return check_refusal(got == alias);
}

bool shared_is_locked(const shared_memory *memory) {
    if (!discard_first_page(memory->canonical)) {
        return true;
    }
    ab_prefault_for_reading(memory->canonical, ab_page_size);
    return false;
}

void shared_unlock_alias(void *alias, size_t size) {
    syscall(SYS_munlock, alias, size);
}

void shared_leave_parent(void) {
    if (file >= 0) {
        ab_close_file(checked_file());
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
    bool works = shared_replace_alias(&probe, 0, ab_page_size, probe.canonical + ab_page_size);
    shared_destroy(&probe);
    refused = false;
    if (!works) {
        open_file();
    }
}

bool shared_takes_markers(void) {
    /* The core tests markers at its first call, and that call must be on private memory, because
     * some kernels mark nothing else. */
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
