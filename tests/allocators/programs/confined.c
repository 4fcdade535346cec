/* `confined STEP...` changes what the kernel allows, maps pages of its own, and uses the heap, in
 * the order given. Steps print what they find. The kernel is asked whether a freed block can still
 * be read, so the program itself never touches one. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { BLOCKS = 3000, GUARD_INSTALL = 102, GUARD_REMOVE = 103, CANNOT_RUN = 77 };

// NOLINTBEGIN(clang-analyzer-unix.Malloc): freed blocks are offered to the kernel on purpose

static char *blocks[BLOCKS];
static int scratch[2];
static size_t page;

/* stdio would allocate and free a buffer, which would count towards the allocator's batches. */
static void say(size_t number) {
    char text[24];
    int length = snprintf(text, sizeof text, "%zu\n", number);
    if (write(STDOUT_FILENO, text, (size_t)length) != length) {
        abort();
    }
}

/* Answers `call` with `action` if the masked argument equals `value`. */
static void filter(unsigned call, unsigned argument, uint32_t mask, uint32_t value,
                   uint32_t action) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                 offsetof(struct seccomp_data, args) + argument * sizeof(uint64_t)),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT(rules), rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
        exit(CANNOT_RUN);
    }
}

/* A sandbox that is this strict also kills the process for calls that it has never heard of. */
static void no_markers(void) {
    filter(SYS_madvise, 2, UINT32_MAX, GUARD_INSTALL, SECCOMP_RET_ERRNO | EINVAL);
    filter(SYS_madvise, 2, UINT32_MAX, GUARD_REMOVE, SECCOMP_RET_ERRNO | EINVAL);
    filter(SYS_munlock, 0, 0, 0, SECCOMP_RET_KILL_PROCESS);
    filter(SYS_process_madvise, 0, 0, 0, SECCOMP_RET_KILL_PROCESS);
}

static void no_mprotect(void) {
    filter(SYS_mprotect, 0, 0, 0, SECCOMP_RET_ERRNO | EPERM);
}

static void no_process_madvise(void) {
    filter(SYS_process_madvise, 0, 0, 0, SECCOMP_RET_ERRNO | ENOSYS);
}

static void no_shared_memory(void) {
    filter(SYS_mmap, 3, MAP_SHARED, MAP_SHARED, SECCOMP_RET_ERRNO | EINVAL);
}

static void no_mremap(void) {
    filter(SYS_mremap, 0, 0, 0, SECCOMP_RET_ERRNO | EPERM);
}

/* The reservation shows whether the limit on locked memory leaves room for the steps to come. */
static void lock_all(void) {
    const size_t room = 128 << 20;
    void *trial = MAP_FAILED;
    if (mlockall(MCL_CURRENT | MCL_FUTURE) == 0) {
        trial = mmap(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (trial == MAP_FAILED) {
        exit(CANNOT_RUN);
    }
    munmap(trial, room);
}

static size_t size_of(size_t index) {
    return index % 100 == 1 ? 5 * page : 24 + index % 3 * 40;
}

static void allocate(void) {
    for (size_t i = 0; i < BLOCKS; i++) {
        if (blocks[i] == NULL) {
            blocks[i] = calloc(1, size_of(i));
            if (blocks[i] == NULL || blocks[i][size_of(i) - 1] != 0) {
                abort();
            }
            memset(blocks[i], (char)(i | 1), size_of(i));
        }
    }
}

static bool is_readable(const void *address) {
    char byte;
    return write(scratch[1], address, 1) == 1 && read(scratch[0], &byte, 1) == 1;
}

/* Frees every other block, and prints how many of those can still be read afterwards. */
static void free_half(void) {
    for (size_t i = 1; i < BLOCKS; i += 2) {
        free(blocks[i]);
    }
    size_t readable = 0;
    for (size_t i = 0; i < BLOCKS; i++) {
        if (i % 2 != 0) {
            readable += is_readable(blocks[i]);
            blocks[i] = NULL;
        } else if (blocks[i][0] != (char)(i | 1) || blocks[i][size_of(i) - 1] != (char)(i | 1)) {
            abort();
        }
    }
    say(readable);
}

/* The child goes on with the steps. The parent then checks that its own blocks are unchanged. */
static void go_on_in_child(void) {
    if (fork() != 0) {
        int status;
        wait(&status);
        free_half();
        exit(status != 0);
    }
}

static void print_field(const char *name) {
    char line[200];
    FILE *status = fopen("/proc/self/status", "r");
    while (status != NULL && fgets(line, sizeof line, status) != NULL) {
        if (strncmp(line, name, strlen(name)) == 0) {
            say(strtoul(line + strlen(name), NULL, 10));
        }
    }
    if (status != NULL) {
        fclose(status);
    }
}

static void locked_kib(void) {
    print_field("VmLck:");
}

static char *own_pages[64];
static size_t own_count;

static void map_own(uintptr_t address, size_t size) {
    char *wanted = (char *)(address & ~(page - 1));
    char *got = mmap(wanted, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (got == wanted && mprotect(got, page, PROT_READ | PROT_WRITE) == 0) {
        own_pages[own_count++] = strcpy(got, "the program's");
    } else if (got != MAP_FAILED) {
        munmap(got, size);
    }
}

/* Maps single pages at doubling distances after a block, and then one mapping of 4 GiB. */
static void map_ahead(void) {
    static char *block;
    block = malloc(size_of(0));
    for (size_t pages = 1; pages <= 4096; pages *= 2) {
        map_own((uintptr_t)block + pages * page, page);
    }
    map_own((uintptr_t)block + 4200 * page, (size_t)4 << 30);
}

/* Allocates more than fits before the last of those mappings. */
static void fill_past_own(void) {
    for (size_t i = 0; i < 1000; i++) {
        char *block = malloc(6 * page);
        if (block == NULL) {
            abort();
        }
        block[0] = block[6 * page - 1] = 1;
    }
}

/* Prints how many of those mappings there are, and how many are as they were left. */
static void count_own(void) {
    size_t intact = 0;
    for (size_t i = 0; i < own_count; i++) {
        intact += is_readable(own_pages[i]) && strcmp(own_pages[i], "the program's") == 0;
    }
    say(own_count);
    say(intact);
}

static void grow_one(void) {
    char *block = NULL;
    for (size_t size = 1 << 20; size <= 32 << 20; size *= 2) {
        char *grown = realloc(block, size);
        if (grown == NULL || (block != NULL && grown[0] != 'g')) {
            abort();
        }
        block = grown;
        block[0] = 'g';
    }
    free(block);
}

// NOLINTEND(clang-analyzer-unix.Malloc)

int main(int count, char **arguments) {
#define STEP(name)                                                                                 \
    {                                                                                              \
        #name, name                                                                                \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } steps[] = {STEP(no_markers),     STEP(no_mprotect),  STEP(no_process_madvise),
                 STEP(no_mremap),      STEP(lock_all),     STEP(no_shared_memory),
                 STEP(allocate),       STEP(free_half),    STEP(locked_kib),
                 STEP(go_on_in_child), STEP(map_ahead),    STEP(count_own),
                 STEP(grow_one),       STEP(fill_past_own)};
    page = (size_t)getpagesize();
    if (pipe(scratch) != 0) {
        return 2;
    }
    for (int i = 1; i < count; i++) {
        size_t step = 0;
        while (step < COUNT(steps) && strcmp(arguments[i], steps[step].name) != 0) {
            step++;
        }
        if (step == COUNT(steps)) {
            return 2;
        }
        steps[step].run();
    }
    return 0;
}
