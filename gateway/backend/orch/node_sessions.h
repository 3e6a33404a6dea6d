/* Sessions whose homes are orch's nodes. A session's keeper is the server with its node's link. */
#pragma once

#include "gateway/backend/orch/private.h"

void node_sessions_init(struct orch_backend *orch);
void node_sessions_deinit(struct orch_backend *orch);
/* `ids` lists the sessions that a node had when it linked. Its others are lost. */
void node_sessions_linked(struct backend *backend, const char *node_id, const struct strings *ids);

/* These are backend_ops. */
bool node_sessions_locate(struct call *call);
int node_sessions_prepare(struct call *call, const struct session_start *start, struct error *err);
struct frame_stream *node_sessions_start(struct call *call, const struct session_start *start,
                                         struct error *err);
struct frame_stream *node_sessions_attach(struct call *call, const struct session_info *info,
                                          const struct participant *who, struct error *err);
void node_sessions_find_fate(struct backend *backend, const struct session_info *info,
                             const struct principal *owner, struct operation *operation,
                             fate_fn *done, void *ctx);
const char *node_sessions_find_loss(struct backend *backend, const struct session_info *stored);
