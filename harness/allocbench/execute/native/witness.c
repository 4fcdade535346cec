/* Preloaded ahead of the allocator, to record which objects serve malloc, free and operator new.
 * It defines none of them and does nothing after start-up, so it is never on the timed path.
 *
 * Each program appends one record to the file named by ALLOCBENCH_WITNESS: six NUL-terminated
 * fields (pid, program, malloc, free, operator new, "rival" or ""). */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static char program[PATH_MAX];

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

__attribute__((constructor)) static void testify(void) {
    const char *path = getenv("ALLOCBENCH_WITNESS");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        strcpy(program, "?");
    struct link_map *malloc_from = provider(RTLD_DEFAULT, "malloc");
    struct link_map *new_from = provider(RTLD_DEFAULT, "_Znwm");
    const char *fields[] = {
        pid,
        program,
        path_of(malloc_from),
        path_of(provider(RTLD_DEFAULT, "free")),
        path_of(new_from),
        is_rival(new_from, malloc_from) ? "rival" : "",
    };
    enum { FIELDS = sizeof fields / sizeof *fields };
    struct iovec parts[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        parts[i] = (struct iovec){(void *)fields[i], strlen(fields[i]) + 1};
    /* One write, so records never interleave. A lost record fails the sample as unproven. */
    ssize_t written = writev(fd, parts, FIELDS);
    (void)written;
    close(fd);
}
