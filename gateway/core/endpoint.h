/* An endpoint is a row in a table. gateway/dispatch/dispatch.h takes every call through the same
 * steps, and the row says what each step looks for. */
#pragma once

#include "gateway/core/call.h"
#include "store/tables.h"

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

static inline bool access_is_by_token(enum access access) {
    return access == ACCESS_ANY_CALLER || access == ACCESS_CAPABILITY;
}

static inline bool access_is_by_certificate(enum access access) {
    return access >= ACCESS_NODE_CERT;
}

/* The object that is looked up before the handler runs, by its ID in the call's options. A caller
 * who may not see the object gets the same answer whether or not it exists. */
enum object_kind {
    FINDS_NOTHING,
    FINDS_JOB,
    FINDS_ALLOC,
    FINDS_EVALUATION,
    FINDS_DEPLOYMENT,
    FINDS_NODE,
    FINDS_SESSION, /* also by a prefix; its owner does not need `needs` */
};

/* A list that the dispatcher walks, filters by namespace and pages. */
struct listing {
    /* The keys to walk, to free; it includes the request's prefix where that applies. */
    char *(*prefix)(const struct call *call);
    /* If set, only records of the request's namespace (or with "*", of any) in which the caller
     * holds `needs` are listed. */
    const char *(*namespace_of)(const void *record);
    /* One entry, or NULL to leave the record out. */
    json_t *(*render)(const struct call *call, const void *record);
};

/* What a user's stream is aimed at. Borrows its strings. */
struct aim {
    enum {
        AIM_AT_SESSION,    /* the options' session ID, or a prefix of it */
        AIM_AT_ALLOCATION, /* the options' allocation ID */
        AIM_AT_TASK, /* in that allocation, one with that prefix, or one of the options' job */
    } kind;
    const char *task;    /* empty if the allocation has only one */
    bool takes_any_task; /* if none is named */
    bool takes_ended;    /* an allocation that has ended */
    const char *group;   /* optional: that the allocation must be of */
    const char *action;  /* optional: of the task. The allocation must be of the options' job */
};

/* A row's part in the steps of a user's stream. */
struct stream_handler {
    /* Before resolving. Unless it aims at a session, it also sets `call->permission`. */
    int (*aim)(struct call *call, struct aim *aim, struct error *err);
    /* After resolving: completes `call->permission`. */
    int (*describe)(struct call *call, struct error *err);
    /* After authorising. Ends with call_answer; with no error, it has taken `call->frames`. */
    void (*open)(struct call *call);
};

struct endpoint {
    const char *method; /* over RPC: "Job.GetJob" */
    /* Over HTTP: "GET /v1/job/{JobID}". PUT also takes POST. One that ends in "?name=value"
     * needs that in the query, and wins over the same without. */
    const char *routes[2];
    /* The HTTP body goes under this argument. With NULL, its members are the arguments. */
    const char *body_key;
    /* The arguments that it has beside the call's options, or NULL. */
    const struct record_type *request;
    /* An RPC reply holds the result under this key; HTTP sends the result alone. With NULL, the
     * result is the RPC reply. */
    const char *reply_key;
    /* If set, HTTP sends a result that is a string as it is, with this content type. */
    const char *text_type;
    bool has_digest; /* HTTP sends the SHA-256 of the JSON in a Digest header */

    enum access access;
    enum capability needs;
    /* Optional: decides in place of `needs`. */
    bool (*allows)(const struct call *call, const char *namespace);
    enum object_kind finds;
    bool acls_only;         /* answers "ACL support disabled" when they are off */
    bool is_exact;          /* sees every acknowledged write, or is refused */
    bool is_served_locally; /* on this server's view: the back end only says who the caller is */
    bool is_stream;         /* has `call->frames`; over HTTP, its route is a WebSocket */
    bool is_download;       /* with `is_stream`: its route sends a chunked body instead */
    bool may_revoke;        /* a management token's write goes through on a full disk */
    bool is_audited_read;   /* gives out logs, files or variables. Changes need no mark */
    bool is_stop;           /* a revocation or a stop: goes on though it cannot be audited */
    /* With `is_served_locally`: Nomad answers in its region, unless the query has this parameter.
     */
    const char *is_passed_unless;
    bool prefers_rpc;    /* in a Nomad region, it is not passed to the HTTP API */
    uint64_t timeout_ms; /* how much longer than usual its answer may take */
    /* Optional: told of every refusal, at whatever step. */
    void (*on_refused)(const struct call *call, const struct error *err);

    /* Exactly one handler. Those that return JSON return a new reference, or NULL with an error.
     *
     * A read or a list depends on the view alone, and runs again when a blocking query wakes. */
    json_t *(*read)(struct call *call, struct error *err);
    const struct listing *list;
    /* Optional: further records for `list`, or NULL. See view_fall_back. */
    const struct tree *(*list_fallback)(const struct call *call);
    /* Optional with `list`: refuses faulty arguments. */
    int (*check)(const struct call *call, struct error *err);
    /* Builds a write. The dispatcher commits it, runs the handler again after a conflict, and then
     * sends the result; json_null() makes an empty HTTP reply. */
    json_t *(*write)(struct call *call, struct txn *txn, struct error *err);
    /* Optional with `write`: runs once the write is visible, and may complete the result. */
    void (*written)(struct call *call, json_t *result, int64_t revision);
    /* Builds the arguments with which the node that was found, or the allocation's, gets the same
     * method. Runs on the server that holds that node's link. The node's reply is the result. */
    json_t *(*ask_node)(struct call *call, struct error *err);
    /* Ends with call_answer, at once or later. A stream's answer without an error means that its
     * frames have been taken. */
    void (*run)(struct call *call);
    const struct stream_handler *stream;
};

/* NULL if there is none. */
const struct endpoint *endpoint_named(const struct server *server, const char *method);

/* For handlers. */

/* Both set `err` and return NULL, as a failing handler does. */
json_t *deny(struct error *err);
PRINTF(3) json_t *refuse(struct error *err, enum error_code code, const char *format, ...);
/* The keys of `table` that start with the request's prefix, to free. */
char *call_prefix(const struct call *call, const struct table *table);
/* The `written` of a row whose result is the record that it wrote: fills in its indexes. */
void stamp_result(struct call *call, json_t *result, int64_t revision);
