#include "gateway/dispatch/execute.h"

#include "base/id.h"
#include "gateway/access/accounts.h"
#include "gateway/audit/disk_space.h"
#include "gateway/cluster/node_call.h"
#include "gateway/dispatch/listing.h"
#include "gateway/dispatch/lookup.h"

#define MAX_WAIT_AHEAD_MS 1000
#define MAX_WRITE_ATTEMPTS 64
#define SMALL_WRITE_BYTES (4 * KIB)

enum wait_state {
    WAIT_NOT_BEGUN,
    WAIT_BLOCKING,
    WAIT_OVER,
};

struct execution {
    struct call *call;
    struct turn turn;
    struct view_refresh *refresh;
    bool has_refreshed;

    struct view_query query;
    enum wait_state wait_state;
    struct timer wait;

    struct txn *commit;
    json_t *write_result;
    struct charge queued_write;
};

static void execution_free(void *ctx) {
    struct execution *execution = ctx;
    execution->call->pending.cancel = NULL;
    turn_cancel(&execution->turn);
    if (execution->refresh)
        view_refresh_cancel(execution->refresh);
    view_query_clear(&execution->query);
    timer_stop(&execution->wait);
    if (execution->commit)
        txn_abandon(execution->commit);
    json_decref(execution->write_result);
    charge_release(&execution->queued_write);
    free(execution);
}

static void finish(struct execution *execution, struct answer answer) {
    struct call *call = execution->call;
    execution_free(execution);
    call_answer(call, answer);
}

static void run(void *ctx);

static void run_in_turn(void *ctx) {
    struct execution *execution = ctx;
    call_take_turn(&execution->turn, execution->call, run, execution);
}

static void on_refreshed(void *ctx) {
    ((struct execution *)ctx)->refresh = NULL;
    run_in_turn(ctx);
}

/* Returns true if the call will be run again, once the view has caught up. */
static bool refreshes(struct execution *execution) {
    if (execution->has_refreshed)
        return false;
    execution->has_refreshed = true;
    execution->refresh = view_refresh(execution->call->server->view, on_refreshed, execution);
    return execution->refresh;
}

/* What a call is refused for lacking may just have been written through another server. */
static bool catches_up(struct execution *execution, const struct error *err) {
    return err->code < ERR_FAILED && !access_is_by_certificate(execution->call->endpoint->access) &&
           refreshes(execution);
}

static void turn_down(struct execution *execution, const struct error *err) {
    if (!catches_up(execution, err))
        finish(execution, (struct answer){.err = err});
}

static void on_wait_over(void *ctx) {
    ((struct execution *)ctx)->wait_state = WAIT_OVER;
    run_in_turn(ctx);
}

static void await_change(struct execution *execution) {
    const struct call *call = execution->call;
    view_query_wait(&execution->query, run_in_turn, execution);
    if (execution->wait_state == WAIT_BLOCKING)
        return;
    execution->wait_state = WAIT_BLOCKING;
    uint64_t wait_ms = call_wait_ms(call);
    /* An index from before a restore may not be reached for days. */
    if (call->options->min_index > view_revision(call->server->view))
        wait_ms = MIN(wait_ms, MAX_WAIT_AHEAD_MS);
    timer_start(&execution->wait, wait_ms + random_jitter(wait_ms / 16), on_wait_over, execution);
}

/* An object that is known by ID alone may only be hidden, which index and waiting would betray. */
static bool may_be_hidden(const struct endpoint *endpoint) {
    return endpoint->finds == FINDS_ALLOC || endpoint->finds == FINDS_EVALUATION ||
           endpoint->finds == FINDS_DEPLOYMENT || endpoint->finds == FINDS_SESSION;
}

