/* What a gateway asks of a node's companion. Every one that claims the node is asked, since none is
 * believed: the true one is that which reaches the shim. */
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/cluster/companions.h"

#define PLACE_TIMEOUT_MS 5000

static struct claims claims_on(const struct nomad_backend *nomad,
                               const struct session_info *session) {
    return companions_on(nomad->backend.server->companions, session->node_id);
}

uint64_t companion_serial(const struct nomad_backend *nomad, const struct session_info *session) {
    return claims_on(nomad, session).newest;
}

static json_t *task_arguments(const struct session_info *session) {
    return json_pack("{ss ss}", "AllocID", session->alloc_id, "Task", session->task);
}

/* Reaching a shim. */

struct reach {
    struct approach {
        struct reach *reach;
        struct channel *stream;
        bool is_acknowledged;
    } approaches[MAX_CLAIMS_PER_NODE];
    size_t pending;
    struct shim_ticket ticket;
    struct timer timeout;
    struct operation *operation;
    reached_fn *done;
    void *ctx;
};

static void reach_free(void *ctx) {
    struct reach *reach = ctx;
    reach->operation->cancel = NULL;
    timer_stop(&reach->timeout);
    for (size_t i = 0; i < MAX_CLAIMS_PER_NODE; i++)
        channel_close(reach->approaches[i].stream);
    free_later(reach);
}

static void end_reach(struct reach *reach, struct channel *stream) {
    reach_free(reach);
    reach->done(reach->ctx, stream);
}

static void on_reach_timeout(void *ctx) {
    end_reach(ctx, NULL);
}

static void end_approach(void *ctx, const struct error *err) {
    struct approach *approach = ctx;
    channel_close(TAKE(approach->stream));
    if (!--approach->reach->pending)
        end_reach(approach->reach, NULL);
}

/* A wrong proof ends the stream, so its time tells nothing that a second guess could use. */
static size_t on_proof(void *ctx, struct span data) {
    struct approach *approach = ctx;
    struct error err;
    if (!approach->is_acknowledged) {
        ssize_t used = rpc_read_stream_ack(data, &err);
        approach->is_acknowledged = used > 0;
        if (used < 0)
            end_approach(approach, &err);
        return (size_t)MAX(used, 0);
    }
    if (data.len < TICKET_CHARS)
        return 0;
    if (memcmp(data.data, approach->reach->ticket.proof, TICKET_CHARS) == 0)
        end_reach(approach->reach, TAKE(approach->stream));
    else
        end_approach(approach, NULL);
    return TICKET_CHARS;
}

void companion_reach(const struct nomad_backend *nomad, const struct session_info *session,
                     const struct shim_ticket *ticket, uint64_t timeout_ms,
                     struct operation *operation, reached_fn *done, void *ctx) {
    static const struct channel_events events = {.on_data = on_proof, .on_end = end_approach};
    struct claims claims = claims_on(nomad, session);
    struct reach *reach = NEW(struct reach);
    *reach = (struct reach){.pending = claims.count,
                            .ticket = *ticket,
                            .operation = operation,
                            .done = done,
                            .ctx = ctx};
    *operation = (struct operation){reach_free, reach};
    timer_start(&reach->timeout, timeout_ms, on_reach_timeout, reach);
    json_auto_t *args = task_arguments(session);
    json_object_set_new(args, "Tty", json_boolean(session->tty));
    for (size_t i = 0; i < claims.count; i++) {
        struct channel *stream = rpc_open_stream(claims.peers[i], COMPANION_REACH, args);
        reach->approaches[i] = (struct approach){reach, .stream = stream};
        yamux_widen(stream, COMPANION_WINDOW_BYTES);
        if (session->tty)
            yamux_set_terminal(stream);
        channel_write(stream, span_of_text(ticket->key));
        channel_listen(stream, &events, &reach->approaches[i]);
    }
}

/* Placing programs. A false companion may answer first, so all are waited for. */

struct placing {
    struct errand {
        struct placing *placing;
        struct rpc_call *call;
    } errands[MAX_CLAIMS_PER_NODE];
    size_t pending;
    bool has_succeeded;
    struct operation *operation;
    placed_fn *done;
    void *ctx;
};

static void placing_free(void *ctx) {
    struct placing *placing = ctx;
    placing->operation->cancel = NULL;
    for (size_t i = 0; i < MAX_CLAIMS_PER_NODE; i++)
        rpc_call_cancel(placing->errands[i].call);
    free_later(placing);
}

static void on_placed(void *ctx, json_t *reply, const struct error *err) {
    struct errand *errand = ctx;
    struct placing *placing = errand->placing;
    errand->call = NULL;
    placing->has_succeeded |= !err;
    if (--placing->pending)
        return;
    placing_free(placing);
    placing->done(placing->ctx, placing->has_succeeded ? NULL : err);
}

void companion_place(const struct nomad_backend *nomad, const struct session_info *session,
                     const char *program, struct operation *operation, placed_fn *done, void *ctx) {
    struct claims claims = claims_on(nomad, session);
    struct placing *placing = NEW(struct placing);
    *placing =
        (struct placing){.pending = claims.count, .operation = operation, .done = done, .ctx = ctx};
    *operation = (struct operation){placing_free, placing};
    json_auto_t *args = task_arguments(session);
    json_set_text(args, "Program", program);
    for (size_t i = 0; i < claims.count; i++)
        placing->errands[i] =
            (struct errand){placing, rpc_call(claims.peers[i], COMPANION_PLACE, args,
                                              PLACE_TIMEOUT_MS, on_placed, &placing->errands[i])};
}
