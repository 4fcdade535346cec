/* Replaces memcpy, memset, the string functions that write, and their fortified forms, with
 * versions that stop a call before it touches a byte outside the object that its pointer is in.
 *
 * This header defines and exports them, so only one file of a plugin includes it, before any other
 * header. That file also defines the two functions below. */
#ifndef AB_TOOLKIT_COPIES_H
#define AB_TOOLKIT_COPIES_H

#undef _FORTIFY_SOURCE
#include "unchecked.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#define UNLIMITED SIZE_MAX

typedef enum { WRITING, READING } direction;

/* Returns the number of bytes from `pointer` to the end of its object, or UNLIMITED. */
static inline size_t room_at(const void *pointer);
/* Reports an access that did not fit. If it returns, the call goes ahead. */
static void refuse(const void *pointer, size_t size, direction how);

_Noreturn void __chk_fail(void);

/* ---- The checks ----
 * `limit` is the size of the destination as a fortified caller knew it, or UNLIMITED. */

static bool checking; /* false until the plugin has started */

static inline size_t known_room(const void *pointer) {
    return AB_LIKELY(checking) ? room_at(pointer) : UNLIMITED;
}

static inline void check(const void *pointer, size_t size, direction how, size_t limit) {
    if (AB_UNLIKELY(size > known_room(pointer))) {
        refuse(pointer, size, how);
    }
    if (AB_UNLIKELY(size > limit)) {
        __chk_fail();
    }
}

AB_SLOW static void *refuse_move(void *to, const void *from, size_t size, size_t limit) {
    check(to, size, WRITING, limit);
    check(from, size, READING, UNLIMITED);
    return ab_unchecked.move(to, from, size);
}

/* Both ways out are tail calls, so the common case needs to save no registers. */
static inline void *move(void *to, const void *from, size_t size, size_t limit) {
    if (AB_UNLIKELY(size > known_room(to) || size > known_room(from) || size > limit)) {
        return refuse_move(to, from, size, limit);
    }
    return ab_unchecked.move(to, from, size);
}

static inline void *fill(void *to, int byte, size_t size, size_t limit) {
    check(to, size, WRITING, limit);
    return ab_unchecked.fill(to, byte, size);
}

/* The strings below have characters of `width` bytes, and their counts are in characters. */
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
    size_t room = known_room(text);
    if (room != UNLIMITED && room / width < most) {
        size_t length = scan(text, room / width, width);
        if (AB_LIKELY(length < room / width)) {
            return length * width;
        }
        refuse(text, room + 1, READING);
    }
    return scan(text, most, width) * width;
}

/* Copies at most `most` characters to `offset` bytes past `to`, terminates them, and returns their
 * end. */
static inline void *put(void *to, size_t offset, const void *from, size_t most, size_t width,
                        size_t limit) {
    size_t length = measure(from, most, width);
    check(to, offset + length + width, WRITING, bytes_in(limit, width));
    char *end = (char *)ab_unchecked.move((char *)to + offset, from, length) + length;
    for (size_t byte = 0; byte < width; byte++) {
        end[byte] = 0;
    }
    return end;
}

static inline void *append(void *to, const void *from, size_t most, size_t width, size_t limit) {
    put(to, measure(to, UNLIMITED, width), from, most, width, limit);
    return to;
}

/* Writes exactly `count` characters, and returns where the padding starts. */
static inline void *put_padded(void *to, const void *from, size_t count, size_t width,
                               size_t limit) {
    check(to, bytes_in(count, width), WRITING, bytes_in(limit, width));
    size_t length = measure(from, count, width);
    ab_unchecked.move(to, from, length);
    return ab_unchecked.fill((char *)to + length, 0, bytes_in(count, width) - length);
}

static inline void *move_wide(void *to, const void *from, size_t count, size_t limit) {
    return move(to, from, bytes_in(count, sizeof(wchar_t)), bytes_in(limit, sizeof(wchar_t)));
}

/* A size that is too large does no harm while the text fits, so the text is cut short at the end of
 * the object, and refused only if that has lost some of it. */
static inline int print(char *to, size_t size, int flag, size_t limit, const char *format,
                        va_list list) {
    if (AB_UNLIKELY(ab_unchecked.format == NULL)) {
        ab_ensure_started();
    }
    size_t room = known_room(to);
    if (AB_UNLIKELY(size > room && size <= limit)) {
        va_list trial;
        va_copy(trial, list);
        int length = ab_unchecked.format(to, room, flag, limit, format, trial);
        va_end(trial);
        if (length < 0 || (size_t)length < room) {
            return length;
        }
        refuse(to, (size_t)length + 1, WRITING);
    }
    return ab_unchecked.format(to, size, flag, limit, format, list);
}

