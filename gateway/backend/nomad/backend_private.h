/* What the files that implement gateway/backend/nomad/backend.h share. Their functions are
 * backend_ops, unless they say otherwise. */
#pragma once

#include "gateway/backend/nomad/backend.h"
#include "gateway/core/endpoint.h"
#include "home/session.h"

#define NIL_UUID "00000000-0000-0000-0000-000000000000"

struct nomad_backend {
    struct backend backend;
    const struct rpc_destination *servers;
    struct acl *all_rights, *no_rights;
    struct tree recalled; /* accessor IDs, by the hash of a secret that Nomad has accepted */
    struct tree probes;   /* under way, by what they ask */
    struct sessions homes;
    struct tree metered; /* of metered_session, by session ID */
    struct timer metering;
    struct rpc_connect *connect;
    struct timer redial;
};

static inline struct nomad_backend *nomad_backend_of(struct backend *backend) {
    return CONTAINER_OF(backend, struct nomad_backend, backend);
}

/* identify.c */

void nomad_authenticate(struct backend *backend, const struct credentials *credentials,
                        struct operation *operation, authenticated_fn *done, void *ctx);
const char *nomad_recall(struct backend *backend, const char *secret);

/* probe.c */

void nomad_authorize(struct backend *backend, const struct principal *principal,
                     const struct permission *permission, struct operation *operation,
                     authorized_fn *done, void *ctx);
/* No backend_op: what Nomad's RPC wants for an exec into that session's task, but for the command.
 */
json_t *nomad_exec_arguments(const struct backend *backend, const struct principal *principal,
                             const struct session_info *session);

/* calls.c */

void nomad_call(struct call *call);
void nomad_list_by_prefix(struct call *call, const char *prefix, allocation_ids_fn *done,
                          void *ctx);
void nomad_list_of_job(struct call *call, const char *job_id, const char *task,
                       allocation_ids_fn *done, void *ctx);
void nomad_get_allocation(struct call *call, const char *id, allocation_fn *done, void *ctx);

/* logs.c */

#define NOMAD_LOGS_METHOD "FileSystem.Logs"

/* No backend_op: takes `args`, and starts Nomad's stream of a log. */
struct frame_stream *nomad_log_stream(struct rpc_peer *nomad, json_t *args, bool follows);

/* objects.c: these change objects from Nomad's RPC, in place, into what its HTTP API shows. */

void nomad_translate_alloc(json_t *alloc);
void nomad_translate_job(json_t *job);
void nomad_translate_namespace(json_t *namespace);
void nomad_translate_node(json_t *node);
void nomad_translate_node_stub(json_t *node);
void nomad_translate_token(json_t *token);
/* Replaces bytes that are not UTF-8, in every string below `value`. */
void nomad_repair_text(json_t *value);
