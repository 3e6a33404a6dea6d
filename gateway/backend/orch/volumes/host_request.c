#include "gateway/backend/orch/volumes/host_request.h"

#include "base/id.h"
#include "base/text.h"
#include "gateway/core/endpoint.h"

enum request_state {
    REQUEST_QUEUED, /* behind the volume's earlier operations */
    REQUEST_COMMITTING,
    REQUEST_STORED, /* and waiting for the worker's outcome */
};

/* What has become of the record that holds the operation. */
enum fate {
    FATE_OPEN,
    FATE_OVERTAKEN, /* it holds a later operation */
    FATE_REMOVED,
};

struct request {
    struct call *call;
    enum request_state state;
    struct volume_intent intent;
    struct view_watch *watch;
    struct deferred step;
    struct timer deadline;
    struct txn *commit;
    int64_t revision; /* at which the intent was stored */

    /* Noted change by change: the next operation may replace this one within a turn of the loop. */
    struct host_volume *seen; /* the latest record that held this operation */
    enum fate fate;
};

static void request_free(void *ctx) {
    struct request *request = ctx;
    if (request->commit)
        txn_abandon(request->commit);
    view_watch_cancel(request->watch);
    defer_cancel(&request->step);
    timer_stop(&request->deadline);
    host_volume_freep(&request->seen);
    host_volume_freep(&request->intent.spec);
    free(request->intent.volume_id);
    free(request->intent.operation_id);
    free(request);
}

static void finish(struct request *request, struct answer answer) {
    struct call *call = request->call;
    request_free(request);
    call_answer(call, answer);
}

static void succeed(struct request *request) {
    /* The intent's index, so that a blocking query for the volume's readiness returns at once. */
    json_auto_t *result = json_pack("{sI}", "Index", (json_int_t)request->revision);
    if (request->intent.verb != VERB_DELETE) {
        json_object_set_new(result, "Volume", host_volume_encode(request->seen));
        json_set_text(result, "Warnings", "");
    }
    finish(request,
           (struct answer){.result = result, .index = view_revision(request->call->server->view)});
}

/* With the operation's own error, if it has one by now. */
static void fail(struct request *request, const char *otherwise) {
    const struct volume_operation *operation = request->seen ? request->seen->operation : NULL;
    struct error err;
    if (operation && operation->error_code)
        error_set(&err, (enum error_code)operation->error_code, "%s", operation->error);
    else
        error_set(&err, request->state == REQUEST_QUEUED ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME,
                  "volume %s: %s", request->intent.volume_id, otherwise);
    finish(request, (struct answer){.err = &err});
}

static void await_outcome(struct request *request) {
    const struct host_volume *seen = request->seen;
    bool is_done = seen && !host_volume_is_busy(seen);
    if (is_done ? !seen->operation->error_code
                : request->fate == FATE_REMOVED && request->intent.verb == VERB_DELETE)
        succeed(request);
    else if (is_done || request->fate != FATE_OPEN)
        fail(request, "another operation has overtaken this one");
    else if (seen && seen->state == HOST_VOLUME_UNAVAILABLE)
        fail(request, "its node is down; the operation goes on when that returns");
}

static void on_committed(void *ctx, int64_t revision, const struct error *err);

static void record_intent(struct request *request) {
    struct view *view = request->call->server->view;
    struct error err;
    CLEANUP(txn_freep) struct txn *txn = txn_new(view);
    if (volume_intent_record(view, &request->intent, txn, &err) < 0) {
        finish(request, (struct answer){.err = &err});
    } else if (!txn_is_empty(txn)) {
        request->state = REQUEST_COMMITTING;
        request->commit = txn_commit(TAKE(txn), on_committed, request);
    }
}

static void step(void *ctx) {
    struct request *request = ctx;
    if (request->state == REQUEST_QUEUED)
        record_intent(request);
    else if (request->state == REQUEST_STORED)
        await_outcome(request);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct request *request = ctx;
    request->commit = NULL;
    if (err && err->code != ERR_CONFLICT) {
        finish(request, (struct answer){.err = err});
        return;
    }
    request->state = err ? REQUEST_QUEUED : REQUEST_STORED;
    request->revision = revision;
    step(request);
}

static void on_volume_changed(void *ctx, const void *before, const void *after) {
    struct request *request = ctx;
    const struct host_volume *volume = view_changed_record(before, after);
    if (!text_equal(volume->id, request->intent.volume_id))
        return;
    if (!after) {
        request->fate = FATE_REMOVED;
    } else if (volume->operation &&
               text_equal(volume->operation->id, request->intent.operation_id)) {
        host_volume_freep(&request->seen);
        request->seen = record_copy(&host_volume_type, volume);
    } else if (request->seen && request->fate == FATE_OPEN) {
        request->fate = FATE_OVERTAKEN;
    }
    defer(&request->step, step, request);
}

static void on_deadline(void *ctx) {
    struct request *request = ctx;
    fail(request, request->state == REQUEST_STORED
                      ? "its node has not finished in time; the operation goes on"
                      : "timed out waiting for other operations on it");
}

void volume_request(struct call *call, enum volume_verb verb, struct host_volume *spec,
                    bool is_forced) {
    struct request *request = NEW(struct request);
    request->call = call;
    request->intent = (struct volume_intent){
        .verb = verb,
        .spec = spec,
        .is_forced = is_forced,
        .volume_id = *spec->id ? xstrdup(spec->id) : id_new(),
        .operation_id = id_new(),
    };
    request->watch = view_watch(call->server->view, &host_volume_table, on_volume_changed, request);
    timer_start(&request->deadline, VOLUME_REQUEST_TIMEOUT_MS, on_deadline, request);
    call->pending.cancel = request_free;
    call->pending.ctx = request;
    step(request);
}