/* ---- The functions that are replaced ----
 * A row gives a function's result, its name, its parameters, and what it does. The fortified form
 * takes `limit` as one more parameter. */

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists of parameters
#define WIDE sizeof(wchar_t)
#define MEMORY (void *to, const void *from, size_t size), (to, from, size)
#define TEXT(type) (type * to, const type *from), (to, from)
#define COUNTED(type) (type * to, const type *from, size_t count), (to, from, count)
#define FUNCTIONS(ROW)                                                                             \
    ROW(void *, memcpy, MEMORY, move(to, from, size, limit))                                       \
    ROW(void *, memmove, MEMORY, move(to, from, size, limit))                                      \
    ROW(void *, mempcpy, MEMORY, (char *)move(to, from, size, limit) + size)                       \
    ROW(void *, memset, (void *to, int byte, size_t size), (to, byte, size),                       \
        fill(to, byte, size, limit))                                                               \
    ROW(char *, strcpy, TEXT(char), (put(to, 0, from, UNLIMITED, 1, limit), to))                   \
    ROW(char *, stpcpy, TEXT(char), put(to, 0, from, UNLIMITED, 1, limit))                         \
    ROW(char *, strncpy, COUNTED(char), (put_padded(to, from, count, 1, limit), to))               \
    ROW(char *, stpncpy, COUNTED(char), put_padded(to, from, count, 1, limit))                     \
    ROW(char *, strcat, TEXT(char), append(to, from, UNLIMITED, 1, limit))                         \
    ROW(char *, strncat, COUNTED(char), append(to, from, count, 1, limit))                         \
    ROW(wchar_t *, wmemcpy, COUNTED(wchar_t), move_wide(to, from, count, limit))                   \
    ROW(wchar_t *, wmemmove, COUNTED(wchar_t), move_wide(to, from, count, limit))                  \
    ROW(wchar_t *, wcscpy, TEXT(wchar_t), (put(to, 0, from, UNLIMITED, WIDE, limit), to))          \
    ROW(wchar_t *, wcsncpy, COUNTED(wchar_t), (put_padded(to, from, count, WIDE, limit), to))      \
    ROW(wchar_t *, wcscat, TEXT(wchar_t), append(to, from, UNLIMITED, WIDE, limit))                \
    ROW(wchar_t *, wcsncat, COUNTED(wchar_t), append(to, from, count, WIDE, limit))

/* A prefixed build leaves the program's functions alone. The others mark them `used`, because the
 * compiler adds calls to some of them after link-time optimisation. */
#ifdef AB_PREFIXED
#define REPLACED __attribute__((unused)) static
#define EXPORTED(name) unused_##name
#else
#define REPLACED AB_EXPORT __attribute__((used))
#define EXPORTED(name) name
#endif

#define LIST(...) __VA_ARGS__
#define DEFINE_CHECKED(...) CHECKED_PAIR(__VA_ARGS__)
#define CHECKED_PAIR(type, name, parameters, arguments, body)                                      \
    __attribute__((flatten)) static type fortified_##name(LIST parameters, size_t limit) {         \
        return body;                                                                               \
    }                                                                                              \
    __attribute__((flatten)) static type plain_##name parameters {                                 \
        return fortified_##name(LIST arguments, UNLIMITED);                                        \
    }
FUNCTIONS(DEFINE_CHECKED)

/* Each exported function is one jump through this table, to its checked version or to libc's. */
#define FIELDS(type, name, ...)                                                                    \
    __typeof__(plain_##name) *plain_##name;                                                        \
    __typeof__(fortified_##name) *fortified_##name;
#define CHECKED_VERSIONS(type, name, ...) plain_##name, fortified_##name,
static struct AB_OWN_PAGES {
    FUNCTIONS(FIELDS)
} targets = {FUNCTIONS(CHECKED_VERSIONS)};

#define DEFINE_EXPORTED(...) EXPORTED_PAIR(__VA_ARGS__)
#define EXPORTED_PAIR(type, name, parameters, arguments, body)                                     \
    REPLACED type EXPORTED(name) parameters {                                                      \
        return targets.plain_##name arguments;                                                     \
    }                                                                                              \
    REPLACED type EXPORTED(__##name##_chk)(LIST parameters, size_t limit) {                        \
        return targets.fortified_##name(LIST arguments, limit);                                    \
    }
FUNCTIONS(DEFINE_EXPORTED)

#define PASS_ON(type, name, ...)                                                                   \
    targets.plain_##name = ab_unchecked_function(#name);                                           \
    targets.fortified_##name = ab_unchecked_function("__" #name "_chk");
// NOLINTEND(bugprone-macro-parentheses)

void ab_copies_init(bool checked) {
    ab_unchecked_init();
    checking = checked;
    if (!checked) {
        FUNCTIONS(PASS_ON)
    }
    ab_make_read_only(&targets, sizeof targets);
}

REPLACED int EXPORTED(vsnprintf)(char *to, size_t size, const char *format, va_list list) {
    return print(to, size, 0, UNLIMITED, format, list);
}

REPLACED int EXPORTED(__vsnprintf_chk)(char *to, size_t size, int flag, size_t limit,
                                       const char *format, va_list list) {
    return print(to, size, flag, limit, format, list);
}

REPLACED int EXPORTED(snprintf)(char *to, size_t size, const char *format, ...) {
    va_list list;
    va_start(list, format);
    int length = print(to, size, 0, UNLIMITED, format, list);
    va_end(list);
    return length;
}

REPLACED int EXPORTED(__snprintf_chk)(char *to, size_t size, int flag, size_t limit,
                                      const char *format, ...) {
    va_list list;
    va_start(list, format);
    int length = print(to, size, flag, limit, format, list);
    va_end(list);
    return length;
}

#endif
