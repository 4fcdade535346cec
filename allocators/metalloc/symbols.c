#include "symbols.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Returns a part of the file, or NULL if the file is too short to hold all of it. */
static const void *part(const symbol_table *table, uint64_t offset, uint64_t size) {
    bool held = offset <= table->file_size && size <= table->file_size - offset;
    return held ? (const char *)table->file + offset : NULL;
}

static bool holds(const symbol_table *table, uint64_t offset, const void *loaded, uint64_t size) {
    const void *stored = part(table, offset, size);
    return stored != NULL && memcmp(stored, loaded, size) == 0;
}

/* Checks that the file is the one that was loaded. It compares the program headers and the notes,
 * which include the build ID. */
static bool is_file_of(const symbol_table *table, const struct dl_phdr_info *module) {
    const Elf64_Ehdr *header = part(table, 0, sizeof *header);
    if (header == NULL || !holds(table, header->e_phoff, module->dlpi_phdr,
                                 module->dlpi_phnum * sizeof(Elf64_Phdr))) {
        return false;
    }
    for (size_t i = 0; i < module->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &module->dlpi_phdr[i];
        const void *loaded = (const void *)(module->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE &&
            !holds(table, segment->p_offset, loaded, segment->p_filesz)) {
            return false;
        }
    }
    return true;
}

static void find_symbols(symbol_table *table) {
    const Elf64_Ehdr *header = table->file;
    const Elf64_Shdr *sections = part(table, header->e_shoff, header->e_shnum * sizeof *sections);
    for (size_t i = 0; sections != NULL && i < header->e_shnum; i++) {
        const Elf64_Shdr *section = &sections[i];
        const Elf64_Sym *symbols = part(table, section->sh_offset, section->sh_size);
        if (symbols != NULL && (section->sh_type == SHT_SYMTAB ||
                                (section->sh_type == SHT_DYNSYM && table->symbols == NULL))) {
            table->symbols = symbols;
            table->count = section->sh_size / sizeof *symbols;
        }
    }
}

static symbol_table open_file(const char *path, const struct dl_phdr_info *module) {
    symbol_table table = {0};
    int file = path != NULL ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) {
        return table;
    }
    struct stat status;
    if (fstat(file, &status) == 0) {
        void *mapped = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (mapped != MAP_FAILED) {
            table = (symbol_table){.file = mapped, .file_size = (size_t)status.st_size};
        }
    }
    close(file);
    if (table.file != NULL && is_file_of(&table, module)) {
        find_symbols(&table);
    } else {
        symbols_close(&table);
    }
    return table;
}

symbol_table symbols_open(const struct dl_phdr_info *module) {
    if (module->dlpi_name[0] != '\0') {
        return open_file(module->dlpi_name, module);
    }
    symbol_table table = open_file("/proc/self/exe", module);
    return table.file != NULL ? table : open_file((const char *)getauxval(AT_EXECFN), module);
}

void symbols_close(symbol_table *table) {
    if (table->file != NULL) {
        munmap(table->file, table->file_size);
    }
    *table = (symbol_table){0};
}
