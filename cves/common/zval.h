/* PHP 5's values, for the models of its unserialiser's bugs. With USE_ZEND_ALLOC=0 each is one
 * malloc of 32 bytes: a 16-byte value, a reference count, two flags and the collector's link. */
#ifndef ALLOCBENCH_ZVAL_H
#define ALLOCBENCH_ZVAL_H

#include "model.h"

#define ZVAL_SIZE 32
#define ZVAL_REFERENCE_COUNT 16

static inline void count_reference(char *zval) {
    stray_fill(zval + ZVAL_REFERENCE_COUNT, 1, STRAY, sizeof(uint32_t));
}

/* The unserialiser destroys a value that it has also stored, and a script then uses the stored
 * one. If the request comes to its end, PHP destroys the stored value a second time. */
static inline void replay_stored_zval(void (*use)(char *), bool request_ends) {
    char *stored = freed_too_early(memset(take(ZVAL_SIZE), FILLER, ZVAL_SIZE));
    attempt_reuse(stored, ZVAL_SIZE, use);
    if (request_ends) {
        churn(ZVAL_SIZE);
        disperse(&victims);
        give(stored);
    }
}

#endif
