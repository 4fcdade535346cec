/* Capturing and printing call stacks.
 *
 * The compiler's unwinder is linked into the library. Unlike libc's backtrace, it loads nothing and
 * allocates nothing, so it can run on a corrupt heap and under the allocator's locks. */
#include "core.h"

#include <elf.h>
#include <link.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

static bool enabled;
static char program[1024];

void ab_stacks_enable(void) {
    enabled = true;
}

bool ab_stacks_are_enabled(void) {
    return enabled;
}

/* The path is read now, because a sandbox may forbid it later. */
void ab_stacks_init(void) {
    enabled |= ab_options.backtrace;
    if (enabled) {
        (void)!readlink("/proc/self/exe", program, sizeof program - 1);
        ab_symbols_init();
    }
}

const char *ab_program(void) {
    return program[0] != '\0' ? program : program_invocation_name;
}

/* ---- Capturing ---- */

typedef struct {
    ab_stack *stack;
    bool in_handler; /* the frames so far are those of the allocator's own signal handler */
} walk;

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
    walk *state = argument;
    ab_stack *stack = state->stack;
    int interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
    if (interrupted && state->in_handler) {
        state->in_handler = false;
        stack->depth = 0;
    }
    if (address == 0 || stack->depth == sizeof stack->frames / sizeof *stack->frames) {
        return _URC_END_OF_STACK;
    }
    /* A return address may belong to the next line, so the frame points into the call itself. */
    stack->frames[stack->depth++] = (void *)(address - !interrupted);
    return _URC_NO_REASON;
}

static void capture(walk state) {
    static AB_THREAD_LOCAL volatile bool unwinding;
    AB_KEEP_ERRNO;
    state.stack->depth = 0;
    if (enabled && !unwinding) {
        unwinding = true;
        _Unwind_Backtrace(add_frame, &state);
        unwinding = false;
    }
}

AB_SLOW void ab_stack_capture(ab_stack *stack) {
    capture((walk){stack, false});
}

void ab_stack_capture_fault(ab_stack *stack) {
    capture((walk){stack, true});
}

static _Unwind_Reason_Code find_signal(struct _Unwind_Context *context, void *found) {
    return _Unwind_GetIPInfo(context, found) == 0 || *(int *)found ? _URC_END_OF_STACK
                                                                   : _URC_NO_REASON;
}

bool ab_in_signal_handler(void) {
    int interrupted = 0;
    _Unwind_Backtrace(find_signal, &interrupted);
    return interrupted != 0;
}

/* ---- Printing ---- */

/* Where an address lies. The offset is the address that the module's own file gives it. */
typedef struct {
    uintptr_t address, offset;
    const char *path;
    const unsigned char *build_id;
    size_t build_id_size;
} place;

static void find_build_id(place *found, const char *note, const ElfW(Phdr) * segment) {
    size_t alignment = segment->p_align == 8 ? 8 : 4;
    for (const char *end = note + segment->p_memsz; note + sizeof(ElfW(Nhdr)) <= end;) {
        const ElfW(Nhdr) *header = (const ElfW(Nhdr) *)note;
        const char *value = note + ab_round_up(sizeof *header + header->n_namesz, alignment);
        if (header->n_type == NT_GNU_BUILD_ID && strcmp(note + sizeof *header, "GNU") == 0) {
            found->build_id = (const unsigned char *)value;
            found->build_id_size = header->n_descsz;
        }
        note = value + ab_round_up(header->n_descsz, alignment);
    }
}

static int search_module(struct dl_phdr_info *module, __attribute__((unused)) size_t size,
                         void *argument) {
    place *found = argument;
    const ElfW(Phdr) *segments = module->dlpi_phdr, *end = segments + module->dlpi_phnum;
    uintptr_t offset = found->address - module->dlpi_addr;
    for (const ElfW(Phdr) *each = segments; each < end; each++) {
        if (each->p_type == PT_LOAD && offset - each->p_vaddr < each->p_memsz) {
            found->path = module->dlpi_name[0] != '\0' ? module->dlpi_name : ab_program();
            found->offset = offset;
        }
    }
    for (const ElfW(Phdr) *each = segments; found->path != NULL && each < end; each++) {
        if (each->p_type == PT_NOTE) {
            find_build_id(found, (const char *)(module->dlpi_addr + each->p_vaddr), each);
        }
    }
    return found->path != NULL;
}

static void print_frame(int number, const void *address) {
    place found = {.address = (uintptr_t)address, .offset = (uintptr_t)address};
    dl_iterate_phdr(search_module, &found);
    ab_line line = {0};
    ab_line_add(&line, "  #");
    ab_line_add_number(&line, (uint64_t)number, 10);
    ab_line_add(&line, " ");
    ab_line_add(&line, found.path != NULL ? found.path : "");
    ab_line_add(&line, found.path != NULL ? "+0x" : "0x");
    ab_line_add_number(&line, found.offset, 16);
    ab_line_add(&line, found.build_id_size != 0 ? " build id " : "");
    for (size_t i = 0; i < found.build_id_size; i++) {
        ab_line_add_number(&line, found.build_id[i] / 16, 16);
        ab_line_add_number(&line, found.build_id[i] % 16, 16);
    }
    ab_line_write(&line, STDERR_FILENO);
    if (found.path != NULL) {
        ab_symbols_print(found.path, found.offset);
    }
}

void ab_stack_print(const char *title, const ab_stack *stack) {
    if (stack->depth > 0) {
        ab_line line = {0};
        ab_line_add(&line, title);
        ab_line_add(&line, ":");
        ab_line_write(&line, STDERR_FILENO);
    }
    for (int i = 0; i < stack->depth; i++) {
        print_frame(i, stack->frames[i]);
    }
}
