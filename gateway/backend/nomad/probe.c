#include "gateway/backend/nomad/probe.h"

#include "base/record.h"
#include "rpc/wire.h"
#include "stream/nomad/messages.h"

#define ANSWER_TIMEOUT_MS 5000
/* No file has a NUL in its name. */
#define NO_PROGRAM "orch-checks-access\0"

struct nomad_probe {
    json_t *request;
    struct rpc_connect *connect;
    struct channel *stream;
    struct unpacker unpacker;
    bool acknowledged;
    struct timer timeout;
    void (*done)(void *ctx, bool is_denied);
    void *ctx;
};

json_t *nomad_exec_target(const struct rpc_destination *nomad, const struct session_info *session,
                          const char *secret) {
    json_t *target = json_object();
    json_set_text(target, "Region", nomad->region);
    json_set_text(target, "AuthToken", secret);
    json_set_text(target, "Namespace", session->namespace);
    json_set_text(target, "JobID", session->job_id);
    json_set_text(target, "AllocID", session->alloc_id);
    json_set_text(target, "Task", session->task);
    return target;
}

void nomad_probe_cancel(struct nomad_probe *probe) {
    if (!probe)
        return;
    rpc_connect_cancel(probe->connect);
    if (probe->stream)
        channel_close(probe->stream);
    timer_stop(&probe->timeout);
    json_decref(probe->request);
    free_later(probe);
}

static void finish(struct nomad_probe *probe, bool is_denied) {
    nomad_probe_cancel(probe);
    probe->done(probe->ctx, is_denied);
}

static bool is_denial(const json_t *message) {
    struct nomad_output output = {0};
    struct error err;
    bool failed = nomad_output_from_rpc(message, &output, &err) < 0;
    nomad_output_clear(&output);
    return failed && err.code == ERR_DENIED;
}

static size_t on_data(void *ctx, struct span data) {
    struct nomad_probe *probe = ctx;
    json_auto_t *message = NULL;
    struct error err;
    ssize_t used = probe->acknowledged ? unpack_next(&probe->unpacker, data, &message, &err)
                                       : rpc_read_stream_ack(data, &err);
    probe->acknowledged |= used > 0;
    if (used < 0 || message)
        finish(probe, message && is_denial(message));
    return (size_t)MAX(used, 0);
}

static void on_end(void *ctx, const struct error *cause) {
    finish(ctx, false);
}

static void on_timeout(void *ctx) {
    finish(ctx, false);
}

static void on_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct nomad_probe *probe = ctx;
    probe->connect = NULL;
    if (err) {
        finish(probe, false);
        return;
    }
    probe->stream = rpc_open_stream(peer, NOMAD_EXEC_METHOD, probe->request);
    channel_listen(probe->stream, &events, probe);
}

struct nomad_probe *nomad_probe(struct rpc_pool *pool, const struct rpc_destination *nomad,
                                const struct session_info *session, const char *secret,
                                void (*done)(void *ctx, bool is_denied), void *ctx) {
    struct nomad_probe *probe = NEW(struct nomad_probe);
    *probe =
        (struct nomad_probe){nomad_exec_target(nomad, session, secret),
                             .unpacker.limit = NOMAD_MAX_MESSAGE_BYTES, .done = done, .ctx = ctx};
    /* Nomad checks alloc-exec, then that there is a command, then alloc-node-exec. A container's
     * driver is spared the command, since it would start its runtime to look for the program. */
    if (session->reaches_host)
        json_object_set_new(probe->request, "Cmd",
                            json_pack("[s%]", NO_PROGRAM, sizeof(NO_PROGRAM) - 1));
    probe->connect = rpc_pool_connect(pool, nomad, on_connected, probe);
    timer_start(&probe->timeout, ANSWER_TIMEOUT_MS, on_timeout, probe);
    return probe;
}
