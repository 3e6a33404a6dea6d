#include "cli/core/fetch.h"

#include "base/text.h"
#include "http/message.h"
#include "http/url.h"

#define MAX_REDIRECTS 10
#define MAX_QUOTED_BYTES 400

struct api_fetch {
    struct api api;
    struct location at; /* where the request goes now */
    struct proxy proxy; /* for that */
    const char *method;
    struct string_map headers; /* the caller's, which hold no secret */
    struct buf body;
    uint64_t timeout_ms, connect_timeout_ms;
    int redirects;
    bool has_left_agent; /* for good: a stranger must not choose what is asked with the token */
    struct http_fetch *http;
    struct deferred refusal;
    struct error err;
    void (*on_body)(void *ctx, struct span data);
    http_fetch_fn *done;
    void *ctx;
};

void api_fetch_cancel(struct api_fetch *fetch) {
    if (fetch->http)
        http_fetch_cancel(TAKE(fetch->http));
    defer_cancel(&fetch->refusal);
    location_clear(&fetch->at);
    proxy_clear(&fetch->proxy);
    string_map_clear(&fetch->headers);
    buf_clear(&fetch->body);
    free_later(fetch);
}

static void fail(void *ctx) {
    struct api_fetch *fetch = ctx;
    api_fetch_cancel(fetch);
    fetch->done(fetch->ctx, NULL, &fetch->err);
}

/* Whom the request went to, and how. To free. */
static char *describe_peer(const struct api_fetch *fetch) {
    AUTO_FREE char *name =
        fetch->has_left_agent ? location_origin(&fetch->at) : api_name(&fetch->api);
    AUTO_FREE char *proxy = fetch->proxy.variable ? proxy_name(&fetch->proxy) : NULL;
    return proxy ? xasprintf("%s, through %s", name, proxy) : TAKE(name);
}

