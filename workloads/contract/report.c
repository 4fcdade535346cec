/* The lines of contract.h's protocol. Each is one write, from the stack. */
#include "contract.h"

#include <stdarg.h>

static void write_line(const char *kind, const char *format, va_list values) {
    int saved = errno;
    char line[1024];
    size_t length = (size_t)snprintf(line, sizeof line, "%s: ", kind);
    vsnprintf(line + length, sizeof line - length, format, values);
    length = strlen(line);
    line[length++] = '\n';
    if (write(STDOUT_FILENO, line, length) < 0)
        _exit(2);
    errno = saved;
}

#define WRITE_LINE(kind, format)                                                                   \
    do {                                                                                           \
        va_list values;                                                                            \
        va_start(values, format);                                                                  \
        write_line(kind, format, values);                                                          \
        va_end(values);                                                                            \
    } while (0)

void step(const char *format, ...) {
    WRITE_LINE("step", format);
}

PRINTF static void write_value(const char *format, ...) {
    WRITE_LINE("value", format);
}

void measured(double value) {
    write_value("%.16g", value);
}

/* Leaves through exit, because the allocator's own exit code is under test too. */
void ok(const char *format, ...) {
    WRITE_LINE("ok", format);
    step("exiting");
    exit(0);
}

void fail(const char *format, ...) {
    WRITE_LINE("fail", format);
    _exit(1);
}

void too_costly(const char *format, ...) {
    WRITE_LINE("cost", format);
    WRITE_LINE("fail", format);
    _exit(1);
}

void skip(const char *format, ...) {
    WRITE_LINE("skip", format);
    _exit(EXIT_SKIPPED);
}

void list_add(List *list, const char *item) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "", item);
}
