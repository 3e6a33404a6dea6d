#include "gateway/cluster/forward.h"

#include "gateway/cluster/members.h"
#include "stream/native.h"

/* The longest honest path has three: to a region, to the recorded holder, to the real one. */
#define MAX_HOPS 5
#define ANSWER_TIMEOUT_MS 30000

struct forward {
    struct call *call;
    const char *region;
    struct rpc_connect *connect;
    struct rpc_call *outgoing;
};

bool is_forwarded(const json_t *args) {
    return json_int_at(args, "Hops") > 0;
}

json_t *forwarded_reply(const struct answer *answer) {
    json_t *reply = json_pack("{sO? sI ss?}", "Result", answer->result, "Index",
                              (json_int_t)answer->index, "NextToken", answer->next_token);
    if (answer->err) {
        json_object_set_new(reply, "Code", json_integer(answer->err->code));
        json_set_text(reply, "Error", answer->err->message);
    }
    return reply;
}

static void on_cancel(void *ctx) {
    AUTO_FREE struct forward *forward = ctx;
    rpc_connect_cancel(forward->connect);
    rpc_call_cancel(forward->outgoing);
}

static struct forward *forward_new(struct call *call) {
    struct forward *forward = NEW(struct forward);
    forward->call = call;
    call->pending.cancel = on_cancel;
    call->pending.ctx = forward;
    return forward;
}

static void on_reply(void *ctx, json_t *reply, const struct error *failure) {
    AUTO_FREE struct forward *forward = ctx;
    struct error err;
    struct answer answer = {
        .result = json_object_get(reply, "Result"),
        .index = json_int_at(reply, "Index"),
        .next_token = json_string_value(json_object_get(reply, "NextToken")),
    };
    int64_t code = json_int_at(reply, "Code");
    if (failure)
        error_set(&err, failure->code, "the call was passed to another server%s: %s",
                  failure->code == ERR_UNKNOWN_OUTCOME ? ", and may have been carried out" : "",
                  failure->message);
    else if (code >= 400 && code < 600)
        error_set(&err, (enum error_code)code, "%s", json_text_at(reply, "Error"));
    else
        error_set(&err, ERR_PROTOCOL, "the other region's server is not orch; is its kind set?");
    if (failure || code || !answer.result)
        answer = (struct answer){&err, .index = answer.index};
    call_answer(forward->call, answer);
}

static void forward_on_link(struct call *call, struct rpc_peer *server) {
    const char *method = call->endpoint->method;
    int64_t hops = MAX(call->options->hops, 0);
    struct error err;
    if (hops >= MAX_HOPS) {
        error_set(&err, ERR_FAILED, "the call went through %d servers: their routes form a loop",
                  MAX_HOPS);
        call_fail(call, &err);
        return;
    }
    json_auto_t *args = json_copy(call->args);
    json_object_set_new(args, "Hops", json_integer(hops + 1));
    json_set_text(args, "Source", call->caller.source);
    json_set_text(args, "OriginName", call->caller.origin.name);
    json_object_set_new(args, "OriginTrust", json_integer(call->caller.origin.trust));
    if (call->frames) {
        bridge_start(&call->server->bridges, call->frames, frame_stream_call(server, method, args),
                     "the next server");
        call_answer(call, (struct answer){0});
        return;
    }
    uint64_t wait_ms = call->options->min_index ? call_wait_ms(call) * 17 / 16 : 0;
    struct forward *forward = forward_new(call);
    forward->outgoing =
        rpc_call(server, method, args, wait_ms + ANSWER_TIMEOUT_MS + call->endpoint->timeout_ms,
                 on_reply, forward);
}

void forward_to_link_holder(struct call *call, struct rpc_peer *holder) {
    json_object_set_new(call->args, "ExpectsNode", json_true());
    if (call->new_session) /* the holder must not pick another of the job's allocations */
        json_set_text(call->args, "AllocID", call->target->alloc_id);
    forward_on_link(call, holder);
}

static void on_connected(void *ctx, struct rpc_peer *server, const struct error *failure) {
    AUTO_FREE struct forward *forward = ctx;
    if (server) {
        forward_on_link(forward->call, server);
        return;
    }
    struct error err = *failure;
    error_wrap(&err, "no server of region \"%s\" can be reached", forward->region);
    call_fail(forward->call, &err);
}

void forward_to_region(struct call *call, const struct rpc_destination *region) {
    struct forward *forward = forward_new(call);
    forward->region = region->region;
    forward->connect = rpc_pool_connect(call->server->pool, region, on_connected, forward);
}

void forward_to_member(struct call *call, const char *server_id) {
    struct forward *forward = forward_new(call);
    forward->region = call->server->config->region;
    forward->connect = member_connect(call->server, server_id, on_connected, forward);
}
