/* Making a server process that the program cannot see, and ending it with its client. */
#ifndef HEAPSERVER_PROCESS_H
#define HEAPSERVER_PROCESS_H

#include "channel.h"

typedef enum { SPAWN_FAILED, IN_CALLER, IN_SERVER } spawned;

/* Copies the calling process, with no descriptor but `file`, the server's opening of a channel. */
spawned process_spawn(int file);

/* A new server calls this to map the channel, and to tie its own life to the client's. */
channel *process_attach(int file);

/* The client calls this to learn whether its server has died. */
bool process_has_died(const channel *shared);

#endif