static void run_read(struct execution *execution) {
    struct call *call = execution->call;
    const struct endpoint *endpoint = call->endpoint;
    struct view *view = call->server->view;
    struct error err;
    json_auto_t *result = NULL;
    AUTO_FREE char *next_token = NULL;
    uint64_t began_ns = uv_hrtime();
    view_track(view, &execution->query);
    if (lookup_object(call, &err) == 0)
        result = endpoint->list ? listing_run(call, &next_token, &err)
                                : listing_narrow(call, endpoint->read(call, &err), &err);
    view_untrack(view);
    call->busy_ns = uv_hrtime() - began_ns;
    if (!result && execution->wait_state == WAIT_NOT_BEGUN && catches_up(execution, &err))
        return;

    /* The index of a list that is sent in pages must cover the pages still to come. */
    if (next_token && call->options->wants_whole_list)
        view_query_cover_prefixes(&execution->query);
    int64_t index = execution->query.index;
    if (!result && (err.code != ERR_NOT_FOUND || may_be_hidden(endpoint)))
        finish(execution, (struct answer){&err, .index = err.code == ERR_NOT_FOUND ? 1 : 0});
    else if (index <= call->options->min_index && execution->wait_state != WAIT_OVER)
        await_change(execution);
    else
        finish(execution,
               (struct answer){result ? NULL : &err, result, index, .next_token = next_token});
}

/* So that an administrator can revoke access on a full disk. */
static bool spends_reserve(const struct call *call, const struct error *err) {
    return call->endpoint->may_revoke && call->principal->is_management &&
           err->code == ERR_UNKNOWN_OUTCOME && strstr(err->message, "disk is full") &&
           disk_space_spend_reserve(call->server->disk_space);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct execution *execution = ctx;
    struct call *call = execution->call;
    json_auto_t *result = TAKE(execution->write_result);
    execution->commit = NULL;
    charge_release(&execution->queued_write);
    if (err && ++call->write_attempt < MAX_WRITE_ATTEMPTS &&
        (err->code == ERR_CONFLICT || spends_reserve(call, err))) {
        run_in_turn(execution);
        return;
    }
    if (!err && call->endpoint->written)
        call->endpoint->written(call, result, revision);
    finish(execution, (struct answer){err, err ? NULL : result, .index = err ? 0 : revision});
}

static int charge_write(struct execution *execution, struct error *err) {
    const struct call *call = execution->call;
    struct quota *queue = &call->server->accounts->queued_writes;
    int64_t bytes = (int64_t)(SMALL_WRITE_BYTES + 2 * call->body_bytes); /* a job is stored twice */
    if (access_is_by_certificate(call->endpoint->access))
        return 0;
    if (quota_check(queue, call->account.name, bytes, err) < 0)
        return -1;
    charge_set(&execution->queued_write, queue, call->account.name, bytes);
    return 0;
}

static void run_write(struct execution *execution) {
    struct call *call = execution->call;
    struct error err;
    CLEANUP(txn_freep) struct txn *txn = txn_new(call->server->view);
    if (lookup_object(call, &err) == 0 && charge_write(execution, &err) == 0)
        execution->write_result = call->endpoint->write(call, txn, &err);
    if (!execution->write_result)
        turn_down(execution, &err);
    else if (txn_is_empty(txn))
        on_committed(execution, view_revision(call->server->view), NULL);
    else
        execution->commit = txn_commit(TAKE(txn), on_committed, execution);
}

/* The handler takes the call over. */
static void run_handler(struct execution *execution) {
    struct call *call = execution->call;
    const struct endpoint *endpoint = call->endpoint;
    struct error err;
    if (lookup_object(call, &err) < 0) {
        turn_down(execution, &err);
        return;
    }
    execution_free(execution);
    if (endpoint->ask_node)
        node_call_ask(call);
    else
        endpoint->run(call);
}

static void run(void *ctx) {
    struct execution *execution = ctx;
    const struct endpoint *endpoint = execution->call->endpoint;
    if (endpoint->is_exact && refreshes(execution))
        return;
    if (endpoint->write)
        run_write(execution);
    else if (endpoint->read || endpoint->list)
        run_read(execution);
    else
        run_handler(execution);
}

void execute_on_view(struct call *call) {
    struct execution *execution = NEW(struct execution);
    execution->call = call;
    call->pending = (struct operation){execution_free, execution};
    run(execution);
}