/* Picks advice by a substring of the cause's message; the first match counts. */
static const char *advice_for(const struct api_fetch *fetch, const char *cause) {
    static const char *const advice[][2] = {
        {"connect to ", "start an agent, or give its address with -address or ORCH_ADDR"},
        {"does not speak TLS", "use an http:// address"},
        {" mismatch", "use an address that it names, or give that name with -tls-server-name"},
        {"alert", "the agent may want a certificate of its CA: use -client-cert and -client-key"},
        {"has expired", "renew it, or check this machine's clock"},
        {"not yet valid", "check this machine's clock"},
        {"is not accepted", "give the agent's CA with -ca-cert or ORCH_CACERT"},
        {"no answer in time", "check the address, and any firewall on the way"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(advice); i++)
        if (strstr(cause, advice[i][0]))
            return advice[i][1];
    return location_uses_tls(&fetch->at) ? "check that the address is an agent's HTTP port"
                                         : "if the agent uses TLS, use an https:// address";
}

static int connection_error(const struct api_fetch *fetch, const struct error *cause,
                            struct error *err) {
    AUTO_FREE char *peer = describe_peer(fetch);
    AUTO_FREE char *server = address_format(&fetch->at.address);
    if (fetch->proxy.variable && text_after(cause->message, "the proxy "))
        return error_set(err, cause->code, "%s; check that variable, or list %s in NO_PROXY",
                         cause->message, server);
    const char *advice = advice_for(fetch, cause->message);
    if (strstr(cause->message, peer))
        return error_set(err, cause->code, "%s; %s", cause->message, advice);
    return error_set(err, cause->code, "%s: %s; %s", peer, cause->message, advice);
}

/* On one line, to free. Of a page only the title: a proxy's may repeat the request's headers. */
static char *quote_body(struct span body, bool *is_page) {
    AUTO_FREE char *whole = xstrndup((const char *)body.data, MIN(body.len, 4 * KIB));
    const char *from = whole + strspn(whole, " \t\r\n");
    size_t len = strlen(from);
    if ((*is_page = *from == '<')) {
        from = text_after(strstr(from, "<title>") ?: "", "<title>") ?: "";
        len = strcspn(from, "<");
    }
    char *text = xstrndup(from, MIN(len, MAX_QUOTED_BYTES)), *end = text;
    for (from = text; *from; from++)
        if (!strchr(" \t\r\n", *from))
            *end++ = *from;
        else if (end > text && !strchr(" \t\r\n", from[1]))
            *end++ = ' ';
    *end = 0;
    return text;
}

static int response_error(const struct api_fetch *fetch, const struct http_response *response,
                          struct error *err) {
    const struct api *api = &fetch->api;
    enum error_code code = response->status >= ERR_INVALID ? response->status : ERR_PROTOCOL;
    bool is_page, wants_password = response->status == HTTP_STATUS_UNAUTHORIZED;
    AUTO_FREE char *text = quote_body(response->body, &is_page);
    AUTO_FREE char *peer = describe_peer(fetch);
    /* These are not ERR_DENIED, which would say that the token is no good. */
    if (fetch->has_left_agent && (code == ERR_DENIED || wants_password))
        return error_set(err, ERR_INVALID,
                         "the request was redirected to %s, which refuses it: no token or password "
                         "follows a redirect to another address; if you trust that one, give it "
                         "with -address or ORCH_ADDR",
                         peer);
    /* Some proxies answer a wrong password of their own with 401 too. */
    bool may_be_proxy = fetch->proxy.location.credentials && !location_uses_tls(&fetch->at);
    if (wants_password && *http_header(&response->headers, "www-authenticate"))
        return error_set(err, ERR_INVALID, "%s answered with HTTP status 401; %s%s", peer,
                         api->agent.credentials ? "the user name or password is wrong"
                                                : "give USER:PASSWORD in ORCH_HTTP_AUTH",
                         may_be_proxy ? ", unless the proxy refuses its own" : "");
    if (code == ERR_DENIED && !is_page && text_equal(text, "Permission denied"))
        return error_set(err, code, "%s; %s", text,
                         api->login    ? "the token of your login lacks the right"
                         : *api->token ? "the token is unknown, has expired or lacks the right"
                                       : "run orch login, or give an ACL token in ORCH_TOKEN");
    if (*text && !is_page && code != ERR_PROTOCOL && !fetch->has_left_agent)
        return error_set(err, code, "%s", text);
    return error_set(err, code == ERR_DENIED && is_page ? ERR_INVALID : code,
                     "%s answered with HTTP status %d%s%s", peer, response->status,
                     *text ? ": " : "", text);
}

static bool is_upgrade(const struct api_fetch *fetch) {
    return string_map_get(&fetch->headers, "Upgrade");
}

static bool is_redirect(const struct http_response *response) {
    int status = response->status;
    return *http_header(&response->headers, "location") &&
           (status == HTTP_STATUS_MOVED_PERMANENTLY || status == HTTP_STATUS_FOUND ||
            status == HTTP_STATUS_SEE_OTHER || status == HTTP_STATUS_TEMPORARY_REDIRECT ||
            status == HTTP_STATUS_PERMANENT_REDIRECT);
}

/* A saved token belongs to a path too, since one host may have several agents behind it. */
static bool is_at_agent(const struct api *api, const struct location *location) {
    AUTO_FREE char *escaped = xstrndup(location->target, strcspn(location->target, "?"));
    AUTO_FREE char *escaped_root = xasprintf("%s/v1/", api->path_prefix);
    AUTO_FREE char *path = url_clean_path(escaped), *root = url_clean_path(escaped_root);
    return location_same_origin(&api->agent, location) &&
           (!api->login || (path && root && text_after(path, root)));
}

static int take_redirect(struct api_fetch *fetch, const struct http_response *response,
                         struct error *err) {
    AUTO_FREE char *peer = describe_peer(fetch);
    CLEANUP(location_clear) struct location next = {0};
    if (!location_resolve(&fetch->at, http_header(&response->headers, "location"), &next) ||
        !location_is_http(&next))
        return error_set(err, ERR_INVALID, "%s redirects to what is no HTTP address", peer);
    if (++fetch->redirects > MAX_REDIRECTS)
        return error_set(err, ERR_INVALID, "%s redirects more than %d times", peer, MAX_REDIRECTS);
    if (response->status == HTTP_STATUS_SEE_OTHER) {
        fetch->method = "GET";
        buf_clear(&fetch->body);
    }
    fetch->has_left_agent |= !is_at_agent(&fetch->api, &next);
    /* Go turns such a write into a GET, whose answer passes for success. Repeating the write is no
     * better: Nomad redirects a name like a/../b to b. */
    bool loses_write =
        response->status < HTTP_STATUS_SEE_OTHER && !text_equal(fetch->method, "GET");
    bool spills = fetch->has_left_agent && (fetch->body.len || is_upgrade(fetch));
    AUTO_FREE char *origin = location_origin(&next);
    if (loses_write || spills)
        return error_set(
            err, ERR_INVALID,
            "%s redirects to %s%.*s with HTTP status %d, which %s; if you trust that "
            "address, give it with -address or ORCH_ADDR",
            peer, origin, (int)MIN(strcspn(next.target, "?"), 100), next.target, response->status,
            !spills             ? "only a read follows"
            : is_upgrade(fetch) ? "a session does not follow to another address"
                                : "a request's body does not follow to another address");
    location_clear(&fetch->at);
    fetch->at = next;
    next = (struct location){0};
    return 0;
}

static int send_request(struct api_fetch *fetch, struct error *err);

static void on_response(void *ctx, const struct http_response *response,
                        const struct error *cause) {
    struct api_fetch *fetch = ctx;
    fetch->http = NULL;
    if (cause) {
        connection_error(fetch, cause, &fetch->err);
    } else if (response->status == HTTP_STATUS_OK || (response->upgraded && is_upgrade(fetch))) {
        api_fetch_cancel(fetch);
        fetch->done(fetch->ctx, response, NULL);
        return;
    } else if (!is_redirect(response)) {
        channel_close(response->upgraded);
        response_error(fetch, response, &fetch->err);
    } else if (take_redirect(fetch, response, &fetch->err) == 0 &&
               send_request(fetch, &fetch->err) == 0) {
        return;
    }
    fail(fetch);
}

static void on_body(void *ctx, struct span data) {
    struct api_fetch *fetch = ctx;
    fetch->on_body(fetch->ctx, data);
}

static void add_secrets(const struct api *api, struct string_map *headers) {
    if (api->csi_secrets && *api->csi_secrets)
        string_map_set(headers, "X-Nomad-CSI-Secrets", api->csi_secrets);
    /* A token that was read from a file may end with a carriage return. */
    AUTO_FREE char *token = xstrndup(api->token, strcspn(api->token, "\r\n"));
    if (*token)
        string_map_set(headers, "X-Nomad-Token", token);
    if (api->agent.credentials) {
        AUTO_FREE char *password = basic_authorization(api->agent.credentials);
        string_map_set(headers, "Authorization", password);
    }
}

static int choose_route(struct api_fetch *fetch, struct http_fetch_request *request,
                        struct error *err) {
    const struct api *api = &fetch->api;
    struct proxy *proxy = &fetch->proxy;
    proxy_clear(proxy);
    if (proxy_choose(api->routed_like && !fetch->has_left_agent ? api->routed_like : &fetch->at,
                     proxy, err) < 0 ||
        (location_uses_tls(&proxy->location) && !(proxy->tls = api_tls_for(api, PEER_PROXY, err))))
        return -1;
    enum api_peer peer = fetch->has_left_agent ? PEER_STRANGER : PEER_AGENT;
    if (location_uses_tls(&fetch->at) && !(request->tls = api_tls_for(api, peer, err)))
        return -1;
    request->address = fetch->at.address;
    request->server_name = api->server_name;
    request->proxy = proxy->variable ? proxy : NULL;
    request->socket_path = location_same_origin(&api->agent, &fetch->at) ? api->socket_path : NULL;
    return 0;
}

static int send_request(struct api_fetch *fetch, struct error *err) {
    struct http_fetch_request request = {.method = fetch->method,
                                         .target = fetch->at.target,
                                         .body = buf_span(&fetch->body),
                                         .timeout_ms = fetch->timeout_ms,
                                         .connect_timeout_ms = fetch->connect_timeout_ms,
                                         .on_body = fetch->on_body ? on_body : NULL};
    if (choose_route(fetch, &request, err) < 0)
        return -1;
    string_map_merge(&request.headers, &fetch->headers);
    if (!fetch->has_left_agent)
        add_secrets(&fetch->api, &request.headers);
    fetch->http = http_fetch(&request, on_response, fetch);
    string_map_clear(&request.headers);
    return 0;
}

struct api_fetch *api_fetch(const struct api *api, const struct http_fetch_request *request,
                            http_fetch_fn *done, void *ctx) {
    struct api_fetch *fetch = NEW(struct api_fetch);
    *fetch = (struct api_fetch){
        .api = *api,
        .at = api->agent,
        .method = request->method,
        .timeout_ms = request->timeout_ms ?: (uint64_t)(API_TIMEOUT_MS + api->extra_timeout_ms),
        .connect_timeout_ms = request->connect_timeout_ms,
        .on_body = request->on_body,
        .done = done,
        .ctx = ctx};
    fetch->at.credentials = NULL;
    fetch->at.target = xstrdup(request->target);
    string_map_merge(&fetch->headers, &request->headers);
    buf_append(&fetch->body, request->body);
    if (send_request(fetch, &fetch->err) < 0)
        defer(&fetch->refusal, fail, fetch);
    return fetch;
}
