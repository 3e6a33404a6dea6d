#include "gateway/api/http_api.h"

#include <openssl/ssl.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/access/origin.h"
#include "gateway/api/arguments.h"
#include "gateway/api/download.h"
#include "gateway/api/guard.h"
#include "gateway/api/passing.h"
#include "gateway/api/proxies.h"
#include "gateway/api/reply.h"
#include "gateway/api/routes.h"
#include "gateway/api/ui.h"
#include "gateway/core/backend.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/dispatch/pending_stream.h"
#include "http/lws_adapter.h"

struct http_api {
    struct server *server;
    SSL_CTX *tls;
    struct listener *listener; /* until http_api_serve */
    struct http_server *http;
};

/* A request that waits for its turn. */
struct waiting_request {
    struct server *server;
    struct http_request *request;
    struct turn turn;
};

static struct caller caller_of(const struct server *server, const struct http_request *request) {
    AUTO_FREE char *source = source_of(request, server->config->trusted_proxies);
    struct caller caller = {.usage = request->link->usage};
    text_copy(caller.source, sizeof(caller.source), source);
    if (!is_proxied(request))
        caller.origin = origin_of_link(request->link, server->config);
    /* By default nginx adds no header, and only its HTTP/1.0 gives it away. */
    if (!request->takes_chunks)
        caller.origin.trust = MIN(caller.origin.trust, ORIGIN_SUDO_USER);
    return caller;
}

static int serve_api(struct server *server, struct http_request *request, struct error *err) {
    json_auto_t *parameters = json_object();
    const struct endpoint *endpoint = route_or_pass(server, request, parameters, err);
    if (origin_check_certificate(request->link, server->config, err) < 0 ||
        guard_check_site(request, endpoint, err) < 0)
        return -1;
    struct caller caller = caller_of(server, request);
    if (is_passed(endpoint))
        return pass_request(server, request, &caller, err);
    if (request->unread_body > HTTP_MAX_REQUEST_BYTES &&
        request->unread_body != HTTP_UNKNOWN_LENGTH)
        return error_set(err, ERR_TOO_LARGE, "the body is over %zu bytes", HTTP_MAX_REQUEST_BYTES);
    if (!endpoint && err->code == ERR_METHOD) {
        AUTO_FREE char *methods = route_methods(server, request->path, request->query);
        string_map_set(&request->reply_headers, "Allow", methods);
    }
    json_auto_t *args = endpoint ? arguments_from_http(request, err) : NULL;
    if (!args)
        return -1;
    json_object_update(args, parameters);
    struct incoming_call call = {server, endpoint, args, .caller = caller};
    if (endpoint->is_stream) {
        call.frames = endpoint->is_download
                          ? download_to_frames(request, json_bool_at(args, "PlainText"), err)
                          : upgrade_to_frames(server, request, args, err);
        if (!call.frames)
            return -1;
        pending_stream_start(&call, !endpoint->is_download, NULL);
        return 0;
    }
    reply_to_call(request, &call);
    return 0;
}

static int serve(struct server *server, struct http_request *request, struct error *err) {
    if (guard_check(server, request, err) < 0)
        return -1;
    if (http_header_has(request->headers, "via", GATEWAY_VIA_NAME))
        return error_set(err, (enum error_code)HTTP_STATUS_LOOP_DETECTED,
                         "this is orch, not Nomad");
    const struct backend *own = backend_of(server, server->config->region);
    if (ui_has_path(request->path, own->ops->pass))
        return ui_serve(request, own->ops->pass, err);
    if (!text_equal(request->method, "OPTIONS"))
        return serve_api(server, request, err);
    http_respond(request, HTTP_STATUS_OK, "text/plain", span_of_text(""));
    return 0;
}

static void on_turn(void *ctx) {
    AUTO_FREE struct waiting_request *waiting = ctx;
    struct error err;
    waiting->request->on_cancel = NULL;
    if (serve(waiting->server, waiting->request, &err) < 0)
        http_respond_error(waiting->request, &err);
}

static void on_cancel(void *ctx) {
    AUTO_FREE struct waiting_request *waiting = ctx;
    turn_cancel(&waiting->turn);
}

/* The account that pays for reading the head. A guess is enough, because it grants nothing. */
static struct account likely_account(struct server *server, const struct http_request *request) {
    const char *secret = token_of(request);
    struct backend *backend = *secret ? backend_for(server, request) : NULL;
    const char *name = backend ? backend->ops->recall(backend, secret) : NULL;
    if (name)
        return account_of_caller(name);
    AUTO_FREE char *source = source_of(request, server->config->trusted_proxies);
    return account_of_stranger(source);
}

static void on_request(void *ctx, struct http_request *request) {
    struct server *server = ctx;
    struct account account = likely_account(server, request);
    struct waiting_request *waiting = NEW(struct waiting_request);
    *waiting = (struct waiting_request){server, .request = request};
    request->on_cancel = on_cancel;
    request->ctx = waiting;
    turn_take(&waiting->turn, server->accounts, &account, on_turn, waiting);
}

struct http_api *http_api_open(struct server *server, struct error *err) {
    const struct server_config *config = server->config;
    enum tls_use use = config->verify_https_client ? TLS_ACCEPT_MUTUAL : TLS_ACCEPT;
    if (lws_adapter_load(err) < 0)
        return NULL;
    struct http_api *api = NEW(struct http_api);
    api->server = server;
    server->http = config->http;
    if ((config->tls_http && !(api->tls = tls_context_new(config->tls, use, err))) ||
        !(api->listener = listener_open(&server->http, err))) {
        error_wrap(err, "HTTP port");
        http_api_close(TAKE(api));
    }
    return api;
}

void http_api_serve(struct http_api *api) {
    const struct connection_limits *limits = &api->server->config->connection_limits;
    struct http_server_options options = {.tls = api->tls,
                                          .max_links_per_client = (size_t)limits->http_per_client,
                                          .strangers = &api->server->accounts->strangers,
                                          .handshake_timeout_ms =
                                              (uint64_t)limits->http_handshake_ns / MILLISECOND_NS,
                                          .on_request = on_request,
                                          .ctx = api->server};
    api->http = http_server_start(TAKE(api->listener), &options);
}

void http_api_close(struct http_api *api) {
    if (!api)
        return;
    if (api->http)
        http_server_stop(api->http);
    listener_close(api->listener);
    SSL_CTX_free(api->tls);
    free(api);
}
