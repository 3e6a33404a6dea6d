/* What the files that implement gateway/backend/nomad/backend.h share. Their functions are
 * backend_ops, unless they say otherwise. */
#pragma once

#include "gateway/backend/nomad/backend.h"
#include "gateway/core/endpoint.h"
#include "home/session.h"
#include "shim/protocol.h"

#define NIL_UUID "00000000-0000-0000-0000-000000000000"

struct nomad_backend {
    struct backend backend;
    const struct rpc_destination *servers;
    const struct remote_region *config;
    struct acl_cache *acls;
    struct tree recalled;        /* accounts, by the hash of a secret that Nomad has accepted */
    struct tree probes;          /* under way, by what they ask */
    struct tree links;           /* to shims, by the ID of their session */
    struct shim_link *all_links; /* also those that are closing */
    struct tree entries;         /* the program that has started a shim, by task */
    json_t
        *last_resolved; /* the reply with an allocation, which its survey need not ask for again */
    uint64_t resolved_at_ms;
    struct sessions homes; /* of the sessions with no shim */
    struct tree metered;   /* of metered_session, by session ID */
    struct timer metering;
    struct tree identities; /* for passed requests; see identify.c */
    struct http_pool *http;
    struct relay *relays;
    size_t resting_count; /* of those */
    struct rpc_connect *connect;
    struct timer redial;
};

static inline struct nomad_backend *nomad_backend_of(struct backend *backend) {
    return CONTAINER_OF(backend, struct nomad_backend, backend);
}

/* backend.c */

/* No backend_op. A link should be up: Nomad has answered a moment ago. */
struct rpc_peer *nomad_open_link(const struct nomad_backend *nomad, struct error *err);

/* identify.c */

void nomad_authenticate(struct backend *backend, const struct credentials *credentials,
                        struct operation *operation, authenticated_fn *done, void *ctx);
/* No backend_op. */
void nomad_forget_identities(struct nomad_backend *nomad);
const char *nomad_recall(struct backend *backend, const char *secret);

/* No backend_op: what a JWT says, unverified; NULL if it is none. */
json_t *jwt_payload(const char *jwt);

/* logins.c has no backend_ops. */

/* Answers a login that Nomad has accepted with its token, once that is noted as a person's. */
void nomad_finish_login(struct call *call, json_t *token);
/* Sets who the token's person is, or why it has none. The principal borrows from the view. */
void nomad_find_person(const struct nomad_backend *nomad, struct principal *principal);

/* policies.c */

/* Gets the rules by their policies' names. ERR_DENIED if Nomad does not give them to that token. */
typedef void policies_fn(void *ctx, json_t *policies, const struct error *err);
/* No backend_op. `token` is Nomad's record of that secret; NULL for a workload identity. */
void nomad_fetch_policies(struct nomad_backend *nomad, const char *secret, const json_t *token,
                          struct operation *operation, policies_fn *done, void *ctx);
/* No backend_op. Valid until the caller returns to the loop. */
const struct acl *nomad_acl_of(const struct nomad_backend *nomad,
                               const struct principal *principal);

/* probe.c */

/* No backend_op: has Nomad judge an exec or a log. */
void nomad_probe(struct backend *backend, const struct principal *principal,
                 const struct permission *permission, struct operation *operation,
                 authorized_fn *done, void *ctx);
/* No backend_op: what Nomad's RPC wants for an exec into that session's task, but for the command.
 */
json_t *nomad_exec_arguments(const struct backend *backend, const char *token,
                             const struct session_info *session);

/* calls.c */

void nomad_call(struct call *call);
/* No backend_op: as much of a UUID's prefix as is whole bytes, which is all that Nomad takes. */
void nomad_set_uuid_prefix(json_t *args, const char *prefix);

/* resolve.c */

void nomad_list_by_prefix(struct call *call, const char *prefix, allocation_ids_fn *done,
                          void *ctx);
void nomad_list_of_job(struct call *call, const char *job_id, const char *group, const char *task,
                       allocation_ids_fn *done, void *ctx);
void nomad_get_allocation(struct call *call, const char *id, allocation_fn *done, void *ctx);

/* fate.c */

void nomad_find_fate(struct backend *backend, const struct session_info *info,
                     const struct principal *owner, struct operation *operation, fate_fn *done,
                     void *ctx);

/* homes.c */

