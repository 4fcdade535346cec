/* The client's end of the channel. The caller holds the plugin's lock, and restores errno. */
#ifndef HEAPSERVER_LINK_H
#define HEAPSERVER_LINK_H

#include "protocol.h"

void link_open(void);

/* Sends a request that has no answer. */
void link_tell(operation what, uint32_t thread, const uint64_t *words, size_t count);
reply link_ask(operation what, uint32_t thread, uint64_t first, uint64_t second);

/* Returns the chunks that came with the last answer. */
const uint64_t *link_offers(void);

/* Takes the server's verdict, if it has reached one. */
uint64_t link_verdict(void);

/* Returns false in a child that was left without a server. Any request then ends the process. */
bool link_is_up(void);

void link_fork_prepare(void);
void link_fork_parent(void);
void link_fork_child(void);

/* Call it after an audit, which brings the server's figures. */
void link_update_counters(void);

#endif
