#include "gateway/dispatch/dispatch.h"

#include "base/clock.h"
#include "base/id.h"
#include "base/json_text.h"
#include "base/text.h"
#include "gateway/audit/disk_space.h"
#include "gateway/backend/nomad/forward.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/node_call.h"
#include "gateway/cluster/regions.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/listing.h"
#include "gateway/dispatch/lookup.h"
#include "gateway/session/keeper.h"

#define MAX_WAIT_MS 300000
#define MAX_WAIT_AHEAD_MS 1000
#define MAX_WRITE_ATTEMPTS 64
/* What a connection and its call take, beside their buffers. */
#define CALL_BYTES (32 * KIB)
#define MAX_PARSED_BODY_BYTES (24 * MIB)
#define SMALL_WRITE_BYTES (4 * KIB)

struct dispatch {
    struct call call;
    answer_fn *answered;
    void *ctx;
    struct acl *assumed_rights;
    struct token *assumed_token;
    char *namespace, *region, *source;
    uint64_t began_ns;
    struct view_refresh *refresh;
    callback_fn *after_refresh;
    bool has_refreshed;
    struct turn turn;
    struct span body;
    size_t args_bytes; /* as parsed, with the body's once that is in */
    struct charge queued_write;

    struct view_query query;
    struct timer wait;
    bool has_waited_enough;

    struct txn *commit;
    json_t *write_result;
    unsigned attempts;
    bool may_spend_reserve;
};

static struct dispatch *dispatch_of(struct call *call) {
    return CONTAINER_OF(call, struct dispatch, call);
}

void call_cancel(void *call) {
    struct dispatch *dispatch = dispatch_of(call);
    if (dispatch->call.on_cancel)
        dispatch->call.on_cancel(dispatch->call.ctx);
    turn_cancel(&dispatch->turn);
    charge_release(&dispatch->queued_write);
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
        acl_cache_resolve(call->server->acls, json_text_at(call->args, "AuthToken"), &call->rights,
                          &unknown) < 0)
        call->rights = (struct identity){0};
    keeper_note_refusal(call, err);
}

static void answer(struct dispatch *dispatch, struct answer answer) {
    const struct call *call = &dispatch->call;
    metrics_note_call(call->server->metrics, call->endpoint, answer.err,
                      uv_hrtime() - dispatch->began_ns);
    if (answer.err && call->endpoint->is_audited)
        note_refusal(dispatch, answer.err);
    if (!answer.err && access_is_by_token(call->endpoint->access) && !call->frames)
        usage_promote(call->usage);
    dispatch->answered(dispatch->ctx, &answer);
    call_cancel(&dispatch->call);
}

