/* Reads <ALLOCATOR>_<OPTION> variables into ab_options. */
#include "core.h"

#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PREFIX AB_UPPER_NAME "_"
#define EXIT_BAD_OPTION 2

typedef struct {
    const char *name;
    uint64_t *value;
    uint64_t minimum, maximum;
    const char *choices, *initial_choice; /* NULL for a number */
} declaration;

struct ab_options ab_options = {
#define AB_OPTION(name, initial, minimum, maximum, meaning) .name = (initial),
#define AB_CHOICE(name, initial, choices, meaning)
#include AB_OPTIONS_FILE
#undef AB_OPTION
#undef AB_CHOICE
};

static const declaration declarations[] = {
#define AB_OPTION(name, initial, minimum, maximum, meaning)                                        \
    {#name, &ab_options.name, minimum, maximum, NULL, NULL},
#define AB_CHOICE(name, initial, choices, meaning)                                                 \
    {#name, &ab_options.name, 0, 0, choices, initial},
#include AB_OPTIONS_FILE
};
static const declaration *const declarations_end =
    declarations + sizeof declarations / sizeof *declarations;

extern void *__libc_stack_end __attribute__((weak));

static char **variables(void) {
    static char *none[] = {NULL};
    if (getauxval(AT_SECURE)) {
        return none;
    }
    if (environ != NULL) {
        return environ;
    }
    if (&__libc_stack_end == NULL) {
        return none;
    }
    /* A preinit function can allocate before libc sets environ. The kernel's stack starts with
     * argc, the arguments, a null pointer and then the environment. */
    uintptr_t *stack = __libc_stack_end;
    return (char **)(stack + stack[0] + 2);
}

const char *ab_environment(const char *name) {
    size_t length = strlen(name);
    for (char **entry = variables(); *entry != NULL; entry++) {
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') {
            return *entry + length + 1;
        }
    }
    return NULL;
}

static bool parse_choice(const char *choices, const char *text, uint64_t *position) {
    for (*position = 0;; ++*position) {
        size_t length = strcspn(choices, "|");
        if (strncmp(choices, text, length) == 0 && text[length] == '\0') {
            return true;
        }
        if (choices[length] == '\0') {
            return false;
        }
        choices += length + 1;
    }
}

static bool parse_number(const char *text, uint64_t *number) {
    *number = 0;
    do {
        if (*text < '0' || *text > '9' || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *text - '0', number)) {
            return false;
        }
    } while (*++text != '\0');
    return true;
}

static bool assign(const declaration *option, const char *text) {
    if (option->choices != NULL) {
        return parse_choice(option->choices, text, option->value);
    }
    return parse_number(text, option->value) && *option->value >= option->minimum &&
           *option->value <= option->maximum;
}

/* If `entry` is the option's name in capitals and then '=', returns what follows. */
static const char *value_for(const declaration *option, const char *entry) {
    for (const char *letter = option->name; *letter != '\0'; letter++, entry++) {
        if (*entry != (*letter >= 'a' && *letter <= 'z' ? *letter - 'a' + 'A' : *letter)) {
            return NULL;
        }
    }
    return *entry == '=' ? entry + 1 : NULL;
}

static _Noreturn void refuse(const char *entry, const declaration *option) {
    ab_line line;
    ab_line_start(&line);
    ab_line_add_bytes(&line, entry, strnlen(entry, 200));
    if (option == NULL) {
        ab_line_add(&line, ": no such option; the options are");
        for (option = declarations; option < declarations_end; option++) {
            ab_line_add(&line, " ");
            ab_line_add(&line, option->name);
        }
    } else if (option->choices != NULL) {
        ab_line_add(&line, ": expected one of ");
        ab_line_add(&line, option->choices);
    } else {
        ab_line_add(&line, ": expected a whole number from ");
        ab_line_add_number(&line, option->minimum, 10);
        ab_line_add(&line, " to ");
        ab_line_add_number(&line, option->maximum, 10);
    }
    ab_line_write(&line, STDERR_FILENO);
    _exit(EXIT_BAD_OPTION);
}

static void apply(const char *entry) {
    for (const declaration *option = declarations; option < declarations_end; option++) {
        const char *text = value_for(option, entry + strlen(PREFIX));
        if (text == NULL) {
            continue;
        }
        if (!assign(option, text)) {
            refuse(entry, option);
        }
        return;
    }
    /* A misspelt option would otherwise measure the default under another name. */
    refuse(entry, NULL);
}

void ab_options_init(void) {
    for (const declaration *option = declarations; option < declarations_end; option++) {
        if (option->choices != NULL && !assign(option, option->initial_choice)) {
            refuse(option->name, option);
        }
    }
    for (char **entry = variables(); *entry != NULL; entry++) {
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0) {
            apply(*entry);
        }
    }
}

bool ab_option_is(const uint64_t *value, const char *text) {
    for (const declaration *option = declarations; option < declarations_end; option++) {
        uint64_t position;
        if (option->value == value && option->choices != NULL &&
            parse_choice(option->choices, text, &position)) {
            return position == *value;
        }
    }
    ab_fail("AB_CHOSEN names a value that its option does not have");
}
