#include "gateway/dispatch/dispatch.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/dispatch/access.h"
#include "gateway/dispatch/listing.h"
#include "gateway/dispatch/on_node.h"
#include "gateway/keeper/keeper.h"
#include "gateway/metrics.h"
#include "gateway/nomad/forward.h"
#include "gateway/route/forward.h"
#include "gateway/route/regions.h"

#define MAX_WAIT_MS 300000
#define MAX_WAIT_AHEAD_MS 1000
#define MAX_WRITE_ATTEMPTS 64

struct dispatch {
    struct call call;
    answer_fn *answered;
    void *ctx;
    struct acl *assumed_rights;
    struct token *assumed_token;
    char *namespace, *region, *source;
    uint64_t began_ns;
    struct view_refresh *refresh;
    bool has_refreshed;

    struct view_query query;
    struct timer wait;
    bool has_waited_enough;

    struct txn *commit;
    json_t *write_result;
    unsigned attempts;
};

static struct dispatch *dispatch_of(struct call *call) {
    return CONTAINER_OF(call, struct dispatch, call);
}

void call_cancel(void *call) {
    struct dispatch *dispatch = dispatch_of(call);
    if (dispatch->call.on_cancel)
        dispatch->call.on_cancel(dispatch->call.ctx);
    view_query_clear(&dispatch->query);
    timer_stop(&dispatch->wait);
    if (dispatch->commit)
        txn_abandon(dispatch->commit);
    json_decref(dispatch->write_result);
    json_decref(dispatch->call.args);
    acl_freep(&dispatch->assumed_rights);
    token_freep(&dispatch->assumed_token);
    if (dispatch->refresh)
        view_refresh_cancel(dispatch->refresh);
    free(dispatch->namespace);
    free(dispatch->region);
    free(dispatch->source);
    free(dispatch);
}

static void note_refusal(struct dispatch *dispatch, const struct error *err) {
    struct call *call = &dispatch->call;
    struct error unknown;
    /* Who it was is read anew: the view may have changed since the handler ran. */
    if (!dispatch->assumed_rights &&
        acl_cache_resolve(call->server->acls, json_text_at(call->args, "AuthToken"), &call->who,
                          &unknown) < 0)
        call->who = (struct identity){0};
    keeper_note_refusal(call, err);
}

static void answer(struct dispatch *dispatch, struct answer answer) {
    const struct call *call = &dispatch->call;
    metrics_note_call(call->server->metrics, call->endpoint, answer.err,
                      uv_hrtime() - dispatch->began_ns);
    if (answer.err && call->endpoint->is_audited)
        note_refusal(dispatch, answer.err);
    dispatch->answered(dispatch->ctx, &answer);
    call_cancel(&dispatch->call);
}

void call_answer(struct call *call, struct answer result) {
    call->on_cancel = NULL;
    answer(dispatch_of(call), result);
}

uint64_t call_wait_ms(const struct call *call) {
    int64_t asked_ns = json_int_at(call->args, "MaxQueryTime");
    return asked_ns <= 0 ? MAX_WAIT_MS : (uint64_t)MIN(asked_ns / MILLISECOND_NS, MAX_WAIT_MS);
}

void call_refuse(struct call *call, enum error_code code, const char *format, ...) {
    struct error err;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    error_set(&err, code, "%s", message);
    call_answer(call, (struct answer){.err = &err});
}

static int admit(struct dispatch *dispatch, struct error *err) {
    return dispatch->assumed_rights ? access_find(&dispatch->call, err)
                                    : access_check(&dispatch->call, err);
}

static void run_here(struct dispatch *dispatch);

static void on_refreshed(void *ctx) {
    struct dispatch *dispatch = ctx;
    dispatch->refresh = NULL;
    run_here(dispatch);
}

/* Returns true if the call will be run again, once the view has caught up. */
static bool refreshes(struct dispatch *dispatch) {
    if (dispatch->has_refreshed)
        return false;
    dispatch->has_refreshed = true;
    dispatch->refresh = view_refresh(dispatch->call.server->view, on_refreshed, dispatch);
    return dispatch->refresh;
}

/* What a call is refused for lacking may just have been written through another server. */
static bool catches_up(struct dispatch *dispatch, const struct error *err) {
    return err->code < ERR_FAILED && !access_is_by_certificate(dispatch->call.endpoint->access) &&
           refreshes(dispatch);
}

static void turn_down(struct dispatch *dispatch, const struct error *err) {
    if (!catches_up(dispatch, err))
        answer(dispatch, (struct answer){.err = err});
}

static void run_read(void *ctx);

static void on_waited_enough(void *ctx) {
    struct dispatch *dispatch = ctx;
    dispatch->has_waited_enough = true;
    run_read(dispatch);
}

static void await_change(struct dispatch *dispatch) {
    view_query_wait(&dispatch->query, run_read, dispatch);
    if (timer_is_running(&dispatch->wait))
        return;
    uint64_t wait_ms = call_wait_ms(&dispatch->call);
    /* An index from before a restore may not be reached for days. */
    if (json_int_at(dispatch->call.args, "MinQueryIndex") >
        view_revision(dispatch->call.server->view))
        wait_ms = MIN(wait_ms, MAX_WAIT_AHEAD_MS);
    timer_start(&dispatch->wait, wait_ms + random_jitter(wait_ms / 16), on_waited_enough, dispatch);
}

