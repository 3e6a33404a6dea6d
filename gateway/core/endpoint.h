/* An endpoint is a row in a table. The dispatcher takes HTTP and RPC callers through the same
 * steps: forward to another region, authenticate, find the object, authorise, run the handler. */
#pragma once

#include "auth/role.h"
#include "gateway/access/origin.h"
#include "gateway/backend/orch/acl_cache.h"
#include "gateway/core/server.h"

/* Who may call. */
enum access {
    ACCESS_NOBODY,     /* a row with no rule is denied */
    ACCESS_ANYONE,     /* the token is not looked at */
    ACCESS_ANY_CALLER, /* a valid token or none; the handler decides what they get */
    ACCESS_CAPABILITY, /* `needs`, in the namespace of the object found or else of the request */
    ACCESS_NODE_CERT,  /* over RPC, with this region's node or server certificate */
    ACCESS_NODE,       /* the same, on a link on which a node has registered */
    ACCESS_SERVER,     /* over RPC, with this region's server certificate */
    ACCESS_ANY_SERVER, /* over RPC, with any region's server certificate */
};

/* What the dispatcher looks up first, and by which argument. A caller who may not see the object
 * gets the same answer whether or not it exists. */
enum target {
    TARGET_NONE,
    TARGET_JOB,        /* "JobID" in "Namespace" */
    TARGET_ALLOC,      /* "AllocID" */
    TARGET_ANY_ALLOC,  /* "AllocID" may be a prefix; or a running one of "JobID" that has "Task" */
    TARGET_EVALUATION, /* "EvalID" */
    TARGET_NODE,       /* "NodeID" */
    TARGET_SESSION,    /* "SessionID", or a prefix; its owner does not need `needs` */
};

struct call {
    struct server *server;
    const struct endpoint *endpoint;
    /* As RPC has them. From HTTP: the body, the route's {Parameters}, and the query under Nomad's
     * RPC names. Strings are UTF-8 without NUL. */
    json_t *args;
    const char *namespace;       /* of the request; may be "*" */
    const char *region;          /* of the request, or else the server's */
    enum role role;              /* of the caller's link; ROLE_NONE over HTTP */
    struct rpc_peer *peer;       /* that link, or NULL */
    const char *node_id;         /* with ACCESS_NODE */
    struct frame_stream *frames; /* of a streaming call */
    const char *source;          /* the address that the user called from */
    struct origin origin;        /* what the user's connection proves */
    struct usage *usage;         /* of that connection, or NULL */
    struct account account;      /* whom the call is charged to */
    /* Set for a body that is still unread. Gets the answer's `ctx`; see call_take_body. */
    callback_fn *read_body;
    size_t body_bound;
    /* Set by whatever answers later: the caller has gone. */
    callback_fn *on_cancel;
    void *ctx;

    /* Valid while a handler runs. */
    struct identity who;
    const struct job *job; /* also that of a found allocation */
    const struct alloc *alloc;
    const struct evaluation *evaluation;
    const struct node *node;
    const struct session_info *session;
    struct rpc_peer *node_link; /* with `node_protocol` */
};

/* A list that the dispatcher walks, filters by namespace and pages. */
struct listing {
    /* The keys to walk, to free; it includes the request's "Prefix" where that applies. */
    char *(*prefix)(const struct call *call);
    /* If set, only records of the request's namespace (or with "*", of any) in which the caller
     * holds `needs` are listed. */
    const char *(*namespace_of)(const void *record);
    /* One entry, or NULL to leave the record out. */
    json_t *(*render)(const struct call *call, const void *record);
};

struct endpoint {
    const char *method; /* over RPC: "Job.GetJob" */
    /* Over HTTP: "GET /v1/job/{JobID}". PUT also takes POST. One that ends in "?name=value"
     * needs that in the query, and wins over the same without. */
    const char *routes[2];
    /* The HTTP body goes under this argument. With NULL, its members are the arguments. */
    const char *body_key;
    /* An RPC reply holds the result under this key; HTTP sends the result alone. With NULL, the
     * result is the RPC reply. */
    const char *reply_key;
    /* If set, HTTP sends a result that is a string as it is, with this content type. */
    const char *text_type;

    enum access access;
    enum capability needs;
    /* Optional: decides in place of `needs`. */
    bool (*allows)(const struct call *call, const char *namespace);
    enum target finds;
    bool acls_only; /* answers "ACL support disabled" when they are off */
    bool is_exact;  /* sees every acknowledged write, or is refused */
    /* Is never handed to Nomad: a gateway answers it itself, and only asks whose the token is. */
    bool is_served_locally;
    bool is_stream;   /* has `call->stream`; over HTTP, its route is a WebSocket */
    bool is_download; /* with `is_stream`: its route sends a chunked body instead */
    bool may_revoke;  /* a management token's write goes through on a full disk */
    bool is_audited;  /* a refusal gets an audit line */
    /* If not 0, the handler runs on the server that holds the link of the node that was found, or
     * of the allocation's. That node must know this NODE_PROTOCOL. */
    int64_t node_protocol;
    uint64_t timeout_ms; /* how much longer than usual its answer may take */

    /* Exactly one handler. Each returns a new reference, or NULL with an error.
     *
     * A read or a list depends on the view alone, and runs again when a blocking query wakes. */
    json_t *(*read)(struct call *call, struct error *err);
    const struct listing *list;
    /* Optional with `list`: refuses faulty arguments. */
    int (*check)(const struct call *call, struct error *err);
    /* Builds a write. The dispatcher commits it, runs the handler again after a conflict, and then
     * sends the result; json_null() makes an empty HTTP reply. */
    json_t *(*write)(struct call *call, struct txn *txn, struct error *err);
    /* Optional with `write`: runs once the write is visible, and may complete the result. */
    void (*written)(struct call *call, json_t *result, int64_t revision);
    /* Builds the arguments with which the node gets the same method. Its reply is the result. */
    json_t *(*ask_node)(struct call *call, struct error *err);
    /* Ends with call_answer, at once or later. A stream's answer without an error means that the
     * stream has been taken. */
    void (*run)(struct call *call);
};

/* The tables, each ended by a zeroed row. */
extern const struct endpoint acl_endpoints[], alloc_endpoints[], client_endpoints[],
    evaluation_endpoints[], exec_endpoints[], host_volume_endpoints[], lifecycle_endpoints[],
    logs_endpoints[], job_endpoints[], namespace_endpoints[], metrics_endpoints[], node_endpoints[],
    node_pool_endpoints[], operator_endpoints[], recording_endpoints[], session_endpoints[],
    status_endpoints[], csi_volume_endpoints[], csi_external_endpoints[],
    csi_controller_endpoints[];

/* Ends with NULL. */
const struct endpoint *const *all_endpoints(void);
/* NULL if there is none. */
const struct endpoint *endpoint_named(const char *method);

/* "Permission denied", the exact text that Nomad's CLI looks for. Returns -1. */
int error_denied(struct error *err);
