/* Formatting without stdio, which may allocate or hold a lock. */
#include "core.h"

#include <string.h>
#include <unistd.h>

void ab_line_start(ab_line *line) {
    line->length = 0;
    ab_line_add(line, "allocbench: " AB_NAME ": ");
}

void ab_line_add_bytes(ab_line *line, const char *text, size_t length) {
    size_t room = sizeof line->text - 1 - line->length; /* one byte is kept for the newline */
    for (size_t i = 0; i < length && i < room; i++) {
        /* A value from the environment must not be able to start a line of its own. */
        line->text[line->length++] = (char)((unsigned char)text[i] < ' ' ? '?' : text[i]);
    }
}

void ab_line_add(ab_line *line, const char *text) {
    ab_line_add_bytes(line, text, strlen(text));
}

void ab_line_add_number(ab_line *line, uint64_t number, unsigned base) {
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = "0123456789abcdef"[number % base];
        number /= base;
    } while (number != 0);
    ab_line_add_bytes(line, digits + first, sizeof digits - first);
}

void ab_line_write(ab_line *line, int descriptor) {
    AB_KEEP_ERRNO;
    line->text[line->length++] = '\n';
    while (write(descriptor, line->text, line->length) < 0 && errno == EINTR) {
    }
}
