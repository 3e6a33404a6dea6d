#include "gateway/dispatch/dispatch.h"

#include <assert.h>

#include "base/record.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/access/revoker.h"
#include "gateway/audit/trail.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/regions.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/execute.h"
#include "gateway/dispatch/resolve.h"
#include "http/server.h"

/* What a connection and its call take, beside their buffers. */
#define CALL_BYTES (32 * KIB)
#define MAX_PARSED_BODY_BYTES (24 * MIB)
#define BIT(step) (1U << (step))

enum step {
    STEP_ROUTE,
    STEP_AUTHENTICATE,
    STEP_READ,
    STEP_RESOLVE,
    STEP_AUTHORIZE,
    STEP_AUDIT,
    STEP_SERVE,
};

/* Any step may also start over, or end the call. */
static const unsigned next_steps[] = {
    [STEP_ROUTE] = BIT(STEP_AUTHENTICATE) | BIT(STEP_READ),
    [STEP_AUTHENTICATE] = BIT(STEP_READ),
    [STEP_READ] = BIT(STEP_RESOLVE) | BIT(STEP_AUDIT),
    [STEP_RESOLVE] = BIT(STEP_AUTHORIZE),
    [STEP_AUTHORIZE] = BIT(STEP_AUDIT),
    [STEP_AUDIT] = BIT(STEP_SERVE),
    [STEP_SERVE] = 0,
};

struct dispatch {
    struct call call;
    enum step step;
    answer_fn *answered;
    void *ctx;
    uint64_t began_ns;
    struct turn turn;
    bool has_refreshed;
    struct resolution resolution;
    struct grant *grant; /* of a blocking query */
    struct trail trail;

    callback_fn *read_body; /* until it has been called */
    struct span body;
    size_t args_bytes, body_bytes; /* in memory; the body's are a bound until it is parsed */
};

static struct dispatch *dispatch_of(struct call *call) {
    return CONTAINER_OF(call, struct dispatch, call);
}

static void move(struct dispatch *dispatch, enum step step) {
    assert(step == STEP_ROUTE || next_steps[dispatch->step] & BIT(step));
    dispatch->step = step;
    dispatch->call.pending.cancel = NULL;
}

static void take_turn(struct dispatch *dispatch, callback_fn *work) {
    call_take_turn(&dispatch->turn, &dispatch->call, work, dispatch);
}

static void forget_results(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    grant_free(TAKE(dispatch->grant));
    record_free(&call_options_type, TAKE(call->options));
    record_free(&principal_type, TAKE(call->principal));
    record_free(&target_type, TAKE(call->target));
    record_free(&session_info_type, TAKE(call->new_session));
    if (call->request)
        record_free(call->endpoint->request, (void *)TAKE(call->request));
    call->permission = (struct permission){0};
    call->resumed_session_id = NULL;
}

void call_cancel(void *call) {
    struct dispatch *dispatch = dispatch_of(call);
    trail_end(&dispatch->trail, call, NULL);
    operation_cancel(&dispatch->call.pending);
    turn_cancel(&dispatch->turn);
    forget_results(dispatch);
    json_decref(dispatch->call.args);
    free(dispatch);
}

static int decode_request(struct call *call, struct error *err) {
    const struct record_type *type = call->endpoint->request;
    return !type || call->request || (call->request = record_decode(type, call->args, err)) ? 0
                                                                                            : -1;
}

static void on_answered(struct call *call, const struct answer *answer) {
    struct dispatch *dispatch = dispatch_of(call);
    const struct endpoint *endpoint = call->endpoint;
    struct error ignored;
    /* A blocking query's time is mostly what it waited. */
    metrics_note_call(call->server->metrics, endpoint->method, answer->err,
                      call->options->min_index || call->passed ? call->busy_ns
                                                               : uv_hrtime() - dispatch->began_ns);
    if (answer->err && endpoint->on_refused) {
        if (decode_request(call, &ignored) < 0)
            call->request = record_new(endpoint->request);
        endpoint->on_refused(call, answer->err);
    }
    trail_end(&dispatch->trail, call, answer);
    if (!answer->err && access_is_by_token(endpoint->access) && !call->frames)
        usage_promote(call->caller.usage);
    dispatch->answered(dispatch->ctx, answer);
    call_cancel(call);
}

