#include "gateway/dispatch/dispatch.h"
#include "model/log_query.h"
#include "stream/log_feed.h"

static bool may_read_logs(const struct call *call, const char *namespace) {
    return acl_allows(call->who.acl, CAP_READ_LOGS, namespace) ||
           acl_allows(call->who.acl, CAP_READ_FS, namespace);
}

static void read_logs(struct call *call) {
    struct error err;
    CLEANUP(log_query_freep) struct log_query *query = log_query_read(call->args, &err);
    if (query) {
        /* Built anew, so that the token does not reach the node. */
        json_auto_t *args = record_encode(&log_query_type, query);
        json_set_text(args, "AllocID", call->alloc->id);
        bridge_start(&call->server->bridges, call->port,
                     port_call(call->node_link, LOGS_METHOD, args), "the node");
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
