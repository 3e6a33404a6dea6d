/* Takes every call, from either port, through the same steps:
 *
 *   route         to this server's back end for the region, or untouched to another region
 *   authenticate  to a principal, who is charged for the call from then on
 *   read          the body, and decode the request
 *   resolve       the target of a stream, and find the server that reaches it
 *   authorise     what the stream would do there
 *   audit         a change, or a read of logs, files or variables
 *   serve         open the stream, or have the call answered
 *
 * A call that is no stream is resolved and authorised where it is served: on the view at each run
 * (gateway/dispatch/execute.h), or by Nomad. */
#pragma once

#include "gateway/core/endpoint.h"

/* A call as a port has read it. */
struct incoming_call {
    struct server *server;
    const struct endpoint *endpoint;
    json_t *args;
    struct caller caller;
    struct frame_stream *frames; /* of a streaming call */
    /* Set for a body that is still unread. Gets the answer's `ctx`; see call_take_body. */
    callback_fn *read_body;
    size_t body_bound;
    const struct passed_request *passed; /* must outlive the call */
};

/* Shares the arguments. */
struct call *call_new(const struct incoming_call *incoming, answer_fn *answered, void *ctx);
/* Answers once, perhaps before it returns, unless the call is cancelled. Either frees the call. */
void call_run(struct call *call);
/* Goes on after `read_body`. The bytes must last until the call ends. */
void call_take_body(struct call *call, struct span body);
/* Takes a `struct call`. A write may still happen. */
void call_cancel(void *call);

/* A call that a server makes of itself. It takes the same path as any other, also to another
 * server. Takes `args`. Answers once and later, unless it is cancelled. */
struct internal_call *internal_call_start(struct server *server, const char *method, json_t *args,
                                          answer_fn *answered, void *ctx);
/* Takes NULL. */
void internal_call_cancel(struct internal_call *internal);
