/* The server's main loop. */
#ifndef HEAPSERVER_SERVER_H
#define HEAPSERVER_SERVER_H

#include "channel.h"

/* Starts this program's first server, and returns the client's side of its channel, or NULL. */
channel *server_start(void);

#endif
