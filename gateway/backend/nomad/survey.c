/* What must be known of a task before any exec in it: its driver, whether its job allows a shim,
 * and whether the exec would take it down.
 *
 * Before Nomad 2.0, the first exec in an `exec` or `java` task after its client has restarted
 * fails, and Nomad then restarts the task. The node's record shows when the client last started.
 * For a token that may not read it, a server's connection to the client that is older than the task
 * also proves that there was no restart. */
#include "base/clock.h"
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"

#define ANSWER_TIMEOUT_MS 10000
#define FRESH_MS 100
#define OPT_OUT_KEY "orch_shim"
#define FIRST_MENDED_VERSION 2
/* A client that has just connected is still writing its record. */
#define REGISTRATION_MS 250

struct survey {
    struct nomad_backend *nomad;
    struct survey_order order;
    char *token, *driver;
    bool opts_out, has_tried_own_token;
    int64_t started_ns;
    size_t next_server;
    struct rpc_pool_call *question;
    struct timer pause;
    struct operation *operation;
    surveyed_fn *done;
    void *ctx;
};

static void survey_free(void *ctx) {
    struct survey *survey = ctx;
    survey->operation->cancel = NULL;
    rpc_pool_call_cancel(survey->question);
    timer_stop(&survey->pause);
    free(survey->token);
    free_later(survey->driver);
    free_later(survey);
}

static void finish(struct survey *survey, const struct error *err) {
    survey_free(survey);
    survey->done(survey->ctx, &(struct task_facts){survey->driver, survey->opts_out}, err);
}

static void ask(struct survey *survey, const struct rpc_destination *servers, const char *method,
                const char *token, rpc_done_fn *answered) {
    json_auto_t *args = nomad_exec_arguments(&survey->nomad->backend, token, survey->order.session);
    json_set_text(args, "NodeID", survey->order.session->node_id);
    survey->question = rpc_pool_call(survey->nomad->backend.server->pool, servers, method, args,
                                     ANSWER_TIMEOUT_MS, answered, survey);
}

static struct survey *answered(void *ctx) {
    struct survey *survey = ctx;
    survey->question = NULL;
    return survey;
}

/* 0 if there is none. */
static int64_t time_at(const json_t *object, const char *key) {
    int64_t time_ns;
    struct error ignored;
    return time_parse(json_text_at(object, key), &time_ns, &ignored) < 0 ? 0 : time_ns;
}

static void refuse_restart(struct survey *survey, const char *finding) {
    struct error err;
    error_set(
        &err, ERR_CONFLICT,
        "an exec would make Nomad restart this task if its client has restarted since the task "
        "began (a fault of the %s driver before Nomad 2.0), %s. To accept the restart, start a "
        "session with -allow-restart",
        survey->driver, finding);
    finish(survey, &err);
}

static void ask_next_server(struct survey *survey);

static void on_connection(void *ctx, json_t *reply, const struct error *err) {
    struct survey *survey = answered(ctx);
    int64_t established_ns = time_at(reply, "Established");
    if (json_bool_at(reply, "Connected") && established_ns && established_ns < survey->started_ns)
        finish(survey, NULL);
    else
        ask_next_server(survey);
}

static void ask_next_server(struct survey *survey) {
    struct rpc_destination one = *survey->nomad->servers;
    if (survey->next_server == one.addresses->count) {
        refuse_restart(survey, "as it may have: to be sure, the token or the gateway's token_file "
                               "needs the right to read nodes");
        return;
    }
    one.addresses = &(struct strings){&one.addresses->items[survey->next_server++], .count = 1};
    ask(survey, &one, "Status.HasNodeConn", survey->token, on_connection);
}

static void on_node(void *ctx, json_t *reply, const struct error *err) {
    struct survey *survey = answered(ctx);
    const struct rpc_destination *servers = survey->nomad->servers;
    const json_t *node = json_object_get(reply, "Node");
    const json_t *driver = json_object_get(json_object_get(node, "Drivers"), survey->driver);
    const char *version = json_text_at(json_object_get(node, "Attributes"), "nomad.version");
    if (err && err->code == ERR_DENIED && servers->token && !survey->has_tried_own_token) {
        survey->has_tried_own_token = true;
        ask(survey, servers, "Node.GetNode", servers->token, on_node);
    } else if (err && err->code == ERR_DENIED) {
        ask_next_server(survey);
    } else if (!err && strtol(version, NULL, 10) < FIRST_MENDED_VERSION &&
               time_at(driver, "UpdateTime") > survey->started_ns) {
        refuse_restart(survey, "as it has");
    } else {
        finish(survey, err);
    }
}

