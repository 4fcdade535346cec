/* Carries out requests. This runs in the server, or in the client in the modes that have none. */
#ifndef HEAPSERVER_SERVICE_H
#define HEAPSERVER_SERVICE_H

#include "protocol.h"

/* Does as much as the answer needs. `words` has two or more elements, and none is trusted. */
reply service_answer(header message, const uint64_t *words, uint64_t *offers);

/* Does the rest of the work, while the client runs on. Call it after every service_answer. */
void service_follow_up(void);

#endif
