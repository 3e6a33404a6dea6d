/* Asks each session's home for its journal and passes that to the server, for as long as the
 * session lasts. */
#include "node/sessions/relay_private.h"
#include "stream/native.h"

#define RETRY_MS 1000
/* Longer than a silent home is left alive. */
#define START_TIMEOUT_MS 90000

static void unwatch_start(struct route *route) {
    if (route->start)
        bridge_watch(TAKE(route->start), NULL, NULL);
}

static void drop_journal(struct route *route) {
    frame_stream_close(TAKE(route->request));
    if (!route->journal)
        return;
    bridge_watch(route->journal, NULL, NULL);
    bridge_cut(TAKE(route->journal), NULL);
}

static void route_free(struct route *route) {
    tree_remove(&route->link->relay->routes, route->session_id);
    unwatch_start(route);
    drop_journal(route);
    timer_stop(&route->retry);
    free(route->session_id);
    free_later(route);
}

static void ask_for_journal(struct route *route);

static void on_retry(void *ctx) {
    struct route *route = ctx;
    route->awaits_start = false;
    ask_for_journal(route);
}

/* Whether the session has ended or its server has failed, only the home can tell. */
static void on_journal_ended(void *ctx, const struct error *refusal) {
    struct route *route = ctx;
    route->journal = NULL;
    timer_start(&route->retry, RETRY_MS, on_retry, route);
}

static void on_request_failed(void *ctx, const struct error *err) {
    struct route *route = ctx;
    drop_journal(route);
    if (!route->awaits_start)
        timer_start(&route->retry, RETRY_MS, on_retry, route);
}

/* Tells a session what has changed while it had no agent. That precedes any input to it. */
static void bring_up_to_date(const struct route *route, const char *alloc_id) {
    const struct relay *relay = route->link->relay;
    home_link_note_ends(route->link, alloc_id, runner_alloc(relay->runner, alloc_id));
    if (relay->config->disable_remote_exec)
        frame_stream_send(route->request, &(struct frame){FRAME_HANGUP, .data = span_of_text(
                                                                            REMOTE_EXEC_DISABLED)});
}

static void on_answer(void *ctx, const struct frame *frame) {
    struct route *route = ctx;
    struct error err;
    json_auto_t *started = frame->type == FRAME_STARTED ? frame_fields(frame, &err) : NULL;
    json_t *info = json_object_get(started, "Session");
    if (!info) {
        route_free(route);
        return;
    }
    route->awaits_start = false;
    timer_stop(&route->retry);
    unwatch_start(route);
    bring_up_to_date(route, json_text_at(info, "AllocID"));
    json_auto_t *args = json_pack("{sO}", "Session", info);
    struct frame_stream *keeper =
        frame_stream_call(route->link->relay->server, JOURNAL_METHOD, args);
    route->journal = bridge_start(&route->link->bridges, keeper, TAKE(route->request), "the home");
    bridge_watch(route->journal, on_journal_ended, route);
}

static void ask_for_journal(struct route *route) {
    static const struct frame_stream_events events = {.on_frame = on_answer,
                                                      .on_end = on_request_failed};
    drop_journal(route);
    if (!route->link->relay->server)
        return;
    route->request =
        home_link_call(route->link, JOURNAL_METHOD,
                       home_journal_request(route->session_id, "", route->awaits_start));
    frame_stream_listen(route->request, &events, route);
}

static struct route *route_new(struct home_link *link, const char *session_id) {
    struct route *route = NEW(struct route);
    *route = (struct route){link, .session_id = xstrdup(session_id)};
    tree_put(&link->relay->routes, route->session_id, route);
    return route;
}

void route_add_listed(struct home_link *link, const char *session_id) {
    if (!tree_get(&link->relay->routes, session_id))
        ask_for_journal(route_new(link, session_id));
}

/* A start that is refused as a repeat has a session all the same, so the home is asked. */
static void on_start_ended(void *ctx, const struct error *refusal) {
    struct route *route = ctx;
    route->start = NULL;
    if (refusal)
        timer_start(&route->retry, 0, on_retry, route);
}

void route_add_starting(struct home_link *link, const char *session_id, struct bridge *start) {
    struct route *route = tree_get(&link->relay->routes, session_id) ?: route_new(link, session_id);
    if (route->journal)
        return;
    unwatch_start(route);
    bridge_watch(route->start = start, on_start_ended, route);
    route->awaits_start = true;
    timer_start(&route->retry, START_TIMEOUT_MS, on_retry, route);
    ask_for_journal(route);
}

void routes_follow_server(struct relay *relay) {
    TREE_EACH (each, &relay->routes, "")
        ask_for_journal(each->value);
}

void routes_remove(const struct home_link *link) {
    struct vec routes = {0};
    TREE_EACH (each, &link->relay->routes, "")
        if (((const struct route *)each->value)->link == link)
            vec_push(&routes, each->value);
    VEC_EACH (struct route, route, &routes)
        route_free(route);
    vec_clear(&routes);
}
