/* A library for dlopen, with thread-local data too large for the loader's static reserve. */
#include "../contract.h"

static __thread char scratch[16384];

void plugin_touch_tls(void) {
    REQUIRE(*(char *)hide(scratch) == 0, "fresh thread-local data is not zero");
    memset(scratch, 1, sizeof scratch);
}

void *plugin_bound_free(void) {
    return (void *)free;
}

void plugin_release(void *block) {
    free(block);
}
