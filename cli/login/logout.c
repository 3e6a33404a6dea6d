#include <errno.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/core/standing.h"

static void warn_of_survivor(const struct saved_login *login, const char *why) {
    AUTO_FREE char *end = time_format(login->expiration_ns - login->expiration_ns % SECOND_NS);
    print_problem("warning: token %s was not deleted, and stays valid%s%s: %s", login->accessor_id,
                  login->expiration_ns ? " until " : "", login->expiration_ns ? end : "", why);
}

/* Returns whether the token is no good to anybody now. */
static bool delete_token(const struct api *agent, struct saved_login *login) {
    struct api api = *agent;
    api.login = login;
    api.token = login->secret;
    api.region = login->region;
    struct error err;
    json_auto_t *answer = api_delete(&api, &err, "/v1/acl/token/%s", login->accessor_id);
    if (answer || saved_login_has_expired(login) ||
        (is_dead_token_error(&err) && standing_advice(&api)))
        return true;
    warn_of_survivor(login, err.code == ERR_DENIED
                                ? "the agent lets only a management token delete it"
                                : err.message);
    return false;
}

static int log_out(const struct api *api, const struct invocation *invocation, struct error *err) {
    AUTO_FREE char *path = api_login_path(api);
    AUTO_FREE char *address = api_name(api);
    struct error cause = {.code = ERR_NOT_FOUND};
    CLEANUP(saved_login_freep)
    struct saved_login *login = path ? saved_login_read(path, &cause) : NULL;
    if (api_token_variable())
        print_problem("warning: %s is set, and is still used", api_token_variable());
    if (!path || (!login && cause.code == ERR_NOT_FOUND)) {
        print_line("Not signed in to %s", address);
        return 0;
    }
    /* First, so that the secret is off this machine however the rest goes. */
    if (unlink(path) < 0 && errno != ENOENT)
        return error_errno(err, "remove %s", path);
    if (!login)
        print_problem("warning: no token was deleted: %s", cause.message);
    bool is_gone = login && delete_token(api, login);
    print_line("Signed out of %s%s", address, is_gone ? ", and the token is no longer valid" : "");
    return 0;
}

const struct command logout_command = {
    .name = "logout",
    .summary = "Forget the token of orch login, and delete it where the agent allows that.",
    .details = "Nomad lets no token delete itself, so there it stays valid until it expires.\n",
    .is_about_login = true,
    .call = log_out,
};
