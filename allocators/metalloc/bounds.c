/* Checks the bounds of an unmodified program's libc calls, as outlined in the paper's section 3.2.
 *
 * A call is stopped before it touches a byte beyond the object that its pointer is in. Memory that
 * is not tracked is not checked. */
#undef _FORTIFY_SOURCE
#include "globals.h"
#include "slabs.h"
#include "unchecked.h"

#include <string.h>
#include <wchar.h>

/* A prefixed build leaves the program's functions alone. */
#ifndef AB_PREFIXED

/* These are marked `used` because the compiler adds calls to some of them after link-time
 * optimisation. */
#define CHECKED AB_EXPORT __attribute__((used, flatten))
#define UNLIMITED SIZE_MAX

typedef enum { WRITE, READ } access;

/* Returns the number of bytes from `pointer` to the end of its object. */
static inline size_t room_at(const void *pointer) {
    uintptr_t address = (uintptr_t)pointer;
    uint64_t page = page_at(address);
    if (page == 0) {
        return UNLIMITED;
    }
    unsigned char *entry = metalloc_entry_in(page, address);
    if (AB_LIKELY(!is_wide(page))) {
        short_end end;
        __builtin_memcpy(&end, entry + stride_of(page) - sizeof end, sizeof end);
        int16_t room = (int16_t)(end - address);
        return room > 0 ? (size_t)room : 0;
    }
    extent bounds = load_extent(entry);
    size_t offset = address - bounds.start, size = bounds.size;
    if (bounds.home == METALLOC_UNTRACKED) {
        return UNLIMITED;
    }
    /* A global may be followed by data that has no symbol. Other objects are followed by padding.
     */
    return offset < size ? size - offset : bounds.home == METALLOC_GLOBAL ? UNLIMITED : 0;
}

static const char *kind_of(const void *pointer, access how) {
    static const char *const kinds[][2] = {
        [METALLOC_HEAP] = {AB_HEAP_OVERFLOW, "heap overread"},
        [METALLOC_STACK] = {"stack buffer overflow", "stack buffer overread"},
        [METALLOC_GLOBAL] = {"global buffer overflow", "global buffer overread"},
    };
    uint64_t page = page_at((uintptr_t)pointer);
    if (is_wide(page)) {
        return kinds[load_extent(metalloc_entry_in(page, (uintptr_t)pointer)).home][how];
    }
    slot found;
    bool freed = slot_at(span_at(pointer), pointer, &found) && state_of(found) >= SLOT_FREED;
    return freed ? AB_USE_AFTER_FREE : kinds[METALLOC_HEAP][how];
}

/* Reports the first byte that is out of bounds. */
AB_SLOW static void refuse(const void *pointer, size_t size, access how) {
    /* The bounds may be those of a library that libc has unloaded without calling dlclose. */
    globals_forget_unloaded();
    size_t room = room_at(pointer);
    if (size > room) {
        ab_report_call(kind_of(pointer, how), (const char *)pointer + room);
    }
}

static inline void check(const void *pointer, size_t size, access how) {
    if (ab_options.bounds && AB_UNLIKELY(size > room_at(pointer))) {
        refuse(pointer, size, how);
    }
}

AB_SLOW static void *refuse_move(void *to, const void *from, size_t size) {
    check(to, size, WRITE);
    check(from, size, READ);
    return unchecked_move(to, from, size);
}

/* Both ways out are tail calls, so the common case needs to save no registers. */
static inline void *move(void *to, const void *from, size_t size) {
    if (ab_options.bounds && AB_UNLIKELY(size > room_at(to) || size > room_at(from))) {
        return refuse_move(to, from, size);
    }
    return unchecked_move(to, from, size);
}

static inline void *fill(void *to, int byte, size_t size) {
    check(to, size, WRITE);
    return unchecked_fill(to, byte, size);
}

/* ---- Strings, of characters that are `width` bytes each ---- */

