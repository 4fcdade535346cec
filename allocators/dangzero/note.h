/* A note that is not a cancellation point, and so is safe to write with the heap's lock held. */
#ifndef DANGZERO_NOTE_H
#define DANGZERO_NOTE_H

#include "allocbench.h"

static inline void note_once(bool *noted, const char *text) {
    if (!*noted) {
        *noted = true;
        int cancellable;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
        ab_note(text);
        pthread_setcancelstate(cancellable, NULL);
    }
}

#endif
