/* Preloaded ahead of the allocator, to record which objects serve malloc, free and operator new.
 * It defines none of them, so it is never on the path of an allocation.
 *
 * Records are appended to the file named by ALLOCBENCH_WITNESS, and execute/testimony.py reads
 * them. Each has nine NUL-terminated fields: its kind, the pid that wrote it, and these details.
 *
 *   started    parent, mark, program, malloc, free, operator new, "rival" or ""
 *   ended      child, wait status                (witness_children.c)
 *   signalled  target, signal
 *   deep       path or bare name                 (witness_libraries.c)
 *   library    path
 *
 * The mark is the address in AT_RANDOM, which differs for each exec and is inherited by a fork. */
#include "witness.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static char program[PATH_MAX];

/* It is copied at the first record, because a program may later clear its environment. */
static const char *record_path(void) {
    static char kept[PATH_MAX];
    const char *path = kept[0] ? NULL : getenv("ALLOCBENCH_WITNESS");
    if (path)
        strncpy(kept, path, sizeof kept - 1);
    return kept;
}

const char *decimal(long number, char buffer[DECIMAL_BYTES]) {
    char *first = buffer + DECIMAL_BYTES - 1;
    for (long rest = labs(number); rest || !*first; rest /= 10)
        *--first = (char)('0' + rest % 10);
    if (number < 0)
        *--first = '-';
    return first;
}

/* The system calls are made directly, so that a thread cannot be cancelled in here. */
void record(const char *kind, const char *const details[DETAILS]) {
    int saved = errno;
    const char *fields[2 + DETAILS] = {kind, DECIMAL(getpid())};
    struct iovec parts[2 + DETAILS];
    for (size_t i = 0; i < DETAILS; i++)
        fields[2 + i] = details[i] ? details[i] : "";
    for (size_t i = 0; i < 2 + DETAILS; i++)
        parts[i] = (struct iovec){(void *)fields[i], strlen(fields[i]) + 1};
    long fd = syscall(SYS_openat, AT_FDCWD, record_path(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd >= 0) {
        /* There is one write, so records never interleave. */
        syscall(SYS_writev, fd, parts, 2 + DETAILS);
        syscall(SYS_close, fd);
    }
    errno = saved;
}

/* The object whose code runs when `name` is called, or NULL. */
static struct link_map *provider(void *scope, const char *name) {
    void *address = dlsym(scope, name);
    Dl_info info;
    ElfW(Sym) *symbol = NULL;
    struct link_map *object = NULL;
    if (!address || !dladdr1(address, &info, (void **)&symbol, RTLD_DL_SYMENT)) {
        dlerror(); /* the program must not find our failed look-up */
        return NULL;
    }
    /* A non-PIE program that takes a function's address exports its own PLT stub under that name.
     * Only the program precedes this library, so the next definition is the real one. */
    if (symbol && symbol->st_shndx == SHN_UNDEF && !(address = dlsym(RTLD_NEXT, name)))
        return NULL;
    dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP);
    /* The harness's own shim, which precedes this library, passes every call on. */
    const char *shim = getenv("ALLOCBENCH_SHIM");
    if (scope == RTLD_DEFAULT && shim && object && strcmp(object->l_name, shim) == 0)
        return provider(RTLD_NEXT, name);
    return object;
}

static const char *path_of(const struct link_map *object) {
    if (!object)
        return "";
    return object->l_name[0] ? object->l_name : program;
}

static bool mentions_operator_new(const struct link_map *object) {
    ElfW(Addr) strings = 0;
    size_t size = 0;
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            strings = entry->d_un.d_ptr;
        else if (entry->d_tag == DT_STRSZ)
            size = entry->d_un.d_val;
    }
    if (!strings || strings < object->l_addr) /* the vDSO's addresses are left unrelocated */
        return false;
    return memmem((void *)strings, size, "_Znwm", 5) || memmem((void *)strings, size, "_Znam", 5);
}

/* Whether operator new comes from a second allocator and something calls it. The C++ runtime's
 * operator new calls malloc; that of jemalloc, say, goes straight to its own heap. */
static bool is_rival(struct link_map *new_from, const struct link_map *malloc_from) {
    if (!new_from || new_from == malloc_from || !new_from->l_name[0])
        return false;
    void *handle = dlopen(new_from->l_name, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle || provider(handle, "malloc") != new_from)
        return false;
    const struct link_map *object = new_from;
    while (object->l_prev)
        object = object->l_prev;
    for (; object; object = object->l_next) {
        bool runtime = strstr(object->l_name, "libstdc++") || strstr(object->l_name, "libc++");
        bool ours = strstr(object->l_name, "libwitness.so") != NULL;
        if (object != new_from && !runtime && !ours && mentions_operator_new(object))
            return true;
    }
    return false;
}

/* If this record is lost, the sample fails as unproven. */
__attribute__((constructor)) static void testify(void) {
    if (!record_path()[0])
        return;
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        strcpy(program, "?");
    struct link_map *malloc_from = provider(RTLD_DEFAULT, "malloc");
    struct link_map *new_from = provider(RTLD_DEFAULT, "_Znwm");
    RECORD("started", DECIMAL(getppid()), DECIMAL((long)getauxval(AT_RANDOM)), program,
           path_of(malloc_from), path_of(provider(RTLD_DEFAULT, "free")), path_of(new_from),
           is_rival(new_from, malloc_from) ? "rival" : "");
}
