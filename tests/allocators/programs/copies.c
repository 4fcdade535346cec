/* An unmodified program: copies FUNCTION TO FROM LENGTH [LIMIT].
 *
 * It has the function write LENGTH characters, terminator included, at offset 3 of a block that has
 * room for TO of them there, from one with room for FROM. It prints the blocks' ends, and then a
 * hash of the result. The cat functions find one character already in place. With LIMIT, it calls
 * the fortified form, and gives that as the size of the destination. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { OFFSET = 3 };

static char *characters(size_t count, size_t width, char letter) {
    char *block = calloc(OFFSET + count, width);
    for (size_t i = 0; i < OFFSET + count; i++) {
        block[i * width] = letter;
    }
    return block + OFFSET * width;
}

static const char *limit;

static void *fortified(const char *name) {
    char symbol[32];
    sprintf(symbol, "__%s_chk", name);
    return dlsym(RTLD_DEFAULT, symbol);
}

/* Every parameter is one word, and a function with three ignores the fourth. */
static void *call_fortified(const char *name, void *to, size_t second, size_t third, size_t fourth,
                            ...) {
    void *(*function)(void *, size_t, size_t, size_t) = fortified(name);
    return function(to, second, third, fourth);
}

static void *print(char *to, size_t size, const char *from) {
    int (*checked)(char *, size_t, int, size_t, const char *, ...) = fortified("snprintf");
    return to + (limit != NULL ? checked(to, size, 1, strtoul(limit, NULL, 10), "%s", from)
                               : snprintf(to, size, "%s", from));
}

static void *call(const char *name, void *to, const void *from, size_t length) {
#define TRY(function, second, ...)                                                                 \
    if (strcmp(name, #function) == 0)                                                              \
    return limit != NULL ? call_fortified(name, to, (size_t)(second), ##__VA_ARGS__, bound, bound) \
                         : function(to, second, ##__VA_ARGS__)
    size_t bound = limit != NULL ? strtoul(limit, NULL, 10) : 0;
    TRY(memcpy, from, length);
    TRY(memmove, from, length);
    TRY(mempcpy, from, length);
    TRY(memset, 'z', length);
    TRY(strcpy, from);
    TRY(stpcpy, from);
    TRY(strncpy, from, length);
    TRY(stpncpy, from, length);
    TRY(strcat, from);
    TRY(strncat, from, length - 2);
    TRY(wmemcpy, from, length);
    TRY(wmemmove, from, length);
    TRY(wcscpy, from);
    TRY(wcsncpy, from, length);
    TRY(wcscat, from);
    TRY(wcsncat, from, length - 2);
    return print(to, strcmp(name, "generous_snprintf") == 0 ? 2 * length : length, from);
}

int main(int argc, char **argv) {
    if (argc < 5) {
        return 2;
    }
    limit = argv[5];
    size_t width = argv[1][0] == 'w' ? sizeof(wchar_t) : 1, length = strtoul(argv[4], NULL, 10);
    size_t to_room = strtoul(argv[2], NULL, 10), from_room = strtoul(argv[3], NULL, 10);
    char *to = characters(to_room, width, 'a'), *from = characters(from_room, width, 'b');
    size_t in_place = strstr(argv[1], "cat") != NULL;
    memset(to + in_place * width, 0, width);
    if (length - in_place <= from_room) {
        from[(length - in_place - 1) * width] = '\0';
    }
    printf("%p %p\n", (void *)(to + to_room * width), (void *)(from + from_room * width));
    fflush(stdout);
    size_t hash = (size_t)((char *)call(argv[1], to, from, length) - to);
    for (size_t i = 0; i < to_room * width; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it loses track of the product */
        hash = hash * 31 + (unsigned char)to[i];
    }
    printf("%zx\n", hash);
    free(to - OFFSET * width);
    free(from - OFFSET * width);
    return 0;
}
