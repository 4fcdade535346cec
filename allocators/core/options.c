/* Reads <ALLOCATOR>_<OPTION> variables into ab_options. */
#include "core.h"

#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PREFIX AB_UPPER_NAME "_"
#define PRESET_VARIABLE PREFIX "PRESET"
#define EXIT_BAD_OPTION 2

typedef struct {
    const char *name;
    uint64_t *value;
    uint64_t minimum, maximum;
    const char *choices, *initial_choice; /* NULL for a number */
} declaration;

typedef struct {
    const char *name, *settings;
} preset;

#define AB_PRESET(name, settings, meaning)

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
#undef AB_OPTION
#undef AB_CHOICE
#undef AB_PRESET
};
static const declaration *const declarations_end =
    declarations + sizeof declarations / sizeof *declarations;

static const preset presets[] = {
    {"default", ""},
#define AB_OPTION(name, initial, minimum, maximum, meaning)
#define AB_CHOICE(name, initial, choices, meaning)
#define AB_PRESET(name, settings, meaning) {#name, settings},
#include AB_OPTIONS_FILE
};
#define PRESET_COUNT (sizeof presets / sizeof *presets)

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

static char capital(char letter) {
    return (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
}

/* Returns the option that a setting such as NEARBY=4 names, or NULL. Variables spell it in
 * capitals, and presets as it is declared. */
static const declaration *option_in(const char *setting, bool capitals) {
    for (const declaration *option = declarations; option < declarations_end; option++) {
        const char *letter = option->name, *next = setting;
        while (*letter != '\0' && *next == (capitals ? capital(*letter) : *letter)) {
            letter++;
            next++;
        }
        if (*letter == '\0' && *next == '=') {
            return option;
        }
    }
    return NULL;
}

static void add_option_names(ab_line *line) {
    ab_line_add(line, "; the options are");
    for (const declaration *option = declarations; option < declarations_end; option++) {
        ab_line_add(line, " ");
        ab_line_add(line, option->name);
    }
}

static _Noreturn void refuse(const char *entry, const declaration *option) {
    ab_line line;
    ab_line_start(&line);
    ab_line_add_bytes(&line, entry, strnlen(entry, 200));
    if (option == NULL) {
        ab_line_add(&line, ": no such option");
        add_option_names(&line);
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

static void apply(const char *entry, const declaration *option) {
    if (option == NULL || !assign(option, strchr(entry, '=') + 1)) {
        refuse(entry, option);
    }
}

static _Noreturn void refuse_preset(const char *name) {
    ab_line line;
    ab_line_start(&line);
    ab_line_add(&line, PRESET_VARIABLE "=");
    ab_line_add_bytes(&line, name, strnlen(name, 200));
    ab_line_add(&line, ": expected one of ");
    for (size_t i = 0; i < PRESET_COUNT; i++) {
        ab_line_add(&line, i == 0 ? "" : "|");
        ab_line_add(&line, presets[i].name);
    }
    ab_line_write(&line, STDERR_FILENO);
    _exit(EXIT_BAD_OPTION);
}

static const char *settings_of(const char *name) {
    for (size_t i = 0; i < PRESET_COUNT; i++) {
        if (strcmp(presets[i].name, name) == 0) {
            return presets[i].settings;
        }
    }
    refuse_preset(name);
}

/* Commas and spaces separate a preset's settings. */
static void apply_preset(const char *name) {
    const char *settings = settings_of(name);
    for (size_t at = 0, end = strlen(settings); at < end; at++) {
        char setting[200] = {0};
        size_t length = strcspn(settings + at, ", ");
        if (length != 0) {
            memcpy(setting, settings + at, length < sizeof setting ? length : sizeof setting - 1);
            apply(setting, option_in(setting, false));
        }
        at += length;
    }
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* A variable that names no option may be meant for another version, or for something else, so it
 * must not end every process that inherits it. Its value may be a secret, and is not shown. */
static void apply_variables(bool has_preset) {
    ab_line unknown;
    bool any_unknown = false;
    for (char **entry = variables(); *entry != NULL; entry++) {
        if (!starts_with(*entry, PREFIX) ||
            (has_preset && starts_with(*entry, PRESET_VARIABLE "="))) {
            continue;
        }
        const declaration *option = option_in(*entry + strlen(PREFIX), true);
        if (option != NULL) {
            apply(*entry, option);
            continue;
        }
        if (!any_unknown) {
            ab_line_start(&unknown);
            ab_line_add(&unknown, "note: no such option, so ignoring");
        }
        any_unknown = true;
        ab_line_add(&unknown, " ");
        ab_line_add_bytes(&unknown, *entry, strcspn(*entry, "="));
    }
    if (any_unknown) {
        add_option_names(&unknown);
        ab_line_write(&unknown, STDERR_FILENO);
    }
}

void ab_options_init(void) {
    for (const declaration *option = declarations; option < declarations_end; option++) {
        if (option->choices != NULL && !assign(option, option->initial_choice)) {
            refuse(option->name, option);
        }
    }
    /* A plugin without presets may have an ordinary option that is called preset. */
    const char *chosen = PRESET_COUNT > 1 ? ab_environment(PRESET_VARIABLE) : NULL;
    if (chosen != NULL) {
        apply_preset(chosen);
    }
    apply_variables(chosen != NULL);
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
