/* Relaxed atomic access to the states of slots, which threads share without a lock. */
#ifndef AB_TOOLKIT_ATOMICS_H
#define AB_TOOLKIT_ATOMICS_H

#include "allocbench.h"

#define AB_LOAD(place) atomic_load_explicit(place, memory_order_relaxed)
#define AB_STORE(place, value) atomic_store_explicit(place, value, memory_order_relaxed)

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define AB_SINGLE_THREADED (__libc_single_threaded != 0)
#else
#define AB_SINGLE_THREADED false
#endif

/* Changes a state that was just read as `seen`. It returns false if another thread changed it
 * first, which is how two simultaneous frees of one block are caught. A process with one thread
 * skips the locked instruction. */
#define AB_CLAIM(place, seen, value)                                                               \
    (AB_SINGLE_THREADED                                                                            \
         ? (AB_STORE(place, value), true)                                                          \
         : atomic_compare_exchange_strong_explicit(place, &(__typeof__(seen)){seen}, value,        \
                                                   memory_order_relaxed, memory_order_relaxed))

#endif
