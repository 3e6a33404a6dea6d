/* The nodes that are linked to this server, mirrored into the store for the others. */
#pragma once

#include "gateway/core/server.h"

struct rpc_peer;

struct node_links *node_links_new(struct server *server);
void node_links_free(struct node_links *links);
/* The newest link of a node wins. */
void node_links_bind(struct node_links *links, const char *node_id, struct rpc_peer *peer);
/* For every link that ends, a node's or not. */
void node_links_drop(struct node_links *links, const struct rpc_peer *peer);
/* For a node that is linked here, so that it registers again. */
void node_links_cut_once_store_has_room(struct node_links *links, const char *node_id);
/* Both NULL if there is none. */
struct rpc_peer *node_links_peer(const struct node_links *links, const char *node_id);
const char *node_links_node_id(const struct node_links *links, const struct rpc_peer *peer);
