#include "gateway/http/front.h"

#include <openssl/ssl.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/dispatch/arrival.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/http/arguments.h"
#include "gateway/http/download.h"
#include "gateway/http/guard.h"
#include "gateway/http/proxies.h"
#include "gateway/http/routes.h"
#include "gateway/http/ui.h"
#include "gateway/http/upgrade.h"
#include "gateway/route/regions.h"
#include "http/url.h"

struct http_front {
    struct server *server;
    SSL_CTX *tls;
    struct listener *listener; /* until it serves */
    struct http_server *http;
};

static void add_state_headers(struct string_map *headers, const struct answer *answer) {
    AUTO_FREE char *index = xasprintf("%jd", (intmax_t)answer->index);
    string_map_set(headers, "X-Nomad-Index", index);
    string_map_set(headers, "X-Nomad-KnownLeader", "true");
    string_map_set(headers, "X-Nomad-LastContact", "0");
    if (answer->next_token)
        string_map_set(headers, "X-Nomad-NextToken", answer->next_token);
}

static void on_answer(void *ctx, const struct answer *answer) {
    struct http_request *request = ctx;
    const struct call *call = request->ctx;
    struct error err;
    if (answer->index)
        add_state_headers(&request->reply_headers, answer);
    if (answer->err) {
        http_respond_error(request, answer->err);
        return;
    }
    if (call->endpoint->text_type && json_is_string(answer->result)) {
        http_respond(request, HTTP_STATUS_OK, call->endpoint->text_type,
                     span_of_text(json_string_value(answer->result)));
        return;
    }
    AUTO_FREE char *body = call->endpoint->write && json_is_null(answer->result)
                               ? xstrdup("")
                               : json_dumps(answer->result, JSON_COMPACT | JSON_ENCODE_ANY);
    if (body) {
        http_respond(request, HTTP_STATUS_OK, "application/json", span_of_text(body));
        return;
    }
    error_set(&err, ERR_FAILED, "the answer holds text that is not UTF-8");
    http_respond_error(request, &err);
}

static bool is_for_nomad(const struct server *server, const struct http_request *request) {
    CLEANUP(string_map_clear) struct string_map query = {0};
    struct error ignored;
    const char *named = url_parse_query(request->query, &query, &ignored) == 0
                            ? string_map_get(&query, "region")
                            : NULL;
    const struct rpc_destination *region =
        region_named(server, named && *named ? named : server->config->region);
    return region && region->is_nomad;
}

static int serve_api(struct server *server, struct http_request *request, struct error *err) {
    json_auto_t *parameters = json_object();
    const struct endpoint *endpoint =
        route_find(request->method, request->path, request->query, parameters, err);
    if (!endpoint && err->code == ERR_NOT_FOUND && is_for_nomad(server, request))
        return error_set(err, ERR_UNSUPPORTED,
                         "orch does not pass this route on; call Nomad itself for it");
    json_auto_t *args = endpoint ? arguments_from_http(request, endpoint, err) : NULL;
    if (!args)
        return -1;
    json_object_update(args, parameters);
    AUTO_FREE char *source = source_of(request, server->config->trusted_proxies);
    struct call call = {.server = server, .endpoint = endpoint, .args = args, .source = source};
    if (endpoint->is_stream) {
        call.port = endpoint->is_download
                        ? download_to_port(request, json_bool_at(args, "PlainText"), err)
                        : upgrade_to_port(server, request, args, err);
        if (!call.port)
            return -1;
        arrival_start(&call, !endpoint->is_download, http_server_lobby(server->http_front->http));
        return 0;
    }
    request->on_cancel = call_cancel;
    request->ctx = call_new(&call, on_answer, request);
    call_run(request->ctx);
    return 0;
}

static int serve(struct server *server, struct http_request *request, struct error *err) {
    if (guard_check(server, request, err) < 0)
        return -1;
    if (ui_has_path(request->path))
        return ui_serve(request, err);
    if (!text_equal(request->method, "OPTIONS"))
        return serve_api(server, request, err);
    http_respond(request, HTTP_STATUS_OK, "text/plain", span_of_text(""));
    return 0;
}

static void on_request(void *ctx, struct http_request *request) {
    struct error err;
    if (serve(ctx, request, &err) < 0)
        http_respond_error(request, &err);
}

struct http_front *http_front_open(struct server *server, struct error *err) {
    const struct server_config *config = server->config;
    enum tls_use use = config->verify_https_client ? TLS_ACCEPT_MUTUAL : TLS_ACCEPT;
    struct http_front *front = NEW(struct http_front);
    front->server = server;
    server->http = config->http;
    if ((config->tls_http && !(front->tls = tls_context_new(config->tls, use, err))) ||
        !(front->listener = listener_open(&server->http, err))) {
        error_wrap(err, "HTTP port");
        http_front_close(TAKE(front));
    }
    return front;
}

void http_front_serve(struct http_front *front) {
    const struct connection_limits *limits = &front->server->config->connection_limits;
    struct http_server_options options = {.tls = front->tls,
                                          .max_links_per_client = (size_t)limits->http_per_client,
                                          .max_waiting_links = (size_t)limits->unauthenticated,
                                          .handshake_timeout_ms =
                                              (uint64_t)limits->http_handshake_ns / MILLISECOND_NS,
                                          .on_request = on_request,
                                          .ctx = front->server};
    front->http = http_server_start(TAKE(front->listener), &options);
}

void http_front_close(struct http_front *front) {
    if (!front)
        return;
    if (front->http)
        http_server_stop(front->http);
    listener_close(front->listener);
    SSL_CTX_free(front->tls);
    free(front);
}
