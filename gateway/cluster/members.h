/* The servers of this region, which find each other by a leased record. */
#pragma once

#include "gateway/cluster/regions.h"
#include "store/tables.h"

/* Keeps this server's record in the store. Needs a loaded view. */
struct membership *membership_start(struct server *server);
void membership_stop(struct membership *membership);

/* Whether the server has a record, and has not been started again since. A killed server's record
 * outlasts its restart by a few seconds, and a call to it would reach its successor. */
bool member_is_present(struct view *view, const char *id);
/* Adds the records of the other servers. One that starts while the store is full cannot write its
 * own, so then those of past members are added too: it may listen where one of them did. */
void members_list_others(const struct server *server, struct vec *others);

/* rpc_pool_connect and rpc_pool_call for one server. They fail if it is not a member. */
struct rpc_connect *member_connect(struct server *server, const char *id, rpc_connected_fn *done,
                                   void *ctx);
struct rpc_pool_call *member_call(struct server *server, const char *id, const char *method,
                                  json_t *args, uint64_t timeout_ms, rpc_done_fn *done, void *ctx);

/* Refuses a write of `what` while some server is from before SERVER_PROTOCOL was `protocol`. */
MUST_USE int members_check_protocol(struct view *view, int64_t protocol, const char *what,
                                    struct error *err);
