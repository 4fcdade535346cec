/* A module that was built with the pass lists its globals, and is tracked when it loads. Any other
 * module is tracked when a program first asks about it, so an unmodified program pays nothing for
 * its globals.
 *
 * A page's alignment class is the paper's 8 bytes, or less if an object on the page is less
 * aligned.
 */
#include "globals.h"

#include "symbols.h"

#include <dlfcn.h>
#include <errno.h>

#define DEFAULT_LOG2 3

/* The pass emits an array of these. */
typedef struct {
    uintptr_t start;
    size_t size;
} global;

/* This record starts a mapping that also holds the module's nodes and entries. */
typedef struct module {
    struct module *next;
    uintptr_t start, end;
    uint64_t name_hash;
    size_t mapping_size;
} module;

typedef struct {
    uintptr_t address; /* any address in the module */
    struct dl_phdr_info info;
    module place;
    const global *listed;
    size_t listed_count;
    symbol_table table;
} survey;

/* A plan of 0 means that a page needs no entries. Otherwise it needs 4096 >> (plan - 1). */
typedef uint8_t page_plan;

AB_COUNTER(modules_tracked);

static ab_lock lock;
static module *_Atomic modules;

void globals_init(void) {
    ab_lock_init(&lock);
}

static int match_module(struct dl_phdr_info *info, size_t info_size, void *argument) {
    (void)info_size;
    survey *found = argument;
    module place = {.start = UINTPTR_MAX};
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD) { /* These come in order of address. */
            uintptr_t start = info->dlpi_addr + segment->p_vaddr;
            place.start = start < place.start ? start & ~(PAGE - 1) : place.start;
            place.end = ab_round_up(start + segment->p_memsz, PAGE);
        }
    }
    if (found->address < place.start || found->address >= place.end) {
        return 0;
    }
    for (const char *letter = info->dlpi_name; *letter != '\0'; letter++) {
        place.name_hash = place.name_hash * 131 + (unsigned char)*letter;
    }
    found->place = place;
    found->info = (struct dl_phdr_info){.dlpi_addr = info->dlpi_addr,
                                        .dlpi_name = info->dlpi_name,
                                        .dlpi_phdr = info->dlpi_phdr,
                                        .dlpi_phnum = info->dlpi_phnum};
    return 1;
}

static bool is_same(const module *one, const module *other) {
    return one->start == other->start && one->end == other->end &&
           one->name_hash == other->name_hash;
}

/* The candidates are the listed globals, followed by the symbols. A candidate that is not a data
 * object has size 0. */
static size_t candidate_count(const survey *of) {
    return of->listed_count + of->table.count;
}

static global candidate(const survey *of, size_t index) {
    global object = {0};
    if (index < of->listed_count) {
        object = of->listed[index];
    } else {
        const Elf64_Sym *symbol = &of->table.symbols[index - of->listed_count];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT && symbol->st_shndx != SHN_UNDEF &&
            symbol->st_shndx != SHN_ABS) {
            object = (global){of->info.dlpi_addr + symbol->st_value, symbol->st_size};
        }
    }
    bool inside = object.start >= of->place.start && object.start < of->place.end &&
                  object.size <= of->place.end - object.start;
    return inside ? object : (global){0};
}

static void need(page_plan *plan, unsigned log2) {
    if (*plan == 0 || log2 + 1 < *plan) {
        *plan = (page_plan)(log2 + 1);
    }
}

/* Plans the pages that objects cover in part, and returns the number of objects. */
static size_t plan_pages(const survey *of, page_plan *plans) {
    size_t count = 0;
    for (size_t i = 0; i < candidate_count(of); i++) {
        global object = candidate(of, i);
        if (object.size == 0) {
            continue;
        }
        count++;
        size_t first = object.start - of->place.start, end = first + object.size;
        if (first % PAGE != 0) {
            need(&plans[first / PAGE], (unsigned)__builtin_ctzl(first | 1 << DEFAULT_LOG2));
        }
        if (end % PAGE != 0) {
            need(&plans[end / PAGE], DEFAULT_LOG2);
        }
    }
    return count;
}

static size_t planned_bytes(page_plan plan) {
    return plan != 0 ? (PAGE >> (plan - 1)) * wide_stride() : 0;
}

static bool is_claimed(uintptr_t address) {
    uint64_t page = page_at(address);
    if (page == 0) {
        return false;
    }
    extent bounds = load_extent(metalloc_entry_in(page, address));
    return address - bounds.start < bounds.size;
}

