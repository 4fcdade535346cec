/* libc's own copy and fill, for a plugin that replaces memcpy and memset with copies.h. It must use
 * these wherever it writes outside a live block. */
#ifndef AB_TOOLKIT_UNCHECKED_H
#define AB_TOOLKIT_UNCHECKED_H

#include "allocbench.h"

#include <stdarg.h>

#pragma GCC visibility push(hidden)

/* `move` and `fill` work from the first instruction of the process, though slowly until
 * ab_unchecked_init. `format` is __vsnprintf_chk, and is NULL until then. */
extern struct AB_OWN_PAGES ab_unchecked {
    void *(*move)(void *to, const void *from, size_t size);
    void *(*fill)(void *to, int byte, size_t size);
    int (*format)(char *to, size_t size, int flag, size_t limit, const char *format, va_list list);
} ab_unchecked;

void ab_unchecked_init(void);
/* Returns the function that the program would call if this library did not replace it. */
void *ab_unchecked_function(const char *name);

/* Call from ab_plugin_init. copies.h defines it. Unless `checked` is true, the functions that it
 * replaces go straight on to libc's. */
void ab_copies_init(bool checked);

#pragma GCC visibility pop

#endif
