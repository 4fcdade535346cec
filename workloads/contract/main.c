/* Finds a case or a role by name and runs it. Nothing here allocates. */
#include "contract.h"

#include <sys/resource.h>

extern const Routine __start_contract_cases[], __stop_contract_cases[];
extern const Routine __start_contract_roles[], __stop_contract_roles[];

static void run_named(const char *name, const Routine *routine, const Routine *end) {
    for (; routine < end; routine++) {
        if (strcmp(routine->name, name) == 0) {
            routine->run();
            fail("%s ended without a verdict", name);
        }
    }
}

int main(int argc, char **argv) {
    /* Crashes are ordinary results here, and a core file can be as large as the reservation. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (const Routine *each = __start_contract_cases; each < __stop_contract_cases; each++)
            puts(each->name);
        return 0;
    }
    if (argc == 3 && strcmp(argv[1], "--role") == 0)
        run_named(argv[2], __start_contract_roles, __stop_contract_roles);
    if (argc == 2)
        run_named(argv[1], __start_contract_cases, __stop_contract_cases);
    fprintf(stderr, "usage: %s CASE, one of those that --list prints\n", argv[0]);
    return 2;
}
