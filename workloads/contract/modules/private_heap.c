/* Stands for an allocator built into a program: it takes memory from the break and from mmap for
 * itself, beside the preloaded one. */
#include "../contract.h"

#include <sys/mman.h>

enum { MAX_REGIONS = 64, REGION = 256 * 1024 };

/* Adds two regions, and says whether all earlier ones are still as it left them. */
bool use_private_heap(void) {
    static unsigned char *regions[MAX_REGIONS];
    static size_t count;
    void *fresh[] = {
        sbrk(REGION),
        mmap(NULL, REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
    };
    for (size_t i = 0; i < COUNT(fresh); i++)
        if (fresh[i] != MAP_FAILED && count < MAX_REGIONS)
            regions[count++] = memset(fresh[i], 0x77, REGION);
    for (size_t i = 0; i < count; i++)
        if (regions[i][0] != 0x77 || memcmp(regions[i], regions[i] + 1, REGION - 1) != 0)
            return false;
    return true;
}
