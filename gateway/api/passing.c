#include "gateway/api/passing.h"

#include "base/record.h"
#include "gateway/api/arguments.h"
#include "gateway/api/routes.h"
#include "gateway/cluster/regions.h"
#include "gateway/core/backend.h"
#include "gateway/dispatch/dispatch.h"
#include "http/url.h"
#include "model/exec/file_query.h"

/* In no table, so that it cannot be called over RPC. */
static const struct endpoint passed_row = {"Nomad.Pass", .access = ACCESS_ANY_CALLER};

struct passing {
    struct passed_request passed;
    struct call *call;
};

bool is_passed(const struct endpoint *row) {
    return row == &passed_row;
}

static bool query_has(const struct http_request *request, const char *name, char **value) {
    CLEANUP(string_map_clear) struct string_map query = {0};
    struct error ignored;
    const char *found = url_parse_query(request->query, &query, &ignored) == 0
                            ? string_map_get(&query, name)
                            : NULL;
    if (found && value)
        *value = xstrdup(found);
    return found;
}

struct backend *backend_for(const struct server *server, const struct http_request *request) {
    AUTO_FREE char *named = NULL;
    bool is_known = query_has(request, "region", &named) && region_named(server, named);
    return backend_of(server, is_known ? named : server->config->region);
}

/* Only Nomad knows the way to a region that it is joined with, and that orch has no block for. */
static bool is_for_unknown_region(const struct server *server, const struct http_request *request) {
    AUTO_FREE char *named = NULL;
    return query_has(request, "region", &named) && *named &&
           !text_equal(named, server->config->region) && !region_named(server, named);
}

static bool stays_with_orch(const struct server *server, const struct endpoint *row,
                            const struct http_request *request) {
    if (!row)
        return false;
    if (row->is_passed_unless)
        return query_has(request, row->is_passed_unless, NULL);
    if (text_after(row->method, FILES_METHOD_PREFIX))
        return false;
    if (row->is_download || row->prefers_rpc)
        return !is_for_unknown_region(server, request);
    return row->is_stream || row->is_served_locally;
}

const struct endpoint *route_or_pass(const struct server *server,
                                     const struct http_request *request, json_t *parameters,
                                     struct error *err) {
    struct backend *backend = backend_for(server, request);
    const struct endpoint *row =
        route_find(server, request->method, request->path, request->query, parameters, err);
    if (!backend || !backend->ops->pass || stays_with_orch(server, row, request))
        return row;
    AUTO_FREE char *path = url_clean_path(request->path);
    AUTO_FREE char *plainly = path ? url_escape_path(path) : NULL;
    if (!path)
        return error_set(err, ERR_INVALID, "the path has a bad %% escape"), NULL;
    json_auto_t *plain_parameters = json_object();
    struct error ignored;
    const struct endpoint *plain_row =
        route_find(server, request->method, plainly, request->query, plain_parameters, &ignored);
    if (stays_with_orch(server, plain_row, request)) {
        json_object_update(parameters, plain_parameters);
        return plain_row;
    }
    return row && !backend->ops->can_pass(backend) ? row : &passed_row;
}

static void passing_free(struct passing *passing) {
    string_map_clear(&passing->passed.query);
    free_later(passing->passed.path);
    free_later(passing);
}

static void on_caller_left(void *ctx) {
    struct passing *passing = ctx;
    call_cancel(passing->call);
    passing_free(passing);
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct passing *passing = ctx;
    passing->passed.http->on_cancel = NULL;
    if (answer->err)
        http_respond_error(passing->passed.http, answer->err);
    passing_free(passing);
}

int pass_request(struct server *server, struct http_request *request, const struct caller *caller,
                 struct error *err) {
    struct passing *passing = NEW(struct passing);
    struct passed_request *passed = &passing->passed;
    *passed = (struct passed_request){request, .path = url_clean_path(request->path)};
    if (url_parse_query(request->query, &passed->query, err) < 0) {
        passing_free(passing);
        return -1;
    }
    json_auto_t *args = json_object();
    json_set_text(args, "AuthToken", token_of(request));
    json_set_text(args, "Region", string_map_get(&passed->query, "region") ?: "");
    json_set_text(args, "Namespace", string_map_get(&passed->query, "namespace") ?: "");
    passing->call =
        call_new(&(struct incoming_call){server, &passed_row, args, *caller, .passed = passed},
                 on_answer, passing);
    request->on_cancel = on_caller_left;
    request->ctx = passing;
    call_run(passing->call);
    return 0;
}