static void route(void *ctx);

static void on_restart(struct call *call) {
    move(dispatch_of(call), STEP_ROUTE);
    take_turn(dispatch_of(call), route);
}

static void on_refreshed(void *call) {
    call_start_over(call);
}

static void cancel_refresh(void *refresh) {
    view_refresh_cancel(refresh);
}

/* What a call is refused for lacking may just have been written through another server. */
static void turn_down(struct dispatch *dispatch, const struct error *err) {
    struct call *call = &dispatch->call;
    struct view_refresh *refresh = err->code < ERR_FAILED && !dispatch->has_refreshed
                                       ? view_refresh(call->server->view, on_refreshed, call)
                                       : NULL;
    dispatch->has_refreshed = true;
    if (refresh)
        call->pending = (struct operation){cancel_refresh, refresh};
    else
        call_fail(call, err);
}

/* Streams. */

static void open_stream(void *ctx) {
    struct call *call = ctx;
    move(dispatch_of(call), STEP_SERVE);
    call->endpoint->stream->open(call);
}

static void on_authorized(void *ctx, const struct error *err) {
    struct dispatch *dispatch = ctx;
    move(dispatch, STEP_AUDIT);
    if (err)
        turn_down(dispatch, err);
    else
        trail_begin(&dispatch->trail, &dispatch->call, open_stream);
}

static void on_resolved(struct call *call, const struct error *failure) {
    struct dispatch *dispatch = dispatch_of(call);
    struct backend *backend = call->backend;
    struct error err;
    move(dispatch, STEP_AUTHORIZE);
    if (failure || backend->ops->read_rights(backend, call->principal, &call->rights, &err) < 0 ||
        call->endpoint->stream->describe(call, &err) < 0)
        turn_down(dispatch, failure ? failure : &err);
    else if (backend->ops->locate(call))
        backend->ops->authorize(backend, call->principal, &call->permission, &call->pending,
                                on_authorized, dispatch);
}

static void resolve(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    struct resolution *resolution = &dispatch->resolution;
    struct error err;
    move(dispatch, STEP_RESOLVE);
    *resolution = (struct resolution){call, .done = on_resolved};
    if (call->backend->ops->read_rights(call->backend, call->principal, &call->rights, &err) < 0 ||
        call->endpoint->stream->aim(call, &resolution->aim, &err) < 0)
        call_fail(call, &err);
    else
        resolve_target(resolution);
}

/* Calls. */

static void stop_waiting(struct dispatch *dispatch, const struct error *why) {
    operation_cancel(&dispatch->call.pending);
    call_fail(&dispatch->call, why);
}

static void on_revoked(void *ctx, const struct error *why) {
    struct error denied;
    error_denied(&denied);
    stop_waiting(ctx, &denied);
}

static void on_suspended(void *ctx, bool is_suspended) {
    stop_waiting(ctx, &(struct error){ERR_UNAVAILABLE, "the token cannot be judged at present"});
}

static void on_rights_changed(void *ctx) {
    struct dispatch *dispatch = ctx;
    operation_cancel(&dispatch->call.pending);
    grant_free(TAKE(dispatch->grant));
    call_start_over(&dispatch->call);
}

static bool needs_grant(const struct call *call) {
    /* Any read may be a stream, but a change that is under way cannot be taken back. Only this
     * region's tokens can be rechecked. */
    if (call->passed)
        return text_equal(call->passed->http->method, "GET") && *call->principal->accessor_id &&
               text_equal(call->region, call->backend->region);
    bool may_block = call->options->min_index && (call->endpoint->read || call->endpoint->list);
    return may_block && call->principal && !call->caller.is_internal;
}

