#include "gateway/api/guard.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/text.h"
#include "gateway/api/passing.h"
#include "gateway/api/routes.h"
#include "gateway/core/backend.h"
#include "http/url.h"
#include "store/tables.h"

static bool lists(const struct strings *list, const char *text) {
    VEC_EACH (char, entry, list)
        if (strcasecmp(entry, text) == 0)
            return true;
    return false;
}

/* A page can rebind a name of its own to this agent, but not an IP address or a name of ours. */
static bool is_known_host(const struct server *server, const char *header) {
    struct address host;
    struct error ignored;
    struct in6_addr number;
    if (address_parse(header, 80, &host, &ignored) < 0)
        return !*header;
    return inet_pton(AF_INET, host.host, &number) == 1 ||
           inet_pton(AF_INET6, host.host, &number) == 1 ||
           strcasecmp(host.host, "localhost") == 0 ||
           strcasecmp(host.host, server->http_advertise.host) == 0 ||
           lists(server->config->allowed_hosts, host.host);
}

/* Whether a page that has rebound its name could do anything here. TLS alone stops such a page. */
static bool is_open_to_pages(const struct server *server, const struct http_request *request) {
    const struct server_config *config = server->config;
    if (config->tls_http)
        return !config->acl_enabled && !config->is_gateway;
    const struct backend *backend = backend_for(server, request);
    return !config->acl_enabled || (backend && backend->ops->pass) ||
           view_policy(server->view, ANONYMOUS_POLICY) ||
           !view_get(server->view, "marker/acl-bootstrap");
}

static bool is_own_origin(const char *origin, const char *host) {
    const char *scheme_end = strstr(origin, "://");
    return scheme_end && strcasecmp(scheme_end + strlen("://"), host) == 0;
}

static void allow_origin(struct string_map *headers, const char *origin) {
    string_map_set(headers, "Access-Control-Allow-Origin", origin);
    string_map_set(headers, "Access-Control-Allow-Methods", "GET, PUT, POST, DELETE");
    string_map_set(headers, "Access-Control-Allow-Headers",
                   "Authorization, Content-Type, X-Nomad-Token");
    string_map_set(headers, "Access-Control-Expose-Headers", "X-Nomad-Index, X-Nomad-NextToken");
    string_map_set(headers, "Vary", "Origin");
}

/* A link or an image on another site's page makes a GET with no Origin. */
static bool is_from_other_site(const struct http_request *request) {
    const char *site = http_header(request->headers, "sec-fetch-site");
    return *site && !text_equal(site, "same-origin") && !text_equal(site, "none");
}

/* Which of Nomad's routes have effects is not known, but its web UI's pages have none. */
int guard_check_site(const struct http_request *request, const struct endpoint *row,
                     struct error *err) {
    AUTO_FREE char *path = is_passed(row) ? url_clean_path(request->path) : NULL;
    bool may_have_effects = path ? !text_after(path, "/ui/") : row && route_has_effects(row);
    if (!*http_header(request->headers, "origin") && is_from_other_site(request) &&
        may_have_effects)
        return error_set(err, ERR_DENIED, "a page of another site may not make this request");
    return 0;
}

int guard_check(const struct server *server, struct http_request *request, struct error *err) {
    const char *host = http_header(request->headers, "host");
    const char *origin = http_header(request->headers, "origin");
    if (!is_known_host(server, host) && is_open_to_pages(server, request))
        return error_set(
            err, ERR_DENIED,
            "callers with no token have rights here, and allowed_hosts does not list \"%s\"", host);
    if (*origin && lists(server->config->allowed_origins, origin))
        allow_origin(&request->reply_headers, origin);
    else if (*origin && !is_own_origin(origin, host))
        return error_set(err, ERR_DENIED, "allowed_origins does not list \"%s\"", origin);
    return 0;
}