void call_answer(struct call *call, struct answer result) {
    call->pending.cancel = NULL;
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

static void take_turn(struct dispatch *dispatch, callback_fn *step) {
    struct call *call = &dispatch->call;
    /* Agents' calls keep the region running, and come from certificates, not from callers. */
    if (access_is_by_certificate(call->endpoint->access))
        step(dispatch);
    else
        turn_take(&dispatch->turn, &call->server->accounts, &call->account, step, dispatch);
}

static void run_here(void *ctx);

static void on_refreshed(void *ctx) {
    struct dispatch *dispatch = ctx;
    dispatch->refresh = NULL;
    take_turn(dispatch, dispatch->after_refresh);
}

/* Returns true if `step` will be run, once the view has caught up. */
static bool refreshes(struct dispatch *dispatch, callback_fn *step) {
    if (dispatch->has_refreshed)
        return false;
    dispatch->has_refreshed = true;
    dispatch->after_refresh = step;
    dispatch->refresh = view_refresh(dispatch->call.server->view, on_refreshed, dispatch);
    return dispatch->refresh;
}

/* What a call is refused for lacking may just have been written through another server. */
static bool catches_up(struct dispatch *dispatch, const struct error *err, callback_fn *step) {
    return err->code < ERR_FAILED && !access_is_by_certificate(dispatch->call.endpoint->access) &&
           refreshes(dispatch, step);
}

static void turn_down(struct dispatch *dispatch, const struct error *err, callback_fn *step) {
    if (!catches_up(dispatch, err, step))
        answer(dispatch, (struct answer){.err = err});
}

static void run_read(void *ctx);

static void on_changed(void *ctx) {
    take_turn(ctx, run_read);
}

static void on_waited_enough(void *ctx) {
    struct dispatch *dispatch = ctx;
    dispatch->has_waited_enough = true;
    on_changed(dispatch);
}

static void await_change(struct dispatch *dispatch) {
    view_query_wait(&dispatch->query, on_changed, dispatch);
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
    if (call->endpoint->list && json_bool_at(call->args, WHOLE_LIST))
        json_object_set_new(call->args, "PerPage", json_integer(LISTING_MAX_ENTRIES));
    if (admit(dispatch, &err) == 0)
        result = call->endpoint->list
                     ? listing_run(call, &next_token, &err)
                     : listing_narrow(call, call->endpoint->read(call, &err), &err);
    view_untrack(view);
    if (!result && !timer_is_running(&dispatch->wait) && catches_up(dispatch, &err, run_here))
        return;

    /* The index of a list that is sent in pages must cover the pages still to come. */
    if (next_token && json_bool_at(call->args, WHOLE_LIST))
        view_query_cover_prefixes(&dispatch->query);
    int64_t index = dispatch->query.index;
    if (!result && (err.code != ERR_NOT_FOUND || may_be_hidden(call)))
        answer(dispatch, (struct answer){&err, .index = err.code == ERR_NOT_FOUND ? 1 : 0});
    else if (index <= json_int_at(call->args, "MinQueryIndex") && !dispatch->has_waited_enough)
        await_change(dispatch);
    else
        answer(dispatch, (struct answer){result ? NULL : &err, result, index, next_token});
}

static void run_write(void *ctx);

static bool spends_reserve(struct dispatch *dispatch, const struct error *err) {
    return err->code == ERR_UNKNOWN_OUTCOME && dispatch->may_spend_reserve &&
           strstr(err->message, "disk is full") &&
           disk_space_spend_reserve(dispatch->call.server->disk_space);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct dispatch *dispatch = ctx;
    const struct endpoint *endpoint = dispatch->call.endpoint;
    json_auto_t *result = TAKE(dispatch->write_result);
    dispatch->commit = NULL;
    charge_release(&dispatch->queued_write);
    if (err && dispatch->attempts < MAX_WRITE_ATTEMPTS &&
        (err->code == ERR_CONFLICT || spends_reserve(dispatch, err))) {
        take_turn(dispatch, run_write);
        return;
    }
    if (!err && endpoint->written)
        endpoint->written(&dispatch->call, result, revision);
    answer(dispatch, (struct answer){err, err ? NULL : result, err ? 0 : revision, NULL});
}

static int charge_write(struct dispatch *dispatch, struct error *err) {
    struct call *call = &dispatch->call;
    struct quota *queue = &call->server->accounts.queued_writes;
    int64_t bytes =
        (int64_t)(SMALL_WRITE_BYTES + 2 * dispatch->body.len); /* a job is stored twice */
    if (access_is_by_certificate(call->endpoint->access))
        return 0;
    if (quota_check(queue, call->account.name, bytes, err) < 0)
        return -1;
    charge_set(&dispatch->queued_write, queue, call->account.name, bytes);
    dispatch->may_spend_reserve =
        call->endpoint->may_revoke && acl_allows(call->rights.acl, CAP_MANAGEMENT, "");
    return 0;
}

static void run_write(void *ctx) {
    struct dispatch *dispatch = ctx;
    struct call *call = &dispatch->call;
    struct error err;
    CLEANUP(txn_freep) struct txn *txn = txn_new(call->server->view);
    dispatch->attempts++;
    if (admit(dispatch, &err) == 0 && charge_write(dispatch, &err) == 0)
        dispatch->write_result = call->endpoint->write(call, txn, &err);
    if (!dispatch->write_result)
        turn_down(dispatch, &err, run_here);
    else if (txn_is_empty(txn))
        on_committed(dispatch, view_revision(call->server->view), NULL);
    else
        dispatch->commit = txn_commit(TAKE(txn), on_committed, dispatch);
}

static void run_outside_view(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    struct error err;
    if (admit(dispatch, &err) < 0)
        turn_down(dispatch, &err, run_here);
    else if (call->endpoint->node_protocol &&
             !node_call_find_link(call, call->alloc ? call->alloc->node_id : call->node->id))
        return;
    else if (call->endpoint->ask_node)
        node_call_ask(call);
    else
        call->endpoint->run(call);
}

static void run_here(void *ctx) {
    struct dispatch *dispatch = ctx;
    const struct endpoint *endpoint = dispatch->call.endpoint;
    if (endpoint->is_exact && refreshes(dispatch, run_here))
        return;
    if (endpoint->write)
        run_write(dispatch);
    else if (endpoint->read || endpoint->list)
        run_read(dispatch);
    else
        run_outside_view(dispatch);
}

static void read_scope(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    const char *namespace = json_text_at(call->args, "Namespace");
    const char *region = json_text_at(call->args, "Region");
    text_replace(&dispatch->namespace, *namespace ? namespace : DEFAULT_NAMESPACE);
    text_replace(&dispatch->region, *region ? region : call->server->config->region);
    call->namespace = dispatch->namespace;
    call->region = dispatch->region;
}

struct call *call_new(const struct call *request, answer_fn *answered, void *ctx) {
    struct dispatch *dispatch = NEW(struct dispatch);
    dispatch->answered = answered;
    dispatch->ctx = ctx;
    dispatch->began_ns = uv_hrtime();
    dispatch->call = *request;
    dispatch->call.source = dispatch->source = xstrdup(request->source);
    dispatch->call.account = account_of_stranger(request->source);
    json_incref(request->args);
    if (request->usage) { /* judging the caller may take a while */
        dispatch->args_bytes = json_held_size(request->args);
        usage_hold(request->usage, HELD_BY_CALL, dispatch->args_bytes);
    }
    read_scope(dispatch);
    return &dispatch->call;
}

void call_assume(struct call *call, const struct token *token, bool is_management) {
    struct dispatch *dispatch = dispatch_of(call);
    acl_freep(&dispatch->assumed_rights);
    token_freep(&dispatch->assumed_token);
    dispatch->assumed_rights = acl_new(is_management);
    dispatch->assumed_token = token ? record_copy(&token_type, token) : NULL;
    call->rights = (struct identity){dispatch->assumed_token, dispatch->assumed_rights};
}

void call_run_here(struct call *call) {
    call->pending.cancel = NULL;
    take_turn(dispatch_of(call), run_here);
}

/* NULL if the call is for this server to answer. */
static const struct rpc_destination *destination_of(const struct call *call) {
    const struct rpc_destination *region = region_named(call->server, call->region);
    return region && region->is_nomad && call->endpoint->is_served_locally &&
                   !access_is_by_token(call->endpoint->access)
               ? NULL
               : region;
}

static void run_where_it_belongs(void *ctx) {
    struct call *call = &((struct dispatch *)ctx)->call;
    const struct rpc_destination *region = destination_of(call);
    if (!region)
        run_here(ctx);
    else if (region->is_nomad)
        nomad_forward(call, region);
    else
        forward_to_region(call, region);
}

/* Returns false if it has refused the call. */
static bool charge_memory(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    struct error err;
    size_t bytes = CALL_BYTES + call->body_bound + dispatch->args_bytes;
    if (accounts_admit(&call->server->accounts, &call->account, call->usage, bytes, &err) == 0)
        return true;
    answer(dispatch, (struct answer){.err = &err});
    return false;
}

/* A token that another region judges is a stranger's here, until that region accepts it. */
static void plan_promotion(struct call *call) {
    const char *secret = json_text_at(call->args, "AuthToken");
    bool is_judged = destination_of(call) == NULL || destination_of(call)->is_nomad;
    AUTO_FREE char *hash = *secret && !is_judged ? secret_hash(secret) : NULL;
    AUTO_FREE char *name = xasprintf("%.16s in %s", hash ? hash : "no token", call->region);
    if (call->account.is_stranger && (hash || call->frames))
        usage_plan_promotion(call->usage, &call->server->accounts.callers, name);
}

void call_run_authenticated(struct call *call) {
    struct dispatch *dispatch = dispatch_of(call);
    call->pending.cancel = NULL;
    if (call->rights.token)
        call->account = account_of_caller(call->rights.token->accessor_id);
    else if (call->rights.acl && acl_allows(call->rights.acl, CAP_MANAGEMENT, ""))
        call->account = account_of_caller(*call->origin.name ? call->origin.name : call->source);
    if (!charge_memory(dispatch))
        return;
    plan_promotion(call);
    if (call->read_body)
        TAKE(call->read_body)(dispatch->ctx);
    else
        take_turn(dispatch, run_where_it_belongs);
}

static void authenticate_here(void *ctx) {
    struct dispatch *dispatch = ctx;
    struct error err;
    struct call *call = &dispatch->call;
    int result = access_authenticate(call, &err);
    /* No body can get such a caller any further, so it is not read. */
    if (result == 0 && call->read_body && access_has_no_rights(call)) {
        if (text_after(call->endpoint->routes[0], "PUT"))
            result = error_denied(&err);
        else
            call->read_body = NULL;
    }
    if (result < 0)
        turn_down(dispatch, &err, authenticate_here);
    else
        call_run_authenticated(call);
}

void call_run(struct call *call) {
    struct dispatch *dispatch = dispatch_of(call);
    bool is_here = text_equal(call->region, call->server->config->region);
    const struct rpc_destination *region = destination_of(call);
    if (!dispatch->assumed_rights)
        call->rights = (struct identity){0};
    /* A server's own certificate must never open another region's doors for a caller. */
    if (!is_here && (!region_named(call->server, call->region) ||
                     access_is_by_certificate(call->endpoint->access)))
        call_refuse(call, ERR_FAILED, "No path to region");
    else if (region && region->is_nomad && access_is_by_token(call->endpoint->access))
        nomad_authenticate(call, region);
    else if (region || dispatch->assumed_rights)
        call_run_authenticated(call);
    else
        authenticate_here(dispatch);
}

static int add_body(struct call *call, struct span text, struct error *err) {
    json_error_t syntax;
    json_auto_t *body = json_loadb((const char *)text.data, text.len, JSON_DECODE_ANY, &syntax);
    if (!body && json_error_code(&syntax) == json_error_stack_overflow)
        return error_set(err, ERR_INVALID, "the body is nested more than %d levels deep",
                         JSON_PARSER_MAX_DEPTH);
    if (!body) /* not jansson's text: it quotes the input, which may be a secret */
        return error_set(err, ERR_INVALID, "the body is not JSON at line %d, column %d",
                         syntax.line, syntax.column);
    if (call->endpoint->body_key)
        return json_object_set(call->args, call->endpoint->body_key, body);
    if (!json_is_null(body) && json_object_update_missing(call->args, body) < 0)
        return error_set(err, ERR_INVALID, "the body must be a JSON object");
    return 0;
}

static void parse_body(void *ctx) {
    struct dispatch *dispatch = ctx;
    struct call *call = &dispatch->call;
    struct error err;
    call->body_bound = 0;
    size_t parsed_bytes = json_parsed_size(dispatch->body);
    dispatch->args_bytes += parsed_bytes;
    if (parsed_bytes > MAX_PARSED_BODY_BYTES) {
        call_refuse(call, ERR_TOO_LARGE,
                    "the body holds too many values: they would take over %zu MiB",
                    MAX_PARSED_BODY_BYTES / MIB);
        return;
    }
    if (!charge_memory(dispatch))
        return;
    if (dispatch->body.len && add_body(call, dispatch->body, &err) < 0) {
        answer(dispatch, (struct answer){.err = &err});
        return;
    }
    /* The body may name another region, which judges the token anew. */
    read_scope(dispatch);
    acl_freep(&dispatch->assumed_rights);
    dispatch->assumed_rights = NULL;
    call_run(call);
}

void call_take_body(struct call *call, struct span body) {
    dispatch_of(call)->body = body;
    take_turn(dispatch_of(call), parse_body);
}