static inline size_t bytes_in(size_t count, size_t width) {
    return count <= SIZE_MAX / width ? count * width : SIZE_MAX;
}

static inline size_t scan(const void *text, size_t most, size_t width) {
    if (most == UNLIMITED) {
        return width == 1 ? strlen(text) : wcslen(text);
    }
    return width == 1 ? strnlen(text, most) : wcsnlen(text, most);
}

/* Returns the number of bytes before the terminator, looking at no more than `most` characters. */
static inline size_t measure(const void *text, size_t most, size_t width) {
    size_t room = ab_options.bounds ? room_at(text) : UNLIMITED;
    if (room != UNLIMITED && room / width < most) {
        size_t length = scan(text, room / width, width);
        if (AB_LIKELY(length < room / width)) {
            return length * width;
        }
        refuse(text, room + 1, READ);
    }
    return scan(text, most, width) * width;
}

/* Copies at most `most` characters to `to + offset`, terminates them, and returns their end. */
static inline void *put(void *to, size_t offset, const void *from, size_t most, size_t width) {
    size_t length = measure(from, most, width);
    check(to, offset + length + width, WRITE);
    char *end = (char *)unchecked_move((char *)to + offset, from, length) + length;
    __builtin_memset(end, 0, width);
    return end;
}

static inline void *append(void *to, const void *from, size_t most, size_t width) {
    put(to, measure(to, UNLIMITED, width), from, most, width);
    return to;
}

/* Writes exactly `count` characters, and returns where the padding starts. */
static inline void *put_padded(void *to, const void *from, size_t count, size_t width) {
    check(to, bytes_in(count, width), WRITE);
    size_t length = measure(from, count, width);
    unchecked_move(to, from, length);
    return unchecked_fill((char *)to + length, 0, bytes_in(count, width) - length);
}

/* ---- The functions that are replaced ---- */

CHECKED void *memcpy(void *to, const void *from, size_t size) {
    return move(to, from, size);
}

CHECKED void *memmove(void *to, const void *from, size_t size) {
    return move(to, from, size);
}

CHECKED void *mempcpy(void *to, const void *from, size_t size) {
    return (char *)move(to, from, size) + size;
}

CHECKED void *memset(void *to, int byte, size_t size) {
    return fill(to, byte, size);
}

CHECKED char *strcpy(char *to, const char *from) {
    put(to, 0, from, UNLIMITED, 1);
    return to;
}

CHECKED char *stpcpy(char *to, const char *from) {
    return put(to, 0, from, UNLIMITED, 1);
}

CHECKED char *strncpy(char *to, const char *from, size_t count) {
    put_padded(to, from, count, 1);
    return to;
}

CHECKED char *stpncpy(char *to, const char *from, size_t count) {
    return put_padded(to, from, count, 1);
}

CHECKED char *strcat(char *to, const char *from) {
    return append(to, from, UNLIMITED, 1);
}

CHECKED char *strncat(char *to, const char *from, size_t most) {
    return append(to, from, most, 1);
}

CHECKED wchar_t *wmemcpy(wchar_t *to, const wchar_t *from, size_t count) {
    return move(to, from, bytes_in(count, sizeof *to));
}

CHECKED wchar_t *wmemmove(wchar_t *to, const wchar_t *from, size_t count) {
    return move(to, from, bytes_in(count, sizeof *to));
}

CHECKED wchar_t *wcscpy(wchar_t *to, const wchar_t *from) {
    put(to, 0, from, UNLIMITED, sizeof *to);
    return to;
}

CHECKED wchar_t *wcsncpy(wchar_t *to, const wchar_t *from, size_t count) {
    put_padded(to, from, count, sizeof *to);
    return to;
}

CHECKED wchar_t *wcscat(wchar_t *to, const wchar_t *from) {
    return append(to, from, UNLIMITED, sizeof *to);
}

CHECKED wchar_t *wcsncat(wchar_t *to, const wchar_t *from, size_t most) {
    return append(to, from, most, sizeof *to);
}

#endif
