#include "node/companion/calls.h"

#include <fcntl.h>
#include <utlist.h>

#include "base/file.h"
#include "base/log.h"
#include "base/record.h"
#include "base/text.h"
#include "home/descriptor_channel.h"
#include "mux/yamux.h"
#include "node/companion/task_folder.h"
#include "shim/protocol.h"

#define MAX_ERRANDS 8192
#define MAX_QUEUED_BYTES (256 * KIB)
/* More than a shim's windows let a gateway send. Only one that is up to no good leaves it unread.
 */
#define MAX_UNREAD_BYTES (3 * MIB)
#define LINGER_MS 1000

struct errand {
    struct companion_calls *calls; /* NULL once it is given up */
    struct errand *prev, *next;
    struct rpc_request *request;    /* of a placing */
    struct channel *gateway, *shim; /* of a stream */

    /* While `is_working`, the rest belongs to another thread. */
    bool is_working;
    char *data_dir, *alloc_id, *task;
    char *toolbox; /* to place; NULL for the shim */
    int result;
    struct error err;
};

/* Safe twice. */
static void errand_end(void *ctx) {
    struct errand *errand = ctx;
    if (errand->calls) {
        DL_DELETE(errand->calls->errands, errand);
        errand->calls->count--;
    }
    errand->calls = NULL;
    channel_close(TAKE(errand->gateway));
    channel_close(TAKE(errand->shim));
    if (errand->is_working)
        return;
    free(errand->data_dir);
    free(errand->alloc_id);
    free(errand->task);
    free(errand->toolbox);
    free_later(errand);
}

static struct errand *errand_new(struct companion_calls *calls, const json_t *args) {
    struct errand *errand = NEW(struct errand);
    *errand = (struct errand){calls, .is_working = true,
                              .data_dir = xstrdup(calls->config->nomad_data_dir),
                              .alloc_id = xstrdup(json_text_at(args, "AllocID")),
                              .task = xstrdup(json_text_at(args, "Task"))};
    DL_APPEND(calls->errands, errand);
    calls->count++;
    return errand;
}

void companion_calls_abort(struct companion_calls *calls) {
    while (calls->errands)
        errand_end(calls->errands); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
}

/* Placing programs. */

static void place(void *ctx) {
    struct errand *errand = ctx;
    AUTO_CLOSE int local =
        task_folder_open(errand->data_dir, errand->alloc_id, errand->task, &errand->err);
    errand->result = local < 0 ? -1
                     : errand->toolbox
                         ? task_folder_place_toolbox(local, errand->toolbox, &errand->err)
                         : task_folder_place_shim(local, &errand->err);
}

static void on_placed(void *ctx) {
    struct errand *errand = ctx;
    errand->is_working = false;
    json_auto_t *reply = json_object();
    if (errand->calls && errand->result < 0)
        rpc_fail(errand->request, &errand->err);
    else if (errand->calls)
        rpc_reply(errand->request, reply);
    errand_end(errand);
}

void companion_serve_call(struct companion_calls *calls, struct rpc_request *request) {
    if (!text_equal(request->method, COMPANION_PLACE)) {
        rpc_fail_unknown_method(request);
        return;
    }
    if (calls->count == MAX_ERRANDS) {
        rpc_fail(request, &(struct error){ERR_FULL, "it carries too many streams"});
        return;
    }
    struct errand *errand = errand_new(calls, request->args);
    errand->request = request;
    if (text_equal(json_text_at(request->args, "Program"), "Toolbox"))
        errand->toolbox = xstrdup(calls->config->toolbox);
    request->on_cancel = errand_end;
    request->ctx = errand;
    loop_work(place, on_placed, errand);
}

/* Carrying a stream. */

static size_t on_gateway_data(void *ctx, struct span data) {
    struct errand *errand = ctx;
    channel_write(errand->shim, data);
    if (channel_queued(errand->shim) > MAX_UNREAD_BYTES)
        errand_end(errand);
    return data.len;
}

static size_t on_shim_data(void *ctx, struct span data) {
    struct errand *errand = ctx;
    channel_write(errand->gateway, data);
    if (channel_queued(errand->gateway) > MAX_QUEUED_BYTES)
        channel_pause(errand->shim, true);
    return data.len;
}

static void on_gateway_drained(void *ctx) {
    struct errand *errand = ctx;
    if (errand->shim)
        channel_pause(errand->shim, false);
}

static void on_end(void *ctx, const struct error *err) {
    errand_end(ctx);
}

static const struct channel_events gateway_events = {on_gateway_data, on_end,
                                                     .on_drained = on_gateway_drained};
static const struct channel_events shim_events = {.on_data = on_shim_data, .on_end = on_end};

static void connect_to_shim(void *ctx) {
    struct errand *errand = ctx;
    AUTO_CLOSE int local =
        task_folder_open(errand->data_dir, errand->alloc_id, errand->task, &errand->err);
    errand->result = local < 0 ? -1 : task_folder_connect(local, &errand->err);
}

static void on_connected(void *ctx) {
    struct errand *errand = ctx;
    errand->is_working = false;
    if (errand->result < 0) {
        AUTO_FREE char *task = xasprintf("%.8s/%.64s", errand->alloc_id, errand->task);
        AUTO_FREE char *printable = text_printable(task);
        log_warn("cannot reach the shim of %s: %s", printable, errand->err.message);
    }
    if (errand->result < 0 || !errand->calls) {
        fd_close(&errand->result);
        errand_end(errand);
        return;
    }
    errand->shim = descriptor_channel_new(errand->result, fcntl(errand->result, F_DUPFD_CLOEXEC, 0),
                                          LINGER_MS);
    channel_listen(errand->shim, &shim_events, errand);
    channel_pause(errand->gateway, false);
}

void companion_serve_stream(struct companion_calls *calls, const struct rpc_request *request,
                            struct channel *stream) {
    if (calls->count == MAX_ERRANDS) {
        channel_close(stream);
        return;
    }
    struct errand *errand = errand_new(calls, request->args);
    errand->gateway = stream;
    yamux_widen(stream, COMPANION_WINDOW_BYTES);
    if (json_bool_at(request->args, "Tty"))
        yamux_set_terminal(stream);
    channel_listen(stream, &gateway_events, errand);
    channel_pause(stream, true);
    loop_work(connect_to_shim, on_connected, errand);
}
