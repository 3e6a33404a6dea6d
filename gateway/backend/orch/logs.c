#include "base/clock.h"
#include "gateway/dispatch/dispatch.h"
#include "model/exec/log_query.h"
#include "stream/log_feed.h"
#include "stream/native.h"

/* Timers do not follow the wall clock, by which tokens expire. */
#define MAX_RECHECK_DELAY_NS MINUTE_NS

/* A stream of logs, which ends with its reader's right to them. */
struct reading {
    struct server *server;
    struct bridge *bridge;
    char *secret, *namespace;
    struct view_query rights;
    struct timer recheck;
};

static bool grants_logs(const struct acl *acl, const char *namespace) {
    return acl_allows(acl, CAP_READ_LOGS, namespace) || acl_allows(acl, CAP_READ_FS, namespace);
}

static bool may_read_logs(const struct call *call, const char *namespace) {
    return grants_logs(call->rights.acl, namespace);
}

static void on_ended(void *ctx, const struct error *refusal) {
    struct reading *reading = ctx;
    view_query_clear(&reading->rights);
    timer_stop(&reading->recheck);
    free(reading->secret);
    free(reading->namespace);
    free_later(reading);
}

static void recheck(void *ctx) {
    struct reading *reading = ctx;
    struct identity who;
    struct error err;
    view_query_clear(&reading->rights);
    view_track(reading->server->view, &reading->rights);
    bool is_allowed = acl_cache_resolve(reading->server->acls, reading->secret, &who, &err) == 0 &&
                      grants_logs(who.acl, reading->namespace);
    view_untrack(reading->server->view);
    if (!is_allowed) {
        error_set(&err, ERR_DENIED, "access was lost: the token no longer allows reading logs");
        bridge_cut(reading->bridge, &err);
        return;
    }
    view_query_wait(&reading->rights, recheck, reading);
    if (who.token && who.token->expiration_time_ns) {
        int64_t left_ns = MAX(who.token->expiration_time_ns - clock_now_ns(), 0);
        timer_start(&reading->recheck,
                    (uint64_t)(MIN(left_ns, MAX_RECHECK_DELAY_NS) / MILLISECOND_NS) + 1, recheck,
                    reading);
    }
}

static void watch_rights(const struct call *call, struct bridge *bridge) {
    struct reading *reading = NEW(struct reading);
    *reading =
        (struct reading){call->server, bridge, xstrdup(json_text_at(call->args, "AuthToken")),
                         .namespace = xstrdup(call->alloc->namespace)};
    bridge_watch(bridge, on_ended, reading);
    timer_start(&reading->recheck, 0, recheck, reading);
}

static void read_logs(struct call *call) {
    struct error err;
    CLEANUP(log_query_freep) struct log_query *query = log_query_read(call->args, &err);
    if (query) {
        /* Built anew, so that the token does not reach the node. */
        json_auto_t *args = record_encode(&log_query_type, query);
        json_set_text(args, "AllocID", call->alloc->id);
        watch_rights(call, bridge_start(&call->server->bridges, call->frames,
                                        frame_stream_call(call->node_link, LOGS_METHOD, args),
                                        "the node"));
    }
    call_answer(call, (struct answer){.err = query ? NULL : &err});
}

const struct endpoint logs_endpoints[] = {
    {
        .method = LOGS_METHOD,
        .routes = {"GET /v1/client/fs/logs/{AllocID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_LOGS,
        .allows = may_read_logs,
        .finds = TARGET_ALLOC,
        .is_stream = true,
        .is_download = true,
        .node_protocol = 2,
        .run = read_logs,
    },
    {0},
};
