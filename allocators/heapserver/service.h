/* Carries out requests: in the server, or in the client itself in bitmap mode. */
#ifndef HEAPSERVER_SERVICE_H
#define HEAPSERVER_SERVICE_H

#include "protocol.h"

/* Does as much as the answer needs. `words` has two or more elements, and none is trusted. */
reply service_answer(header message, const uint64_t *words, uint64_t *offers);

/* Does the rest, while the client runs on. Call it after every service_answer. */
void service_follow_up(void);

#endif
