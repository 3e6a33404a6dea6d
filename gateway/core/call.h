/* One call, from the moment that the HTTP or RPC API has read it until it is answered. */
#pragma once

#include "gateway/core/principal.h"
#include "gateway/core/server.h"

/* Work that ends later. Whoever starts it fills this in, so that its owner can cancel it. */
struct operation {
    callback_fn *cancel; /* NULL while nothing is under way */
    void *ctx;
};

/* Safe if nothing is under way. */
void operation_cancel(struct operation *operation);

/* What the entries of a list are asked to include. */
struct list_fields {
    bool resources, task_states, os, meta;
};

/* The arguments that any call may have, under Nomad's RPC names. */
struct call_options {
    char *region, *namespace, *auth_token;
    char *alloc_id, *job_id, *eval_id, *deployment_id, *node_id,
        *session_id; /* the object that is meant */
    char *prefix, *filter, *next_token;
    int64_t per_page;
    bool is_reverse;
    bool wants_whole_list; /* page by page, for a caller who has asked for no pages */
    int64_t min_index, max_wait_ns;
    bool allows_stale;
    struct list_fields *fields;            /* or NULL */
    bool wants_related, wants_global_only; /* evaluations, and tokens */
    int64_t hops;                          /* how often it has been forwarded */
    bool expects_node;                     /* it was forwarded here for a node's link */
};

DECLARE_RECORD(call_options)

/* The result of resolving: where a session or a log is. */
struct target {
    char *namespace, *job_id, *alloc_id, *task, *node_id, *node_name;
    bool reaches_host;      /* the task's driver is known not to isolate files */
    char *session_id;       /* empty unless a session that exists is meant */
    struct strings command; /* of the action that was aimed at */
    bool is_in_nomad;
    bool is_isolated, has_own_network; /* as far as is known */
    struct strings ports;              /* the allocation's own: numbers and labels */
    char *alloc_name;
};

DECLARE_RECORD(target)

enum action {
    ACTION_CALL, /* to go on waiting for an answer, which its own handler judges */
    ACTION_READ_LOGS,
    ACTION_READ_FILES,
    ACTION_RUN_SESSION, /* to start it, or be in it as its owner */
    ACTION_WATCH_SESSION,
    ACTION_JOIN_SESSION,
};

/* What a principal asks to be authorised for. Borrows its pointers. */
struct permission {
    enum action action;
    const struct target *target;        /* of logs and files */
    const struct session_info *session; /* of the actions on a session */
};

/* In the Via header of a passed request, by which a gateway knows one that has come back. */
#define GATEWAY_VIA_NAME "orch-gateway"

/* A request that goes on to the back end's own HTTP API. */
struct passed_request {
    struct http_request *http;
    char *path; /* decoded and cleaned: what is judged is what is sent */
    struct string_map query;
};

/* Borrowed for the length of the callback. */
struct answer {
    const struct error *err;
    json_t *result;         /* without an error; NULL for a stream, whose frames have been taken */
    int64_t index;          /* 0 if the call did not get as far as the state */
    const char *next_token; /* or NULL */
    int passed_status;      /* of a passed request, whose reply has been taken care of */
};

typedef void answer_fn(void *ctx, const struct answer *answer);

struct call {
    struct server *server;
    const struct endpoint *endpoint;
    const struct call_ops *ops;
    struct caller caller;
    struct account account;
    struct frame_stream *frames;         /* of a streaming call */
    const struct passed_request *passed; /* or NULL */
    /* As RPC has them: only to be decoded, or forwarded to another server. */
    json_t *args;
    struct call_options *options;
    const char *namespace; /* of the request; may be "*" */
    const char *region;    /* of the request, or else the server's */
    /* Set by whatever answers later, for when the caller has gone. */
    struct operation pending;

    /* Each is set by its step of the dispatcher. */
    struct backend *backend;
    struct principal *principal; /* of a row that goes by the token */
    const void *request;         /* of the row's `request` type */
    struct target *target;       /* of a stream */
    struct permission permission;
    struct session_info *new_session; /* that an exec would start; its handler may take it */
    const char *resumed_session_id;   /* if the caller brings a secret to resume that one with */
    size_t body_bytes;
    /* Set by the relay of a passed request, as it learns them. */
    const struct buf *passed_body; /* its start */
    int passed_status;
    uint64_t busy_ns; /* of the last run of a blocking query */

    /* Valid while a handler runs. */
    struct rights rights;
    unsigned write_attempt; /* how many commits of this call have failed */
    const char *node_id;    /* with ACCESS_NODE */
    const struct job *job;  /* also that of a found allocation */
    const struct alloc *alloc;
    const struct evaluation *evaluation;
    const struct deployment *deployment;
    const struct node *node;
    const struct session_info *session;
    struct rpc_peer *node_link; /* once the node is located */
};

/* The dispatcher's side of the two functions below. */
struct call_ops {
    void (*answer)(struct call *call, const struct answer *answer);
    void (*restart)(struct call *call);
};

/* Neither cancels `call->pending`: its owner has finished. */

/* Answers the call and frees it. */
void call_answer(struct call *call, struct answer answer);
/* Takes the call through the dispatcher again, because what it has found is out of date. */
void call_start_over(struct call *call);

void call_fail(struct call *call, const struct error *err);
PRINTF(3) void call_refuse(struct call *call, enum error_code code, const char *format, ...);
/* For how long the call asks to block. */
uint64_t call_wait_ms(const struct call *call);
bool call_allows(const struct call *call, enum capability capability, const char *name);

/* "Permission denied", the exact text that Nomad's CLI looks for. Returns -1. */
int error_denied(struct error *err);
