#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/core/request.h"
#include "cli/core/spec.h"
#include "cli/core/standing.h"
#include "cli/login/browser.h"
#include "cli/login/redirect.h"

#define DEFAULT_TIMEOUT "5m"
#define BLANKS " \t\r\n"

static char *names_of(const json_t *methods) {
    CLEANUP(strings_clear) struct strings names = {0};
    for (size_t i = 0; i < json_array_size(methods); i++) {
        const json_t *method = json_array_get(methods, i);
        strings_adopt(&names, xasprintf("%s (%s)", json_text_at(method, "Name"),
                                        json_text_at(method, "Type")));
    }
    return strings_join(&names, ", ");
}

/* Without a name: the default method if it is of that type, or else the only one that is. */
static const json_t *find_method(const json_t *methods, const char *name, const char *type) {
    const json_t *candidate = NULL;
    size_t candidates = 0;
    for (size_t i = 0; i < json_array_size(methods); i++) {
        const json_t *method = json_array_get(methods, i);
        bool fits = !*name && text_equal(json_text_at(method, "Type"), type);
        if (text_equal(json_text_at(method, "Name"), name) ||
            (fits && json_bool_at(method, "Default")))
            return method;
        candidates += fits;
        candidate = fits ? method : candidate;
    }
    return candidates == 1 ? candidate : NULL;
}

/* Its name, to free. */
static char *choose_method(const struct api *api, const struct invocation *invocation,
                           struct error *err) {
    const char *name = flag_string(invocation, "method", "");
    bool has_jwt = flag_given(invocation, "login-token");
    const char *type = has_jwt ? "JWT" : "OIDC";
    json_auto_t *methods = api_get(api, err, "/v1/acl/auth-methods");
    if (!methods) {
        error_wrap(err, "list the auth methods");
        return NULL;
    }
    const json_t *method = find_method(methods, name, type);
    AUTO_FREE char *names = names_of(methods);
    if (!json_array_size(methods))
        error_set(err, ERR_NOT_FOUND,
                  "the agent has no auth method; ask its operator for one, or for a token");
    else if (!method && *name)
        error_set(err, ERR_NOT_FOUND, "there is no auth method \"%s\"; it has %s", name, names);
    else if (!method)
        error_set(err, ERR_INVALID, "give -method, and for a JWT method -login-token; it has %s",
                  names);
    else if (!text_equal(json_text_at(method, "Type"), type))
        error_set(err, ERR_INVALID, "\"%s\" is of type %s, and %s -login-token", name,
                  json_text_at(method, "Type"), has_jwt ? "takes no" : "needs");
    else
        return xstrdup(json_text_at(method, "Name"));
    return NULL;
}

static json_t *exchange_jwt(const struct api *api, const char *method, const char *given,
                            struct error *err) {
    AUTO_BUF struct buf text = {0};
    if (*given != '@' && !text_equal(given, "-"))
        buf_printf(&text, "%s", given);
    else if (input_read(given + (*given == '@'), &text, err) < 0)
        return NULL;
    const char *start = buf_text(&text) + strspn(buf_text(&text), BLANKS);
    AUTO_FREE char *jwt = xstrndup(start, strcspn(start, BLANKS));
    json_auto_t *request = json_pack("{ss ss}", "AuthMethodName", method, "LoginToken", jwt);
    if (!*jwt || !request) {
        error_set(err, ERR_INVALID, "-login-token holds no JWT");
        return NULL;
    }
    return api_put(api, request, err, "/v1/acl/login");
}

/* What opens it would as gladly run a file, or take it for a flag. */
static bool is_web_address(const char *url) {
    for (const unsigned char *each = (const unsigned char *)url; *each; each++)
        if (*each <= ' ' || *each > '~')
            return false;
    return text_after(url, "https://") || text_after(url, "http://");
}

static int visit_provider(struct redirect *redirect, const char *url, int64_t timeout_ns,
                          struct string_map *answer, struct error *err) {
    CLEANUP(string_map_clear) struct string_map asked = {0};
    if (!is_web_address(url) || redirect_parameters(url, &asked, err) < 0 ||
        !string_map_get(&asked, "state"))
        return error_set(err, ERR_PROTOCOL, "the agent gave no web address to sign in at");
    fprintf(stderr,
            "%s\n\n  %s\n\n"
            "If the browser is on another machine, it ends at a page that does not load.\n"
            "Paste that page's address here.\n",
            browser_open(url) ? "Sign in in your browser. If none has opened, go to:"
                              : "To sign in, go to:",
            url);
    return redirect_await(redirect, string_map_get(&asked, "state"), timeout_ns, answer, err);
}