static void serve(void *ctx) {
    static const struct grant_events events = {on_revoked, on_suspended, on_rights_changed};
    struct call *call = ctx;
    struct dispatch *dispatch = dispatch_of(call);
    move(dispatch, STEP_SERVE);
    if (!call->backend) {
        /* The caller's own word must not tell that region that the call has been audited. */
        json_object_set_new(call->args, "ExpectsNode", json_false());
        forward_to_region(call, region_named(call->server, call->region));
        return;
    }
    if (needs_grant(call))
        dispatch->grant = grant_new(call->backend, call->principal,
                                    &(struct permission){.action = ACTION_CALL}, &events, dispatch);
    if (call->passed)
        call->backend->ops->pass(call);
    else if (call->endpoint->is_served_locally)
        execute_on_view(call);
    else
        call->backend->ops->call(call);
}

static void on_request_read(void *ctx) {
    struct dispatch *dispatch = ctx;
    struct call *call = &dispatch->call;
    struct error err;
    if (call->backend && decode_request(call, &err) < 0) {
        call_fail(call, &err);
    } else if (call->backend && call->endpoint->stream) {
        resolve(dispatch);
    } else {
        move(dispatch, STEP_AUDIT);
        trail_begin(&dispatch->trail, call, serve);
    }
}

/* Reading and charging. */

static int charge_memory(struct dispatch *dispatch, struct error *err) {
    struct call *call = &dispatch->call;
    return accounts_admit(call->server->accounts, &call->account, call->caller.usage,
                          CALL_BYTES + dispatch->args_bytes + dispatch->body_bytes, err);
}

/* A stream that gets in is no stranger's, and nor is a call whose token another region accepts. */
static void plan_promotion(struct call *call) {
    const char *secret = call->options->auth_token;
    AUTO_FREE char *hash = *secret && !call->backend ? secret_hash(secret) : NULL;
    AUTO_FREE char *name = xasprintf("%.16s in %s", hash ? hash : "no token", call->region);
    if (call->account.is_stranger && (hash || call->frames))
        usage_plan_promotion(call->caller.usage, &call->server->accounts->callers, name);
}

