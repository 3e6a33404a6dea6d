#include "cli/core/standing.h"

#include "cli/core/output.h"
#include "cli/core/request.h"

/* These requests are beside the command's point, so they get 5 s in place of a minute. */
static struct api impatient(const struct api *api) {
    struct api view = *api;
    view.extra_timeout_ms = 5000 - API_TIMEOUT_MS;
    view.filter = "";
    return view;
}

json_t *standing_read(const struct api *api) {
    struct api view = impatient(api);
    struct error ignored;
    json_t *self = api_get(&view, &ignored, "/v1/access/self");
    if (*json_text_at(self, "PolicyFault"))
        print_problem("warning: %s", json_text_at(self, "PolicyFault"));
    return self;
}

/* Nomad has several statuses for it, 500 among them. */
bool is_dead_token_error(const struct error *err) {
    return err->code == ERR_DENIED || strstr(err->message, "ACL token not found") ||
           strstr(err->message, "ACL token expired");
}

static bool is_refused(const struct api *api) {
    struct api view = impatient(api);
    struct error err;
    json_auto_t *self = api_get(&view, &err, "/v1/access/self");
    if (!self && err.code == ERR_NOT_FOUND) /* Nomad, with no gateway */
        self = api_get(&view, &err, "/v1/acl/token/self");
    return !self && is_dead_token_error(&err);
}

const char *standing_advice(const struct api *api) {
    if (!api->login || !is_refused(api))
        return NULL;
    if (saved_login_has_expired(api->login))
        return "your login has expired; run orch login";
    return *api->region && strcmp(api->region, api->login->region) != 0
               ? "that region does not know the token of your login; run orch login with -region"
               : "the token of your login is no longer valid; run orch login";
}
