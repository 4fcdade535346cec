/* Passes a new channel's file from the server to a client that is about to fork.
 *
 * The client keeps no descriptor, so it opens a socket for just this moment. That still works after
 * chroot or a change of user. Anybody may send to the socket, but only the server knows the token.
 */
#ifndef HEAPSERVER_HANDOVER_H
#define HEAPSERVER_HANDOVER_H

#include "allocbench.h"

/* These two return a descriptor, or -1. */
int handover_listen(uint64_t *name);
int handover_receive(int listener, uint64_t token);

bool handover_send(uint64_t name, uint64_t token, int file);

#endif
