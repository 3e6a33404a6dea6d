/* The dispatcher's last step for a row that needs a node's link. */
#pragma once

#include "gateway/core/endpoint.h"

/* Sets `call->node_link` and returns true. Otherwise it answers the call, at once or later: with
 * an error, or with what the server that holds the link says. */
bool node_call_locate(struct call *call, const char *node_id);
/* Sends the node the same method, and answers the call with its reply. */
void node_call_send(struct call *call, json_t *args);
/* Runs the row's `ask_node` where the node's link is, and answers the call. */
void node_call_ask(struct call *call);
