#include "gateway/api/routes.h"

#include "base/text.h"
#include "http/url.h"

/* Nomad has these routes below a job, so a path that ends so never names a job itself. */
static bool is_below_job(const char *path) {
    static const char *const ends[] = {
        "/action",     "/actions",          "/allocations", "/deployment",  "/deployments",
        "/dispatch",   "/dispatch/payload", "/evaluate",    "/evaluations", "/periodic/force",
        "/plan",       "/revert",           "/scale",       "/services",    "/stable",
        "/submission", "/summary",          "/tag",         "/versions",    "/"};
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        if (text_ends_with(path, ends[i]))
            return true;
    return false;
}

/* As in Nomad, the slashes of a job's ID need no escape: the ID runs up to the route's `end`. */
static size_t job_id_len(const char *path, const char *end) {
    if (*end ? !text_ends_with(path, end) : is_below_job(path))
        return 0;
    return strlen(path) - strlen(end);
}

/* Returns the parameters, or NULL if the path does not fit. */
static json_t *match_path(const char *pattern, const char *path) {
    json_auto_t *parameters = NULL;
    while (*pattern && *pattern != '?') {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return NULL;
            continue;
        }
        size_t name_len = strcspn(pattern + 1, "}"), value_len = strcspn(path, "/");
        AUTO_FREE char *name = xstrndup(pattern + 1, name_len);
        if (text_equal(name, "JobID"))
            value_len = job_id_len(path, pattern + name_len + 2);
        AUTO_FREE char *value = url_unescape(span_of(path, value_len), false);
        if (!value || !*value)
            return NULL;
        parameters = parameters ? parameters : json_object();
        json_set_text(parameters, name, value);
        pattern += name_len + 2;
        path += value_len;
    }
    return *path ? NULL : parameters ? TAKE(parameters) : json_object();
}

static bool has_method(const char *route, const char *method) {
    const char *rest = text_after(route, method);
    return rest && *rest == ' ';
}

bool route_has_effects(const struct endpoint *row) {
    for (size_t i = 0; i < ARRAY_SIZE(row->routes) && row->routes[i]; i++)
        if (has_method(row->routes[i], "PUT"))
            return true;
    return false;
}

static bool takes_method(const struct endpoint *row, const char *route, const char *method) {
    if (text_equal(method, "HEAD"))
        return has_method(route, "GET") && !row->is_stream && !route_has_effects(row);
    return has_method(route, text_equal(method, "POST") ? "PUT" : method);
}

static bool query_has(const char *query, const char *pair) {
    AUTO_FREE char *all = xasprintf("&%s&", query);
    AUTO_FREE char *wanted = xasprintf("&%s&", pair);
    return strstr(all, wanted);
}

const struct endpoint *route_find(const struct server *server, const char *method, const char *path,
                                  const char *query, json_t *parameters, struct error *err) {
    const struct endpoint *best = NULL;
    json_auto_t *best_parameters = NULL;
    bool path_is_known = false;
    VEC_EACH (const struct endpoint, row, &server->endpoints) {
        for (size_t i = 0; i < ARRAY_SIZE(row->routes) && row->routes[i]; i++) {
            const char *route = row->routes[i];
            json_auto_t *found = match_path(strchr(route, '/'), path);
            path_is_known |= found != NULL;
            const char *condition = strchr(route, '?');
            /* /v1/acl/token/self wins over /v1/acl/token/{AccessorID}. */
            if (!found || !takes_method(row, route, method) ||
                (condition ? !query_has(query, condition + 1)
                           : best && json_object_size(found) >= json_object_size(best_parameters)))
                continue;
            best = row;
            json_decref(best_parameters);
            best_parameters = TAKE(found);
        }
    }
    if (best)
        json_object_update(parameters, best_parameters);
    else if (path_is_known)
        error_set(err, ERR_METHOD, "Invalid method");
    else
        error_set(err, ERR_NOT_FOUND, "orch has no such route");
    return best;
}

char *route_methods(const struct server *server, const char *path, const char *query) {
    static const char *const methods[] = {"GET", "HEAD", "PUT", "POST", "DELETE"};
    AUTO_BUF struct buf list = {0};
    json_auto_t *parameters = json_object();
    struct error ignored;
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++)
        if (route_find(server, methods[i], path, query, parameters, &ignored))
            buf_printf(&list, "%s, ", methods[i]);
    return xasprintf("%sOPTIONS", buf_text(&list));
}