/* `shared` is the entry for the pages that the object covers whole. */
static void enter_object(global object, const char *node, unsigned char *shared) {
    extent bounds = {object.start, object.size, METALLOC_GLOBAL};
    uintptr_t end = object.start + object.size;
    for (uintptr_t address = object.start; address < end;) {
        if (address % PAGE == 0 && end - address >= PAGE) {
            size_t whole = (end - address) & ~(PAGE - 1);
            store_wide(shared, (uintptr_t)node, bounds);
            table_share(address, whole, shared);
            address += whole;
        } else {
            store_wide(entry_at(address), (uintptr_t)node, bounds);
            address = ab_round_up(address + 1, alignment_of(page_at(address)));
        }
    }
}

static module *enter_module(const survey *of, page_plan *plans, size_t pages) {
    size_t count = plan_pages(of, plans), head = ab_round_up(sizeof(module), AB_MIN_ALIGNMENT);
    size_t size = head + count * (node_stride() + wide_stride());
    for (size_t i = 0; i < pages; i++) {
        size += planned_bytes(plans[i]);
    }
    size = ab_round_up(size, ab_page_size);
    module *entered = table_cover(of->place.start, pages * PAGE) ? ab_map(size) : NULL;
    if (entered == NULL) {
        return NULL;
    }
    *entered = of->place;
    entered->mapping_size = size;
    char *node = (char *)entered + head;
    unsigned char *entries = (unsigned char *)node + count * node_stride();
    for (size_t i = 0; i < pages; i++) {
        if (plans[i] != 0) {
            table_store(entered->start + i * PAGE,
                        page_word(entries, wide_stride(), plans[i] - 1U));
            entries += planned_bytes(plans[i]);
        }
    }
    for (size_t i = 0; i < candidate_count(of); i++) {
        global object = candidate(of, i);
        /* A symbol that is an alias, or that names part of an object, gets no entries of its own.
         */
        if (object.size != 0 &&
            !(is_claimed(object.start) && is_claimed(object.start + object.size - 1))) {
            enter_object(object, ab_options.dynamic ? node : NULL, entries);
            node += node_stride();
            entries += wide_stride();
        }
    }
    return entered;
}

static void add_module(survey *of) {
    size_t pages = (of->place.end - of->place.start) / PAGE;
    size_t plan_bytes = ab_round_up(pages * sizeof(page_plan), ab_page_size);
    page_plan *plans = ab_map(plan_bytes);
    module *added = NULL;
    if (plans != NULL) {
        of->table = symbols_open(&of->info);
        added = enter_module(of, plans, pages);
        symbols_close(&of->table);
        ab_unmap(plans, plan_bytes);
    }
    if (added == NULL) {
        ab_note("no memory for the metadata of a module's globals, so they are not tracked");
        return;
    }
    added->next = modules;
    modules = added;
    ab_count(&modules_tracked, 1);
}

static void forget_unloaded(void) {
    module *kept = NULL;
    for (module *each = modules, *next; each != NULL; each = next) {
        next = each->next;
        survey now = {.address = each->start};
        if (dl_iterate_phdr(match_module, &now) && is_same(each, &now.place)) {
            each->next = kept;
            kept = each;
        } else {
            table_withdraw(each->start, each->end - each->start, each, each->mapping_size);
            ab_unmap(each, each->mapping_size);
        }
    }
    modules = kept;
}

static bool track(survey *wanted) {
    if (!table_ready() || !ab_options.tracking || !dl_iterate_phdr(match_module, wanted)) {
        return false;
    }
    int kept_errno = errno;
    ab_lock_acquire(&lock);
    const module *known = modules;
    while (known != NULL && !is_same(known, &wanted->place)) {
        known = known->next;
    }
    if (known == NULL) {
        forget_unloaded();
        add_module(wanted);
    }
    ab_lock_release(&lock);
    errno = kept_errno;
    return true;
}

AB_SLOW bool globals_track_module_at(uintptr_t address) {
    return track(&(survey){.address = address});
}

AB_SLOW void globals_forget_unloaded(void) {
    if (modules != NULL) {
        ab_lock_acquire(&lock);
        forget_unloaded();
        ab_lock_release(&lock);
    }
}

/* The pass calls this from the first constructor of a module, with the list in that module. */
AB_EXPORT void __metalloc_track_globals(const global *first, const global *end) {
    track(&(survey){
        .address = (uintptr_t)first, .listed = first, .listed_count = (size_t)(end - first)});
}

#ifndef AB_PREFIXED
/* Unlike dlopen, dlclose does not depend on who calls it, so it can safely be wrapped. */
AB_EXPORT int dlclose(void *handle) {
    static int (*_Atomic next)(void *);
    if (next == NULL) {
        next = (int (*)(void *))dlsym(RTLD_NEXT, "dlclose");
    }
    int result = next(handle);
    globals_forget_unloaded();
    return result;
}
#endif
