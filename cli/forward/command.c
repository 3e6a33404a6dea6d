#include <signal.h>

#include "base/file.h"
#include "base/loop.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/exec/caller.h"
#include "cli/forward/tunnel.h"
#include "home/socket_source.h"
#include "net/listener.h"

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct forwarding {
    const struct api *api;
    json_t *start;
    struct vec routes;
    struct tunnel *tunnel; /* NULL from the loss of a session until the next connection */
    bool is_reverse, is_listening;
    int status;
    struct error *err;
};

struct route {
    struct forwarding *forwarding;
    struct address local;
    const char *remote;
    struct listener *listener;
};

static void open_tunnel(struct forwarding *forwarding);

static void on_accepted(void *ctx, int fd) {
    struct route *route = ctx;
    if (!route->forwarding->tunnel)
        open_tunnel(route->forwarding);
    tunnel_connect(route->forwarding->tunnel, route->remote, socket_source_adopt(fd));
}

static void on_started(void *ctx, const json_t *fields) {
    struct forwarding *forwarding = ctx;
    if (forwarding->is_listening)
        return;
    /* Later sessions go to the allocation that the first one found. */
    json_set_text(forwarding->start, "AllocID", json_text_at(fields, "AllocID"));
    json_object_del(forwarding->start, "JobID");
    if (forwarding->is_reverse)
        return;
    forwarding->is_listening = true;
    VEC_EACH (struct route, route, &forwarding->routes) {
        print_line("Forwarding 127.0.0.1:%d to port %s of allocation %.8s", route->local.port,
                   route->remote, json_text_at(forwarding->start, "AllocID"));
        listener_accept(route->listener, on_accepted, route);
    }
    fflush(stdout);
}

static void on_task_listens(void *ctx, uint16_t port) {
    const struct forwarding *forwarding = ctx;
    const struct route *route = forwarding->routes.items[0];
    print_line("Forwarding port %d of allocation %.8s to 127.0.0.1:%d", port,
               json_text_at(forwarding->start, "AllocID"), route->local.port);
    fflush(stdout);
}

static struct source *dial_local(void *ctx, const struct address *origin, struct error *err) {
    const struct route *route = ((const struct forwarding *)ctx)->routes.items[0];
    return socket_source_dial(route->local.port, "");
}

/* Whether a new session would be refused too, or would undo somebody's decision. ERR_GONE is also
 * the code of a time limit and of a restarted agent, so only its text tells. */
static bool is_final(bool had_started, const struct error *err) {
    if (err->code == ERR_GONE)
        return strstr(err->message, "killed by ") || strstr(err->message, "access was lost");
    return err->code == ERR_INVALID || err->code == ERR_DENIED ||
           (err->code == ERR_NOT_FOUND && !had_started);
}

static void on_ended(void *ctx, bool had_started, const struct error *err) {
    struct forwarding *forwarding = ctx;
    forwarding->tunnel = NULL;
    if (forwarding->is_listening && !is_final(had_started, err)) {
        print_problem("%s; the next connection starts a new session", err->message);
        return;
    }
    *forwarding->err = *err;
    forwarding->status = -1;
    loop_stop();
}

static void open_tunnel(struct forwarding *forwarding) {
    static const struct tunnel_events forward = {on_started, .on_ended = on_ended};
    static const struct tunnel_events reverse = {
        on_started, on_ended, {on_task_listens, dial_local}};
    forwarding->tunnel = tunnel_open(forwarding->api, forwarding->start,
                                     forwarding->is_reverse ? &reverse : &forward, forwarding);
}

