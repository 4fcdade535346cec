/* Without ptrace, nothing announces a new process or program, so /proc is searched for them at
 * each tick. A process that lives for less than a tick can be missed. */
#include "launch.h"

#include <inttypes.h>
#include <sys/auxv.h>

enum { REMEMBERED = 1024 };

static FILE *output;
static uint64_t reported[REMEMBERED]; /* by process id; a collision only repeats a line */

static void report_program(pid_t process) {
    uint64_t mark = exec_mark(process), *known = &reported[process % REMEMBERED];
    if (mark == 0 || mark == *known || mark == getauxval(AT_RANDOM)) /* ours, before its exec */
        return;
    char program[PATH_MAX];
    read_program(process, program);
    pid_t id = own_id(process);
    if (exec_mark(process) == mark) { /* so the path is not that of a later exec */
        *known = mark;
        fprintf(output, "seen %d %" PRIu64 " %s\n", id, mark, program);
    }
}

static void visit(pid_t process, pid_t parent) {
    if (!share_memory(process, parent)) {
        footprint_add(process);
        report_program(process);
    }
}

void poller_scan(FILE *report) {
    output = report;
    for_each_descendant(visit);
}