/* No backend_op: the token that Nomad lets into the session's task, for a caller who may run it. */
const char *nomad_token_for(const struct nomad_backend *nomad, const struct session_info *info,
                            const struct principal *owner);
bool nomad_locate(struct call *call);
int nomad_prepare_start(struct call *call, const struct session_start *start, struct error *err);
void nomad_make_home(struct call *call, const struct session_start *start,
                     struct operation *operation, home_made_fn *done, void *ctx);
struct frame_stream *nomad_start(struct call *call, const struct session_start *start,
                                 struct error *err);
struct frame_stream *nomad_attach(struct call *call, const struct session_info *info,
                                  const struct participant *who, struct error *err);

/* survey.c, launch.c and companion_calls.c have no backend_ops. They borrow the session. */

struct survey_order {
    const struct session_info *session;
    bool allows_restart;
    bool is_return; /* to a session that has been started */
};

struct task_facts {
    const char *driver;
    bool opts_out;
};

/* ERR_CONFLICT if an exec may take the task down, and on a return ERR_GONE if the task has ended.
 */
typedef void surveyed_fn(void *ctx, const struct task_facts *facts, const struct error *err);

#define SHELL "/bin/sh"
#define NO_SHELL "the task has no shell at " SHELL

struct launch_order {
    const struct session_info *session;
    const char *driver, *token;
    bool can_resume; /* only then may it take a companion's way, which can go at any time */
    bool needs_toolbox;
};

struct shim_way {
    struct channel *channel;
    bool is_companion;
    struct shim_ticket ticket; /* of Nomad's exec; empty if the home is too old to give one */
};

/* Takes the way's channel. ERR_UNSUPPORTED says why no shim can run in the task. */
typedef void launched_fn(void *ctx, const struct shim_way *way, const struct error *err);
/* Takes the stream, which is NULL if no companion has shown the proof in time. */
typedef void reached_fn(void *ctx, struct channel *stream);
typedef void placed_fn(void *ctx, const struct error *err);

void nomad_survey(struct nomad_backend *nomad, const struct survey_order *order, const char *token,
                  struct operation *operation, surveyed_fn *done, void *ctx);
/* Whether it is built on the executor of Nomad's `exec` driver, and shares its faults. */
bool nomad_driver_is_fragile(const char *driver);
void nomad_launch_shim(struct nomad_backend *nomad, const struct launch_order *order,
                       struct operation *operation, launched_fn *done, void *ctx);
/* 0 if the session's node has no companion, and higher for each new one. The others need one. */
uint64_t companion_serial(const struct nomad_backend *nomad, const struct session_info *session);
void companion_reach(const struct nomad_backend *nomad, const struct session_info *session,
                     const struct shim_ticket *ticket, uint64_t timeout_ms,
                     struct operation *operation, reached_fn *done, void *ctx);
/* `program` is "Shim" or "Toolbox". */
void companion_place(const struct nomad_backend *nomad, const struct session_info *session,
                     const char *program, struct operation *operation, placed_fn *done, void *ctx);

/* shim_link.c */

void nomad_reach_shim(struct backend *backend, const struct session_info *info,
                      const struct principal *caller, bool is_owner);
void nomad_recover(struct backend *backend, const struct session_info *stored);
void nomad_leave_shim(struct backend *backend, const char *id);
/* These are no backend_ops. The first takes the way's channel, and `token` is the owner's. */
void shim_link_open(struct nomad_backend *nomad, const struct session_info *info, const char *token,
                    const struct shim_way *way, bool can_resume);
struct frame_stream *shim_link_start(struct nomad_backend *nomad, const struct session_start *start,
                                     struct error *err);
struct frame_stream *shim_link_attach(struct nomad_backend *nomad, const struct session_info *info,
                                      const struct participant *who, struct error *err);
void shim_links_close(struct nomad_backend *nomad);

/* plain.c has no backend_ops. */

struct frame_stream *plain_start(struct call *call, const struct session_start *start,
                                 struct error *err);
struct frame_stream *plain_attach(struct nomad_backend *nomad, const struct session_info *info,
                                  const struct participant *who);
void plain_abort(struct nomad_backend *nomad, const struct error *why);

/* http/relay.c */

bool nomad_can_pass(struct backend *backend);
void nomad_pass(struct call *call);
/* No backend_op: for those whose callers have left. */
void relays_close(struct nomad_backend *nomad);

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
