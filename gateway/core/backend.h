/* A back end runs a region's tasks and judges its tokens: orch itself, or a Nomad cluster. Nothing
 * outside gateway/backend/ knows which of the two it uses.
 *
 * A function that takes `done` calls it once, perhaps before it returns. Until then it can be
 * cancelled through `operation`, or through `call->pending`. It keeps none of its other arguments,
 * and what `done` gets is borrowed. */
#pragma once

#include "gateway/core/call.h"
#include "model/exec/log_query.h"

struct backend {
    const struct backend_ops *ops;
    struct server *server;
    const char *region;
    uint64_t recheck_ms; /* how often to judge grants again; 0 if it tells the revoker of changes */
};

/* A token's secret, or its accessor ID if this server has verified that before. */
struct credentials {
    const char *secret, *accessor_id;
    const struct origin *origin; /* NULL for a caller who was admitted earlier */
    /* Of a passed request: the region that will judge the token itself. One that it does not know
     * then gives a principal with no accessor, since some routes need none. */
    const char *passed_to;
    bool wants_rights; /* read_rights or authorize may follow */
};

/* As much of an allocation as a session needs. */
struct allocation {
    struct target place; /* with no task */
    const char *client_status;
    bool has_ended;
    struct strings tasks;
    /* Those that are known to reach the host's files, not to reach them, and not to reach its
     * network. */
    struct strings host_tasks, isolated_tasks, own_network_tasks;
    const char *group;
    json_t *actions; /* of its tasks, as model/job/actions.h lists them */
};

static inline void allocation_clear(struct allocation *allocation) {
    strings_clear(&allocation->place.ports);
    strings_clear(&allocation->tasks);
    strings_clear(&allocation->host_tasks);
    strings_clear(&allocation->isolated_tasks);
    strings_clear(&allocation->own_network_tasks);
    json_decref(allocation->actions);
}

/* What a home is told when a session starts. */
struct session_start {
    struct session_info *info;
    const struct exec_spec *spec;
    const struct participant *owner;
    bool allows_restart; /* goes on although Nomad will restart the task for it */
};

/* Each gets a result or an error. ERR_DENIED is a verdict; other errors say that there is none. */
typedef void authenticated_fn(void *ctx, const struct principal *principal,
                              const struct error *err);
typedef void authorized_fn(void *ctx, const struct error *err);
typedef void home_made_fn(void *ctx, const struct error *err);
typedef void fate_fn(void *ctx, const char *fate); /* a constant, or NULL if none is known */
typedef void allocation_ids_fn(void *ctx, const struct strings *ids, const struct error *err);
typedef void allocation_fn(void *ctx, const struct allocation *allocation, const struct error *err);

struct backend_ops {
    /* Authenticate. */
    void (*authenticate)(struct backend *backend, const struct credentials *credentials,
                         struct operation *operation, authenticated_fn *done, void *ctx);
    /* The account that a secret had when it was last judged, or NULL. It proves nothing. */
    const char *(*recall)(struct backend *backend, const char *secret);
    /* For streams, and rows that run on this server's view. */
    int (*read_rights)(struct backend *backend, const struct principal *principal,
                       struct rights *rights, struct error *err);

    /* Resolve. These find only what the caller may see, given `call->permission`. The first lists
     * at least two allocations that start with `prefix`, if there are as many. The second lists a
     * job's running allocations, with `group` and `task` only those that have them. The third gives
     * ERR_NOT_FOUND for an allocation that is unknown or hidden. */
    void (*list_by_prefix)(struct call *call, const char *prefix, allocation_ids_fn *done,
                           void *ctx);
    void (*list_of_job)(struct call *call, const char *job_id, const char *group, const char *task,
                        allocation_ids_fn *done, void *ctx);
    void (*get_allocation)(struct call *call, const char *id, allocation_fn *done, void *ctx);
    /* True if this server can reach `call->target`. Otherwise it answers the call, at once or
     * later: with an error, or with what the right server says. */
    bool (*locate)(struct call *call);

    /* Authorise. */
    void (*authorize)(struct backend *backend, const struct principal *principal,
                      const struct permission *permission, struct operation *operation,
                      authorized_fn *done, void *ctx);

    /* Start or attach, for an authorised call. Each returns the far end's frames, or NULL. */
    struct frame_stream *(*start)(struct call *call, const struct session_start *start,
                                  struct error *err);
    struct frame_stream *(*attach)(struct call *call, const struct session_info *info,
                                   const struct participant *who, struct error *err);
    struct frame_stream *(*open_logs)(struct call *call, const struct log_query *query,
                                      struct error *err);
    /* Before a start is audited: refuses what cannot be run here, and a repeat whose first attempt
     * may have run. Completes `start->info` with what the back end knows. */
    int (*prepare_start)(struct call *call, const struct session_start *start, struct error *err);
    /* Of a live session in the store that this server does not manage: why it will never end by
     * itself, or NULL. */
    const char *(*find_loss)(struct backend *backend, const struct session_info *stored);

    /* Optional: gives the task_fate of the session's task, as far as it is known now. `owner` may
     * be NULL. Borrows `info`. */
    void (*find_fate)(struct backend *backend, const struct session_info *info,
                      const struct principal *owner, struct operation *operation, fate_fn *done,
                      void *ctx);

    /* For a back end whose sessions may have a shim. Each may keep `info` until leave_shim. */

    /* Between a start's audit line and `start`: gets a shim running, or notes in `start->info` why
     * there is none. */
    void (*make_home)(struct call *call, const struct session_start *start,
                      struct operation *operation, home_made_fn *done, void *ctx);
    /* Gives the keeper the session's journal, unless it has that, as soon as a token lets it: that
     * of a caller who has just been authorised, or one that it has. With a NULL `caller`, the last
     * journal has broken. */
    void (*reach_shim)(struct backend *backend, const struct session_info *info,
                       const struct principal *caller, bool is_owner);
    /* Takes over a session whose keeper is gone, if it can without a caller. */
    void (*recover)(struct backend *backend, const struct session_info *stored);
    /* Safe twice. */
    void (*leave_shim)(struct backend *backend, const char *id);

    /* Any call but a stream, and those that are served locally. Ends with call_answer. */
    void (*call)(struct call *call);

    /* Optional, for a back end with an HTTP API of its own. The first tells whether that can be
     * reached now. The second sends it `call->passed`, relays the reply, and ends with call_answer.
     */
    bool (*can_pass)(struct backend *backend);
    void (*pass)(struct call *call);

    /* Optional: fails while this server cannot serve the region. */
    int (*check_health)(struct backend *backend, struct error *err);

    /* Ends what runs in the back end, and tells it why. */
    void (*free)(struct backend *backend, const struct error *why);
};

/* NULL if the region is another orch server's, or unknown. */
static inline struct backend *backend_of(const struct server *server, const char *region) {
    return tree_get(&server->backends, region);
}