static int add_route(struct forwarding *forwarding, const char *text, struct error *err) {
    const char *colon = strchr(text, ':');
    AUTO_FREE char *local = colon ? xstrndup(text, (size_t)(colon - text)) : xstrdup(text);
    struct route *route = NEW(struct route);
    *route =
        (struct route){forwarding, .local.host = "127.0.0.1", .remote = colon ? colon + 1 : text};
    vec_push(&forwarding->routes, route);
    int64_t port = 0;
    if (!*route->remote || (!text_to_int(local, 0, UINT16_MAX, &port) && colon && *local))
        return error_set(err, ERR_INVALID, "\"%s\" is not [LOCAL:]REMOTE, such as 8080:80 or http",
                         text);
    route->local.port = (uint16_t)port;
    json_array_append_new(json_object_get(forwarding->start, "Ports"),
                          json_string_nocheck(route->remote));
    if (forwarding->is_reverse && (!port || forwarding->routes.count > 1))
        return error_set(err, ERR_INVALID,
                         "-reverse takes one [LOCAL:]REMOTE, such as 3000:8080 or 3000:0");
    if (forwarding->is_reverse)
        return 0;
    return (route->listener = listener_open(&route->local, err)) ? 0 : -1;
}

static void on_signal(void *ctx, int number) {
    loop_stop();
}

static void serve(struct forwarding *forwarding) {
    struct signal_watch signals[ARRAY_SIZE(stop_signals)] = {0};
    descriptors_raise_limit();
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        signal_watch_start(&signals[i], stop_signals[i], on_signal, forwarding);
    open_tunnel(forwarding);
    loop_run();
    for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
        signal_watch_stop(&signals[i]);
    if (forwarding->tunnel)
        tunnel_close(forwarding->tunnel);
}

static int run(const struct api *api, const struct invocation *invocation, struct error *err) {
    bool is_reverse = flag_bool(invocation, "reverse", false);
    json_auto_t *start = json_pack("{ss s[]}", "Kind", is_reverse ? "listen" : "forward", "Ports");
    json_set_text(start, flag_bool(invocation, "job", false) ? "JobID" : "AllocID",
                  invocation->args.items[0]);
    json_set_text(start, "Group", flag_string(invocation, "group", ""));
    json_set_text(start, "Task", flag_string(invocation, "task", ""));
    caller_read_flags(invocation, start);
    struct forwarding forwarding = {api, start, .is_reverse = is_reverse, .err = err};
    for (size_t i = 1; i < invocation->args.count && forwarding.status == 0; i++)
        forwarding.status = add_route(&forwarding, invocation->args.items[i], err);
    if (forwarding.status == 0)
        serve(&forwarding);
    VEC_EACH (struct route, route, &forwarding.routes) {
        listener_close(route->listener);
        free(route);
    }
    vec_clear(&forwarding.routes);
    if (forwarding.status < 0 && !is_reverse && text_ends_with(err->message, "Permission denied"))
        return error_set(
            err, ERR_DENIED,
            "%s; it takes alloc-port-forward, and on the host's network alloc-node-exec "
            "for a port that is not the allocation's. In a Nomad region it takes the rights of "
            "alloc exec",
            err->message);
    return forwarding.status;
}

const struct command alloc_port_forward_command = {
    .name = "alloc port-forward",
    .arguments = "ALLOC-PREFIX|JOB [LOCAL:]REMOTE...",
    .summary = "Forward local ports to a task's loopback.",
    .details =
        "REMOTE is a number or a port's label. LOCAL is by default the same number; for a label, "
        "or\n"
        "as 0 or empty, it is any free one. It listens on 127.0.0.1 until it is interrupted.\n"
        "\n"
        "  orch alloc port-forward -job db 15432:postgres",
    .flags =
        (const struct flag[]){
            {"job", FLAG_BOOL, NULL, "Take a job's name, and pick one of its running allocations."},
            {"group", FLAG_STRING, "GROUP", "With -job: an allocation of this group."},
            {"task", FLAG_STRING, "TASK", "This task, of several. -reverse needs it then."},
            {"reverse", FLAG_BOOL, NULL,
             "Listen on REMOTE in the task (0: any), and connect to LOCAL."},
            CALLER_FLAGS,
            {0},
        },
    .min_args = 2,
    .max_args = -1,
    .failure_status = 255,
    .call = run,
};
