/* The C++ cases. Their bodies are in modules/operators.cpp, so that the rest needs no C++ compiler
 * and runs without libstdc++. Preloading that module gives a process the loader's view of an
 * ordinary C++ program. */
#include "contract.h"

#include <dlfcn.h>

static void call(void *module, const char *name) {
    void (*body)(void) = module_symbol(module, name);
    body();
}

#define CXX_CASE(name)                                                                             \
    ROLE(name) {                                                                                   \
        call(RTLD_DEFAULT, "cxx_" #name);                                                          \
    }                                                                                              \
    CASE(name) {                                                                                   \
        become((Launch){.role = #name, .module = "operators"});                                    \
    }

CXX_CASE(new_and_delete)
CXX_CASE(new_failure)
CXX_CASE(new_handler_throws)
CXX_CASE(sized_delete)
CXX_CASE(thread_local_destructors)
CXX_CASE(static_destructor)

/* Here libstdc++ arrives late and outside the global scope, as when Python imports an extension. */
CASE(new_failure_in_plugin) {
    call(load_module("operators", RTLD_NOW | RTLD_LOCAL), "cxx_new_failure");
}