/* An object that is known by ID alone may only be hidden, which index and waiting would betray. */
static bool may_be_hidden(const struct call *call) {
    return call->endpoint->finds == TARGET_ALLOC || call->endpoint->finds == TARGET_EVALUATION ||
           call->endpoint->finds == TARGET_SESSION;
}

static void run_read(void *ctx) {
    struct dispatch *dispatch = ctx;
    struct call *call = &dispatch->call;
    struct view *view = call->server->view;
    struct error err;
    json_auto_t *result = NULL;
    AUTO_FREE char *next_token = NULL;
    if (timer_is_running(&dispatch->wait) || dispatch->has_waited_enough)
        dispatch->began_ns = uv_hrtime();
    view_query_clear(&dispatch->query);
    view_track(view, &dispatch->query);
    if (admit(dispatch, &err) == 0)
        result = call->endpoint->list
                     ? listing_run(call, &next_token, &err)
                     : listing_narrow(call, call->endpoint->read(call, &err), &err);
    view_untrack(view);
    if (!result && !timer_is_running(&dispatch->wait) && catches_up(dispatch, &err))
        return;

    int64_t index = dispatch->query.index;
    if (!result && (err.code != ERR_NOT_FOUND || may_be_hidden(call)))
        answer(dispatch, (struct answer){&err, .index = err.code == ERR_NOT_FOUND ? 1 : 0});
    else if (index <= json_int_at(call->args, "MinQueryIndex") && !dispatch->has_waited_enough)
        await_change(dispatch);
    else
        answer(dispatch, (struct answer){result ? NULL : &err, result, index, next_token});
}

static void run_write(struct dispatch *dispatch);

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct dispatch *dispatch = ctx;
    const struct endpoint *endpoint = dispatch->call.endpoint;
    json_auto_t *result = TAKE(dispatch->write_result);
    dispatch->commit = NULL;
    if (err && err->code == ERR_CONFLICT && dispatch->attempts < MAX_WRITE_ATTEMPTS) {
        run_write(dispatch);
        return;
    }
    if (!err && endpoint->written)
        endpoint->written(&dispatch->call, result, revision);
    answer(dispatch, (struct answer){err, err ? NULL : result, err ? 0 : revision, NULL});
}

static void run_write(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    struct error err;
    CLEANUP(txn_freep) struct txn *txn = txn_new(call->server->view);
    dispatch->attempts++;
    if (admit(dispatch, &err) == 0)
        dispatch->write_result = call->endpoint->write(call, txn, &err);
    if (!dispatch->write_result)
        turn_down(dispatch, &err);
    else if (txn_is_empty(txn))
        on_committed(dispatch, view_revision(call->server->view), NULL);
    else
        dispatch->commit = txn_commit(TAKE(txn), on_committed, dispatch);
}

static void run_outside_view(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    struct error err;
    if (admit(dispatch, &err) < 0)
        turn_down(dispatch, &err);
    else if (call->endpoint->node_protocol &&
             !on_node_find_link(call, call->alloc ? call->alloc->node_id : call->node->id))
        return;
    else if (call->endpoint->ask_node)
        on_node_ask(call);
    else
        call->endpoint->run(call);
}

static void run_here(struct dispatch *dispatch) {
    const struct endpoint *endpoint = dispatch->call.endpoint;
    if (endpoint->is_exact && refreshes(dispatch))
        return;
    if (endpoint->write)
        run_write(dispatch);
    else if (endpoint->read || endpoint->list)
        run_read(dispatch);
    else
        run_outside_view(dispatch);
}

struct call *call_new(const struct call *request, answer_fn *answered, void *ctx) {
    const char *namespace = json_text_at(request->args, "Namespace");
    struct dispatch *dispatch = NEW(struct dispatch);
    dispatch->answered = answered;
    dispatch->ctx = ctx;
    dispatch->namespace = xstrdup(*namespace ? namespace : DEFAULT_NAMESPACE);
    dispatch->source = xstrdup(request->source);
    const char *region = json_text_at(request->args, "Region");
    dispatch->region = xstrdup(*region ? region : request->server->config->region);
    dispatch->began_ns = uv_hrtime();
    dispatch->call = *request;
    dispatch->call.region = dispatch->region;
    dispatch->call.source = dispatch->source;
    dispatch->call.namespace = dispatch->namespace;
    json_incref(request->args);
    return &dispatch->call;
}

void call_assume(struct call *call, const struct token *token, bool is_management) {
    struct dispatch *dispatch = dispatch_of(call);
    dispatch->assumed_rights = acl_new(is_management);
    dispatch->assumed_token = token ? record_copy(&token_type, token) : NULL;
    call->who = (struct identity){dispatch->assumed_token, dispatch->assumed_rights};
}

void call_run_here(struct call *call) {
    call->on_cancel = NULL;
    run_here(dispatch_of(call));
}

void call_run(struct call *call) {
    bool is_here = text_equal(call->region, call->server->config->region);
    const struct rpc_destination *region = region_named(call->server, call->region);
    /* A server's own certificate must never open another region's doors for a caller. */
    if (!is_here && (!region || access_is_by_certificate(call->endpoint->access))) {
        call_refuse(call, ERR_FAILED, "No path to region");
    } else if (!region || (region->is_nomad && call->endpoint->is_own &&
                           !access_is_by_token(call->endpoint->access))) {
        run_here(dispatch_of(call));
    } else if (region->is_nomad) {
        nomad_forward(call, region);
    } else {
        forward_to_region(call, region);
    }
}
