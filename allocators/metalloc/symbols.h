/* The data objects of a loaded program or library, from the symbol table in its file. */
#ifndef METALLOC_SYMBOLS_H
#define METALLOC_SYMBOLS_H

#include <link.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *file;
    size_t file_size;
    const Elf64_Sym *symbols;
    size_t count;
} symbol_table;

#pragma GCC visibility push(hidden)
/* Returns the full table, or the table of exported symbols if the file is stripped. The result is
 * empty if the file cannot be read, or is no longer the one that was loaded. */
symbol_table symbols_open(const struct dl_phdr_info *module);
void symbols_close(symbol_table *table);
#pragma GCC visibility pop

#endif