static json_t *exchange_code(const struct api *api, const char *method, struct redirect *redirect,
                             int64_t timeout_ns, struct error *err) {
    AUTO_FREE char *nonce = id_new();
    json_auto_t *request = json_pack("{ss ss ss}", "AuthMethodName", method, "RedirectURI",
                                     redirect_uri(redirect), "ClientNonce", nonce);
    json_auto_t *place = api_put(api, request, err, "/v1/acl/oidc/auth-url");
    CLEANUP(string_map_clear) struct string_map answer = {0};
    if (!place ||
        visit_provider(redirect, json_text_at(place, "AuthURL"), timeout_ns, &answer, err) < 0)
        return NULL;
    static const char *const members[][2] = {{"Code", "code"}, {"State", "state"}, {"Iss", "iss"}};
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        const char *value = string_map_get(&answer, members[i][1]);
        if (value && json_object_set_new(request, members[i][0], json_string(value)) < 0) {
            error_set(err, ERR_INVALID, "the %s is not text", members[i][1]);
            return NULL;
        }
    }
    return api_put(api, request, err, "/v1/acl/oidc/complete-auth");
}

static json_t *sign_in_by_browser(const struct api *api, const struct invocation *invocation,
                                  const char *method, struct error *err) {
    int64_t timeout_ns;
    if (duration_parse(flag_string(invocation, "timeout", DEFAULT_TIMEOUT), &timeout_ns, err) < 0) {
        error_wrap(err, "-timeout");
        return NULL;
    }
    struct redirect *redirect =
        redirect_listen(flag_string(invocation, "oidc-callback-addr", DEFAULT_CALLBACK), err);
    if (!redirect)
        return NULL;
    json_t *token = exchange_code(api, method, redirect, timeout_ns, err);
    redirect_close(redirect, token ? NULL : err);
    return token;
}

static void report(const struct api *api, const struct invocation *invocation, const json_t *token,
                   struct saved_login *login) {
    struct api signed_in = *api;
    signed_in.token = login->secret;
    signed_in.login = login;
    json_auto_t *self = standing_read(&signed_in);
    const char *person = json_text_at(self, "PersonName");
    AUTO_FREE char *address = api_name(api);
    AUTO_FREE char *end = time_format(login->expiration_ns - login->expiration_ns % SECOND_NS);
    if (flag_bool(invocation, "json", false))
        print_json(token);
    else
        print_line("Signed in to %s as %s%s%s", address,
                   *person ? person : json_text_at(token, "Name"),
                   login->expiration_ns ? ", until " : "", login->expiration_ns ? end : "");
    if (*json_text_at(self, "WhyNoPerson"))
        print_problem("warning: this token is no person's, so its sessions are lost with it and it "
                      "cannot ask for access: %s",
                      json_text_at(self, "WhyNoPerson"));
    if (api_token_variable())
        print_problem("warning: %s is set, and is used in place of this login",
                      api_token_variable());
}

static int log_in(const struct api *api, const struct invocation *invocation, struct error *err) {
    AUTO_FREE char *path = api_login_path(api);
    if (!path && !flag_bool(invocation, "json", false))
        return error_set(err, ERR_INVALID,
                         "there is nowhere to keep a token: set HOME or XDG_STATE_HOME, or have "
                         "it printed with -json");
    if (path && saved_login_prepare(path, err) < 0) /* before the user takes any trouble */
        return -1;
    AUTO_FREE char *method = choose_method(api, invocation, err);
    if (!method)
        return -1;
    const char *jwt = flag_string(invocation, "login-token", NULL);
    json_auto_t *token = jwt ? exchange_jwt(api, method, jwt, err)
                             : sign_in_by_browser(api, invocation, method, err);
    if (!token)
        return -1;
    if (!*json_text_at(token, "SecretID"))
        return error_set(err, ERR_PROTOCOL, "the agent's answer holds no token");
    CLEANUP(saved_login_freep)
    struct saved_login *login = record_decode(&saved_login_type, token, err);
    if (!login)
        return -1;
    text_replace(&login->region, api->region);
    if (path && saved_login_write(path, login, err) < 0)
        return -1;
    report(api, invocation, token, login);
    return 0;
}

const struct command login_command = {
    .name = "login",
    .summary = "Sign in with your identity provider, and keep the token for this agent.",
    .details = "It opens a browser ($BROWSER, xdg-open or open). Where there is none, open the\n"
               "printed address anywhere, and paste back the address at which that browser ends.\n"
               "Later commands use the token, unless -token or ORCH_TOKEN gives another.\n"
               "\n"
               "  orch login\n"
               "  orch login -method ci -login-token @job.jwt\n",
    .flags =
        (const struct flag[]){
            {"method", FLAG_STRING, "NAME",
             "The auth method, unless it is the default or the only one."},
            {"login-token", FLAG_STRING, "JWT",
             "For a JWT method; or @FILE, or - for standard input."},
            {"oidc-callback-addr", FLAG_STRING, "HOST:PORT",
             "Where the browser returns (default " DEFAULT_CALLBACK ")."},
            {"timeout", FLAG_STRING, "DURATION",
             "How long to wait for that (default " DEFAULT_TIMEOUT ")."},
            {"json", FLAG_BOOL, NULL, "Print the token as JSON, with its secret."},
            {0},
        },
    .is_about_login = true,
    .call = log_in,
};
