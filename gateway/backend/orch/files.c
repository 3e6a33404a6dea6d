/* The files in an allocation's folder, which its node lists and reads. */
#include <limits.h>

#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/session/endpoints.h"
#include "model/exec/file_query.h"
#include "store/tables.h"
#include "stream/native.h"

static int check_query(const struct file_query *query, struct error *err) {
    if (!*query->path)
        return error_set(err, ERR_INVALID, "must provide a file name");
    if (strlen(query->path) >= PATH_MAX || strlen(query->after) >= PATH_MAX)
        return error_set(err, ERR_INVALID, "the path is over %d bytes", PATH_MAX - 1);
    if (*query->origin && !text_equal(query->origin, "start") &&
        !text_equal(query->origin, "end") && !text_equal(query->origin, "file"))
        return error_set(err, ERR_INVALID, "origin must be start or end");
    return query->offset < 0 ? error_set(err, ERR_INVALID, "offset must not be negative") : 0;
}

/* Built anew, so that the token does not reach the node. */
static json_t *node_arguments(struct call *call, struct error *err) {
    struct file_query query = *(const struct file_query *)call->request;
    const char *method = call->endpoint->method;
    if (!*query.path && text_equal(method, FILES_LIST_METHOD))
        query.path = "/";
    if (text_equal(method, FILES_READ_METHOD)) {
        query.is_plain = true;
        query.follow = false;
    }
    if (check_query(&query, err) < 0)
        return NULL;
    const struct node *node =
        view_node(call->server->view, call->target ? call->target->node_id : call->alloc->node_id);
    if (node && !string_map_get(&node->attributes, FILES_ATTRIBUTE))
        return refuse(err, ERR_UNSUPPORTED,
                      "node \"%s\" runs an older orch, which cannot show files: upgrade it",
                      node->name);
    return record_encode(&file_query_type, &query);
}

static int aim_file(struct call *call, struct aim *aim, struct error *err) {
    if (call->backend->ops->pass)
        return error_set(err, ERR_UNSUPPORTED,
                         "region \"%s\" is a Nomad cluster, and orch reads its files only at an "
                         "address that reaches its http_servers",
                         call->region);
    *aim = (struct aim){AIM_AT_ALLOCATION, .takes_ended = true};
    call->permission.action = ACTION_READ_FILES;
    return 0;
}

static int describe_file(struct call *call, struct error *err) {
    call->permission.target = call->target;
    return 0;
}

static void open_file(struct call *call) {
    struct error err;
    json_auto_t *args = node_arguments(call, &err);
    if (args)
        download_relay(call, frame_stream_call(call->node_link, call->endpoint->method, args));
    else
        call_fail(call, &err);
}

static const struct stream_handler file_handler = {aim_file, describe_file, open_file};

const struct endpoint file_endpoints[] = {
    {
        .method = FILES_LIST_METHOD,
        .routes = {"GET /v1/client/fs/ls/{AllocID}"},
        .request = &file_query_type,
        .reply_key = "Files",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_FS,
        .finds = FINDS_ALLOC,
        .is_audited_read = true,
        .ask_node = node_arguments,
    },
    {
        .method = FILES_STAT_METHOD,
        .routes = {"GET /v1/client/fs/stat/{AllocID}"},
        .request = &file_query_type,
        .reply_key = "Info",
        .access = ACCESS_CAPABILITY,
        .needs = CAP_READ_FS,
        .finds = FINDS_ALLOC,
        .is_audited_read = true,
        .ask_node = node_arguments,
    },
    {
        .method = FILES_READ_METHOD,
        .routes = {"GET /v1/client/fs/cat/{AllocID}", "GET /v1/client/fs/readat/{AllocID}"},
        .request = &file_query_type,
        .access = ACCESS_ANY_CALLER,
        .is_stream = true,
        .is_download = true,
        .is_audited_read = true,
        .stream = &file_handler,
    },
    {
        .method = FILES_STREAM_METHOD,
        .routes = {"GET /v1/client/fs/stream/{AllocID}"},
        .request = &file_query_type,
        .access = ACCESS_ANY_CALLER,
        .is_stream = true,
        .is_download = true,
        .is_audited_read = true,
        .stream = &file_handler,
    },
    {0},
};
