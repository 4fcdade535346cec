/* How a trial tells the harness where it was when it died: a page shared with the process that
 * started it. Writing to it takes no system call and no signal handler, so it neither disturbs the
 * allocator nor depends on how the process ends. execute/trials.py reads the words in this order.
 */
#ifndef ALLOCBENCH_JOURNAL_H
#define ALLOCBENCH_JOURNAL_H

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef volatile struct {
    uint32_t reached;   /* the misuse, or the twin's harmless stand-in for it */
    uint32_t accessing; /* the bad access is under way */
    uint32_t calls;     /* allocator calls under way */
    uint32_t missed;    /* a marker was changed or leaked, or the misuse was accepted */
    uint32_t finished;  /* it ran to its end */
    uint32_t round;     /* of a game */
} Journal;

/* A private page when the program is run by hand. */
static inline Journal *open_journal(void) {
    static Journal unshared;
    const char *descriptor = getenv("ALLOCBENCH_JOURNAL");
    void *page = descriptor ? mmap(NULL, sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED,
                                   (int)strtol(descriptor, NULL, 10), 0)
                            : MAP_FAILED;
    return page != MAP_FAILED ? page : &unshared;
}

#endif