static void read_request(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    struct error err;
    move(dispatch, STEP_READ);
    if (charge_memory(dispatch, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    plan_promotion(call);
    if (dispatch->read_body)
        TAKE(dispatch->read_body)(dispatch->ctx);
    else
        take_turn(dispatch, on_request_read);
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
    dispatch->body_bytes = json_parsed_size(dispatch->body);
    if (dispatch->body_bytes > MAX_PARSED_BODY_BYTES)
        call_refuse(call, ERR_TOO_LARGE,
                    "the body holds too many values: they would take over %zu MiB",
                    MAX_PARSED_BODY_BYTES / MIB);
    else if (charge_memory(dispatch, &err) < 0 ||
             (dispatch->body.len && add_body(call, dispatch->body, &err) < 0))
        call_fail(call, &err);
    else /* the body may name another region, which judges the token anew */
        call_start_over(call);
}

void call_take_body(struct call *call, struct span body) {
    call->body_bytes = body.len;
    dispatch_of(call)->body = body;
    take_turn(dispatch_of(call), parse_body);
}

/* Authenticating and routing. */

static void on_authenticated(void *ctx, const struct principal *principal,
                             const struct error *failure) {
    struct dispatch *dispatch = ctx;
    struct call *call = &dispatch->call;
    const struct origin *origin = &call->caller.origin;
    struct error err;
    /* No body can get a caller with no rights any further, so it is not read. */
    if (principal && principal->has_no_rights && dispatch->read_body) {
        if (text_after(call->endpoint->routes[0], "PUT") && error_denied(&err))
            failure = &err;
        else
            dispatch->read_body = NULL;
    }
    if (failure) {
        turn_down(dispatch, failure);
        return;
    }
    call->principal = record_copy(&principal_type, principal);
    if (*principal->accessor_id)
        call->account = account_of_caller(principal_account(call->principal));
    else if (principal->is_management)
        call->account = account_of_caller(*origin->name ? origin->name : call->caller.source);
    read_request(dispatch);
}

static void authenticate(struct dispatch *dispatch) {
    struct call *call = &dispatch->call;
    move(dispatch, STEP_AUTHENTICATE);
    if (call->caller.is_internal)
        on_authenticated(dispatch, &(struct principal){"", "", "", .is_management = true}, NULL);
    else
        call->backend->ops->authenticate(
            call->backend,
            &(struct credentials){call->options->auth_token, "", &call->caller.origin,
                                  call->passed ? call->region : NULL,
                                  .wants_rights =
                                      call->endpoint->stream || call->endpoint->is_served_locally},
            &call->pending, on_authenticated, dispatch);
}

static int read_options(struct call *call, struct error *err) {
    call->options = record_decode(&call_options_type, call->args, err);
    int result = call->options ? 0 : -1;
    if (!call->options)
        call->options = record_new(&call_options_type);
    call->namespace = *call->options->namespace ? call->options->namespace : DEFAULT_NAMESPACE;
    call->region = *call->options->region ? call->options->region : call->server->config->region;
    return result;
}

static void route(void *ctx) {
    struct dispatch *dispatch = ctx;
    struct call *call = &dispatch->call;
    enum access access = call->endpoint->access;
    struct error err;
    forget_results(dispatch);
    call->account = account_of_stranger(call->caller.source);
    if (read_options(call, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    call->backend = backend_of(call->server, call->region);
    bool is_here = text_equal(call->region, call->server->config->region);
    if (call->passed && !call->backend) { /* Nomad forwards to the regions that it is joined with */
        call->backend = backend_of(call->server, call->server->config->region);
        is_here = true;
    }
    /* A server's own certificate must never open another region's doors for a caller. */
    if (!is_here && (!region_named(call->server, call->region) || access_is_by_certificate(access)))
        call_refuse(call, ERR_FAILED, "No path to region");
    else if (call->backend && access_is_by_token(access))
        authenticate(dispatch);
    else
        read_request(dispatch);
}

struct call *call_new(const struct incoming_call *incoming, answer_fn *answered, void *ctx) {
    static const struct call_ops ops = {on_answered, on_restart};
    struct dispatch *dispatch = NEW(struct dispatch);
    *dispatch = (struct dispatch){
        .call = {incoming->server, incoming->endpoint, &ops, incoming->caller,
                 .frames = incoming->frames, .passed = incoming->passed,
                 .args = json_incref(incoming->args)},
        .answered = answered,
        .ctx = ctx,
        .began_ns = uv_hrtime(),
        .read_body = incoming->read_body,
        .body_bytes = incoming->body_bound,
    };
    /* Judging the caller may take a while. */
    if (incoming->caller.usage)
        dispatch->args_bytes = json_held_size(incoming->args);
    usage_hold(incoming->caller.usage, HELD_BY_CALL, dispatch->args_bytes);
    return &dispatch->call;
}

void call_run(struct call *call) {
    route(dispatch_of(call));
}

/* Internal calls. */

struct internal_call {
    struct call *call;
    struct deferred start;
    answer_fn *answered;
    void *ctx;
};

static void on_internal_answer(void *ctx, const struct answer *answer) {
    AUTO_FREE struct internal_call *internal = ctx;
    internal->answered(internal->ctx, answer);
}

static void run_internal(void *call) {
    call_run(call);
}

struct internal_call *internal_call_start(struct server *server, const char *method, json_t *args,
                                          answer_fn *answered, void *ctx) {
    struct internal_call *internal = NEW(struct internal_call);
    const struct incoming_call incoming = {server, endpoint_named(server, method), args,
                                           .caller = {.role = ROLE_SERVER, .is_internal = true}};
    *internal = (struct internal_call){call_new(&incoming, on_internal_answer, internal),
                                       .answered = answered, .ctx = ctx};
    json_decref(args);
    defer(&internal->start, run_internal, internal->call);
    return internal;
}

void internal_call_cancel(struct internal_call *internal) {
    if (!internal)
        return;
    defer_cancel(&internal->start);
    call_cancel(internal->call);
    free(internal);
}
