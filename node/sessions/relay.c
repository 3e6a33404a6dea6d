#include <signal.h>
#include <utlist.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process_limits.h"
#include "base/text.h"
#include "home/outbox.h"
#include "mux/yamux.h"
#include "net/pair.h"
#include "node/sessions/relay_private.h"
#include "node/task/helper.h"
#include "stream/native.h"

#define TICK_MS 4000
/* The first silent tick only sends a ping. */
#define CONTINUE_AFTER_TICKS 2
#define KILL_AFTER_TICKS 16
#define ANSWER_TIMEOUT_MS 5000
/* Longer than a caller takes to notice a dead connection and to give up sending its start again. */
#define RECENT_LOSS_MS 30000
#define SHUTTING_DOWN "the node's agent is shutting down"

/* Waiting for answers */

/* A home that has not answered is left out. The server takes its sessions for lost, and revives
 * them when their journals come. */
static void finish_listing(void *ctx) {
    const struct relay *relay = ctx;
    json_auto_t *ids = json_array();
    for (const struct home_link *link = relay->links; link; link = link->next)
        if (!link->unanswered_lists)
            json_array_extend(ids, link->ids);
    relay->events->on_listed(relay->ctx, ids);
}

static void check_answers(struct relay *relay) {
    bool awaits_list = false, awaits_end = false;
    for (const struct home_link *link = relay->links; link; link = link->next) {
        awaits_list |= link->unanswered_lists > 0;
        awaits_end |= link->is_aborted;
    }
    if (timer_is_running(&relay->listing) && !awaits_list)
        timer_start(&relay->listing, 0, finish_listing, relay);
    if (timer_is_running(&relay->stopping) && !awaits_end)
        timer_start(&relay->stopping, 0, relay->on_stopped, relay->stopped_ctx);
}

/* Links */

struct frame_stream *home_link_call(struct home_link *link, const char *method, json_t *request) {
    struct channel *channel = yamux_open(link->yamux);
    yamux_widen(channel, STREAM_CREDIT_BYTES);
    return home_call(channel, method, request);
}

void home_link_note_ends(const struct home_link *link, const char *alloc_id,
                         const struct alloc *alloc) {
    if (!alloc || alloc_is_finished(alloc)) {
        control_send(link->control, CONTROL_ALLOC_ENDED, json_pack("{ss}", "AllocID", alloc_id));
        return;
    }
    VEC_EACH (struct task_state, task, &alloc->task_states)
        if (task->started_at_ns && task->phase != TASK_RUNNING)
            control_send(link->control, CONTROL_TASK_ENDED,
                         json_pack("{ss ss}", "AllocID", alloc_id, "Task", task->name));
}

static void link_close(struct home_link *link) {
    DL_DELETE(link->relay->links, link);
    routes_remove(link);
    frame_stream_close(link->control);
    yamux_close(link->yamux);
    bridges_abort(&link->bridges,
                  &(struct error){ERR_UNKNOWN_OUTCOME, "the session's home has ended"});
    timer_stop(&link->tick);
    json_decref(link->ids);
    if (link->kind == HOME_EARLIER)
        fd_close(&link->directory);
    free_later(link);
}

/* A home that is out of reach is killed, so that the supervisors hang up its commands. */
static void on_link_ended(void *ctx, const struct error *cause) {
    struct home_link *link = ctx;
    struct relay *relay = link->relay;
    if (!link->has_said_goodbye) {
        struct error err = *cause;
        error_wrap(&err, "lost a home and its sessions");
        log_warn("%s", err.message);
        helper_signal(link->directory, HOME_NAME, SIGKILL);
        relay->lost_at_ms = loop_now_ms();
        relay->events->on_home_lost(relay->ctx, &err);
    }
    link_close(link);
    check_answers(relay);
}