static void ask_for_node(void *ctx) {
    struct survey *survey = ctx;
    ask(survey, survey->nomad->servers, "Node.GetNode", survey->token, on_node);
}

static void on_client_is_up(void *ctx, json_t *reply, const struct error *failure) {
    struct survey *survey = answered(ctx);
    struct error err;
    if (!failure) {
        timer_start(&survey->pause, REGISTRATION_MS, ask_for_node, survey);
        return;
    }
    error_set(&err, failure->code == ERR_DENIED ? ERR_DENIED : ERR_UNAVAILABLE, "%s",
              failure->message);
    finish(survey, &err);
}

static const json_t *named(const json_t *list, const char *name) {
    const json_t *each;
    size_t index;
    json_array_foreach (list, index, each)
        if (text_equal(json_text_at(each, "Name"), name))
            return each;
    return NULL;
}

/* The nearest of the task, its group and its job decides, as for any meta. */
static bool opts_out(const json_t *const levels[3]) {
    bool allows;
    for (size_t i = 0; i < 3; i++)
        if (text_to_bool(json_text_at(json_object_get(levels[i], "Meta"), OPT_OUT_KEY), &allows))
            return !allows;
    return false;
}

bool nomad_driver_is_fragile(const char *driver) {
    return text_equal(driver, "exec") || text_equal(driver, "java");
}

static void on_allocation(void *ctx, json_t *reply, const struct error *err) {
    struct survey *survey = answered(ctx);
    const struct survey_order *order = &survey->order;
    const json_t *alloc = json_object_get(reply, "Alloc"), *job = json_object_get(alloc, "Job");
    const json_t *group =
        named(json_object_get(job, "TaskGroups"), json_text_at(alloc, "TaskGroup"));
    const json_t *task = named(json_object_get(group, "Tasks"), order->session->task);
    const json_t *state =
        json_object_get(json_object_get(alloc, "TaskStates"), order->session->task);
    text_replace(&survey->driver, json_text_at(task, "Driver"));
    survey->opts_out = opts_out((const json_t *[]){task, group, job});
    survey->started_ns = time_at(state, "StartedAt");
    bool has_ended = !task || text_equal(json_text_at(state, "State"), "dead") ||
                     text_equal(json_text_at(alloc, "ClientStatus"), "lost");
    bool awaits_restart =
        text_equal(json_text_at(state, "State"), "pending") && json_int_at(state, "Restarts");
    if (!err && (has_ended || awaits_restart) && order->is_return)
        finish(survey, &(struct error){ERR_GONE, "the task is not running any more"});
    else if (err || has_ended || !survey->started_ns || order->allows_restart ||
             !nomad_driver_is_fragile(survey->driver))
        finish(survey, err);
    else if (order->is_return) /* a client that is down has not shown its restart yet */
        ask(survey, survey->nomad->servers, "ClientAllocations.Stats", survey->token,
            on_client_is_up);
    else
        ask_for_node(survey);
}

void nomad_survey(struct nomad_backend *nomad, const struct survey_order *order, const char *token,
                  struct operation *operation, surveyed_fn *done, void *ctx) {
    struct survey *survey = NEW(struct survey);
    *survey = (struct survey){
        nomad,        *order,    xstrdup(token), xstrdup(""), .operation = operation,
        .done = done, .ctx = ctx};
    *operation = (struct operation){survey_free, survey};
    json_auto_t *resolved = json_incref(nomad->last_resolved);
    if (!order->is_return && loop_now_ms() - nomad->resolved_at_ms < FRESH_MS &&
        text_equal(json_text_at(json_object_get(resolved, "Alloc"), "ID"),
                   order->session->alloc_id))
        on_allocation(survey, resolved, NULL);
    else
        ask(survey, nomad->servers, "Alloc.GetAlloc", token, on_allocation);
}