static void on_control(void *ctx, const struct frame *frame) {
    struct home_link *link = ctx;
    json_auto_t *notice = control_read(frame);
    const char *kind = json_text_at(notice, "Kind");
    if (text_equal(kind, CONTROL_GOODBYE)) {
        link->has_said_goodbye = true;
    } else if (text_equal(kind, CONTROL_SESSIONS) && link->unanswered_lists) {
        link->unanswered_lists--;
        json_decref(link->ids);
        link->ids = json_incref(json_object_get(notice, "IDs"));
        for (size_t i = 0; i < json_array_size(link->ids); i++)
            route_add_listed(link, json_string_value(json_array_get(link->ids, i)) ?: "");
        check_answers(link->relay);
    }
}

static void on_tick(void *ctx) {
    struct home_link *link = ctx;
    unsigned silent_ticks = yamux_tick(link->yamux);
    if (silent_ticks >= KILL_AFTER_TICKS) {
        on_link_ended(link, &(struct error){ERR_UNAVAILABLE, "it does not answer"});
        return;
    }
    if (silent_ticks >= CONTINUE_AFTER_TICKS)
        helper_signal(link->directory, HOME_NAME, SIGCONT);
    timer_start_roughly(&link->tick, TICK_MS, on_tick, link);
}

static void refuse_stream(void *ctx, struct channel *stream) {
    channel_close(stream);
}

static struct home_link *link_open(struct relay *relay, enum home_kind kind, int directory,
                                   struct channel *transport) {
    static const struct yamux_events events = {refuse_stream, on_link_ended};
    static const struct frame_stream_events control_events = {.on_frame = on_control,
                                                              .on_end = on_link_ended};
    struct home_link *link = NEW(struct home_link);
    *link = (struct home_link){relay, .kind = kind, .directory = directory};
    DL_APPEND(relay->links, link);
    link->yamux = yamux_new(transport, true, &events, link);
    link->control = frame_stream_on_rpc_stream(yamux_open(link->yamux));
    frame_stream_listen(link->control, &control_events, link);
    control_send(link->control, CONTROL_HELLO, NULL);
    if (kind != HOME_IN_AGENT)
        timer_start(&link->tick, TICK_MS, on_tick, link);
    return link;
}

static struct home_link *find_or_start_home(struct relay *relay, enum home_kind kind,
                                            struct error *err) {
    struct home_link *link;
    DL_SEARCH_SCALAR(relay->links, link, kind, kind);
    if (link)
        return link;
    if (kind == HOME_IN_AGENT) {
        struct channel *ends[2];
        channel_pair(ends);
        home_server_connect(&relay->in_agent, ends[1]);
        return link_open(relay, kind, -1, ends[0]);
    }
    struct channel *transport = NULL;
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) == 0)
        transport = home_folder_spawn(&relay->folder, err);
    return transport ? link_open(relay, kind, relay->folder.directory, transport) : NULL;
}

/* Attachments */

/* Takes the request and the caller. */
static struct bridge *bridge_to_home(struct home_link *link, const char *method, json_t *request,
                                     struct frame_stream *caller) {
    return bridge_start(&link->bridges, caller, home_link_call(link, method, request), "the home");
}

static int check_start(const struct relay *relay, const struct session_order *order,
                       const struct exec_spec *spec, enum home_kind kind, struct error *err) {
    if (relay->on_stopped)
        return error_set(err, ERR_UNAVAILABLE, SHUTTING_DOWN);
    /* A home knows only of its own sessions. */
    const struct route *route = tree_get(&relay->routes, order->info->id);
    if (route && route->link->kind != kind)
        return error_set(err, ERR_CONFLICT, "session %s exists", order->info->id);
    if (!order->owner->attempt || spec->ports.count)
        return 0;
    /* The first try may have reached a home that is gone, and left no record in the store. */
    if (runner_has_just_recovered(relay->runner))
        return error_set(err, ERR_CONFLICT,
                         "the node's agent was restarted, and the command may have started");
    if (relay->lost_at_ms && loop_now_ms() - relay->lost_at_ms < RECENT_LOSS_MS)
        return error_set(err, ERR_CONFLICT,
                         "the node has lost its sessions, and the command may have started");
    return 0;
}

int relay_start(struct relay *relay, const struct session_order *order,
                const struct exec_spec *spec, const struct source_plan *plan,
                struct frame_stream *caller, struct error *err) {
    enum home_kind kind = plan ? HOME_CURRENT : HOME_IN_AGENT;
    if (check_start(relay, order, spec, kind, err) < 0)
        return -1;
    struct home_link *link = find_or_start_home(relay, kind, err);
    if (!link)
        return -1;
    json_t *request = session_start_request(order->info, spec, order->terms, order->owner);
    if (plan)
        json_object_set_new(request, "Plan", record_encode(&source_plan_type, plan));
    route_add_starting(link, order->info->id, bridge_to_home(link, EXEC_METHOD, request, caller));
    return 0;
}

void relay_attach(struct relay *relay, const struct attach_order *order,
                  struct frame_stream *caller) {
    const struct route *route = tree_get(&relay->routes, order->session_id);
    if (route && route->journal)
        bridge_to_home(route->link, ATTACH_METHOD, record_encode(&attach_order_type, order),
                       caller);
    else
        frame_stream_fail(caller, &(struct error){ERR_UNAVAILABLE, "the session's home has not "
                                                                   "reported it"});
}

static struct source *open_plugin_source(struct home *home, const json_t *request,
                                         const struct session_order *order,
                                         const struct exec_spec *spec, struct error *err) {
    const struct relay *relay = CONTAINER_OF(home, struct relay, in_agent.home);
    struct session_info *info = order->info;
    if (descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the node", err) < 0)
        return NULL;
    return runner_exec(relay->runner, info->alloc_id, info->task, spec, &info->reaches_host, err);
}

/* The relay */

void relay_list(struct relay *relay) {
    for (struct home_link *link = relay->links; link; link = link->next) {
        link->unanswered_lists++;
        control_send(link->control, CONTROL_LIST, NULL);
    }
    timer_start(&relay->listing, ANSWER_TIMEOUT_MS, finish_listing, relay);
    check_answers(relay);
}

void relay_set_server(struct relay *relay, struct rpc_peer *server) {
    relay->server = server;
    routes_follow_server(relay);
}

void relay_note_alloc(struct relay *relay, const struct alloc *alloc) {
    for (const struct home_link *link = relay->links; link; link = link->next)
        home_link_note_ends(link, alloc->id, alloc);
}

static void adopt_home(void *ctx, int directory, struct channel *transport) {
    helper_signal(directory, HOME_NAME, SIGCONT);
    link_open(ctx, HOME_EARLIER, directory, transport);
}

struct relay *relay_open(const struct node_config *config, struct runner *runner,
                         const struct relay_events *events, void *ctx) {
    struct relay *relay = NEW(struct relay);
    *relay = (struct relay){config, runner, events, ctx,
                            .in_agent.home.open_source = open_plugin_source};
    home_folders_recover(config->data_dir, adopt_home, relay);
    /* A full disk must not keep out the operator who comes to clear it. */
    struct error err;
    if (home_folder_make(&relay->folder, config->data_dir, &err) < 0)
        log_warn("new sessions will not outlive this agent: %s", err.message);
    return relay;
}

void relay_stop(struct relay *relay, bool ends_all, callback_fn *done, void *ctx) {
    relay->on_stopped = done;
    relay->stopped_ctx = ctx;
    for (struct home_link *link = relay->links; link; link = link->next) {
        link->is_aborted = ends_all || link->kind == HOME_IN_AGENT ||
                           (link->kind == HOME_CURRENT && relay->folder.listener < 0);
        if (link->is_aborted)
            control_send(link->control, CONTROL_ABORT, json_pack("{ss}", "Cause", SHUTTING_DOWN));
    }
    timer_start(&relay->stopping, ANSWER_TIMEOUT_MS, done, ctx);
    check_answers(relay);
}

void relay_free(struct relay *relay) {
    while (relay->links)
        link_close(relay->links);
    home_server_close(&relay->in_agent, SHUTTING_DOWN);
    home_folder_close(&relay->folder);
    timer_stop(&relay->listing);
    timer_stop(&relay->stopping);
    free(relay);
}
