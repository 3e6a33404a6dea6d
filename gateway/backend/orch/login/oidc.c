#include "gateway/backend/orch/login/oidc.h"

#include <inttypes.h>
#include <openssl/sha.h>

#include "auth/jwk.h"
#include "base/base64.h"
#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/dispatch/page_token.h"
#include "http/url.h"

#define STATE_LIFETIME_NS (10 * MINUTE_NS)
#define VERIFIER_BYTES 32
#define VERIFIER_LEN 43
#define BINDING_LEN 24

static char *digest_of(const char *text) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256((const uint8_t *)text, strlen(text), digest);
    return base64url_encode(span_of(digest, sizeof(digest)));
}

/* A CLI may listen on any port of its own machine (RFC 8252). To free. */
static char *without_loopback_port(const char *uri) {
    static const char *const hosts[] = {"http://localhost:", "http://127.0.0.1:", "http://[::1]:"};
    for (size_t i = 0; i < ARRAY_SIZE(hosts); i++) {
        const char *port = text_after(uri, hosts[i]);
        const char *path = port ? port + strspn(port, "0123456789") : NULL;
        if (path && (!*path || *path == '/'))
            return xasprintf("%.*s%s", (int)(port - uri - 1), uri, path);
    }
    return xstrdup(uri);
}

int oidc_check_redirect(const struct auth_method *method, const char *uri, struct error *err) {
    AUTO_FREE char *wanted = without_loopback_port(uri);
    VEC_EACH (char, each, &method->config->redirect_uris) {
        AUTO_FREE char *allowed = without_loopback_port(each);
        if (text_equal(allowed, wanted))
            return 0;
    }
    AUTO_FREE char *shown = text_printable(uri);
    return error_set(err, ERR_INVALID,
                     "unauthorized redirect_uri: the AllowedRedirectURIs of auth method %s lack %s",
                     method->name, shown);
}

/* The state is this, the verifier and the time at which it expires. It is sealed as the key of a
 * list's page is, and no such key starts with "login ". */
static char *state_start(const struct login_request *request) {
    AUTO_FREE char *bound =
        xasprintf("%s %zu %s%s", request->method_name, strlen(request->redirect_uri),
                  request->redirect_uri, request->client_nonce);
    AUTO_FREE char *binding = digest_of(bound);
    return xasprintf("login %.*s", BINDING_LEN, binding);
}

static char *seal_state(struct view *view, const struct login_request *request,
                        const char *verifier) {
    AUTO_FREE char *start = state_start(request);
    AUTO_FREE char *state =
        xasprintf("%s%s%" PRId64, start, verifier, clock_now_ns() + STATE_LIFETIME_NS);
    return page_token_seal(view, state);
}

char *oidc_open_state(struct view *view, const struct login_request *request, struct error *err) {
    AUTO_FREE char *start = state_start(request), *state = page_token_open(view, request->state);
    const char *verifier = state ? text_after(state, start) : NULL;
    int64_t expires_at_ns;
    if (!verifier || strlen(verifier) < VERIFIER_LEN ||
        !text_to_int(verifier + VERIFIER_LEN, 0, INT64_MAX, &expires_at_ns))
        error_set(err, ERR_DENIED,
                  "the state is not that of a login with this method, redirect and client nonce");
    else if (expires_at_ns <= clock_now_ns())
        error_set(err, ERR_DENIED, "the login took over %" PRId64 " minutes: begin it again",
                  STATE_LIFETIME_NS / MINUTE_NS);
    else
        return xstrndup(verifier, VERIFIER_LEN);
    return NULL;
}

char *oidc_nonce(const char *verifier) {
    AUTO_FREE char *seed = xasprintf("nonce %s", verifier);
    return digest_of(seed);
}

static void add_parameter(struct buf *query, const char *name, const char *value) {
    AUTO_FREE char *escaped = url_escape(value);
    buf_printf(query, "%s%s=%s", query->len ? "&" : "", name, escaped);
}

char *oidc_auth_url(struct view *view, const struct auth_method *method, const json_t *discovery,
                    const struct login_request *request) {
    uint8_t random[VERIFIER_BYTES];
    random_fill(random, sizeof(random));
    AUTO_FREE char *verifier = base64url_encode(span_of(random, sizeof(random)));
    AUTO_FREE char *challenge = digest_of(verifier), *nonce = oidc_nonce(verifier);
    AUTO_FREE char *state = seal_state(view, request, verifier);
    AUTO_BUF struct buf scope = {0}, query = {0};
    buf_printf(&scope, "openid");
    VEC_EACH (char, each, &method->config->scopes)
        if (!text_equal(each, "openid"))
            buf_printf(&scope, " %s", each);

    add_parameter(&query, "client_id", method->config->client_id);
    add_parameter(&query, "response_type", "code");
    add_parameter(&query, "redirect_uri", request->redirect_uri);
    add_parameter(&query, "scope", buf_text(&scope));
    add_parameter(&query, "state", state);
    add_parameter(&query, "nonce", nonce);
    add_parameter(&query, "code_challenge", challenge);
    add_parameter(&query, "code_challenge_method", "S256");
    const char *endpoint = json_text_at(discovery, "authorization_endpoint");
    return xasprintf("%s%c%s", endpoint, strchr(endpoint, '?') ? '&' : '?', buf_text(&query));
}

static bool takes_secret_by(const json_t *discovery, const char *way) {
    const json_t *ways = json_object_get(discovery, "token_endpoint_auth_methods_supported");
    for (size_t i = 0; i < json_array_size(ways); i++)
        if (text_equal(json_string_value(json_array_get(ways, i)) ?: "", way))
            return true;
    return false;
}

static char *basic_authorization(const struct auth_method_config *config) {
    AUTO_FREE char *id = url_escape(config->client_id), *secret = url_escape(config->client_secret);
    AUTO_FREE char *pair = xasprintf("%s:%s", id, secret);
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, span_of_text(pair));
    return xasprintf("Authorization: Basic %s", buf_text(&encoded));
}

struct fetch *oidc_redeem_code(const struct auth_method *method, const json_t *discovery,
                               const struct login_request *request, const char *verifier,
                               fetched_fn *done, void *ctx) {
    const struct auth_method_config *config = method->config;
    bool is_basic = *config->client_secret && (takes_secret_by(discovery, "client_secret_basic") ||
                                               !takes_secret_by(discovery, "client_secret_post"));
    AUTO_BUF struct buf form = {0};
    add_parameter(&form, "grant_type", "authorization_code");
    add_parameter(&form, "code", request->code);
    add_parameter(&form, "redirect_uri", request->redirect_uri);
    add_parameter(&form, "code_verifier", verifier);
    if (!is_basic)
        add_parameter(&form, "client_id", config->client_id);
    if (!is_basic && *config->client_secret)
        add_parameter(&form, "client_secret", config->client_secret);
    AUTO_FREE char *authorization = is_basic ? basic_authorization(config) : NULL;
    const char *const headers[] = {"Accept: application/json",
                                   "Content-Type: application/x-www-form-urlencoded", authorization,
                                   NULL};
    const struct fetch_request redeem = {json_text_at(discovery, "token_endpoint"),
                                         .headers = headers, .body = buf_span(&form)};
    return provider_fetch(method, redeem, done, ctx);
}

struct fetch *oidc_fetch_user_info(const struct auth_method *method, const json_t *discovery,
                                   const char *access_token, fetched_fn *done, void *ctx) {
    AUTO_FREE char *authorization = xasprintf("Authorization: Bearer %s", access_token);
    const char *const headers[] = {"Accept: application/json", authorization, NULL};
    const struct fetch_request ask = {json_text_at(discovery, "userinfo_endpoint"),
                                      .headers = headers};
    return provider_fetch(method, ask, done, ctx);
}

int oidc_add_user_info(json_t *claims, json_t *user_info, struct error *err) {
    if (!json_equal(json_object_get(claims, "sub"), json_object_get(user_info, "sub")))
        return error_set(err, ERR_DENIED, "its subject (sub) is not the ID token's");
    /* That one address is verified says nothing of another. */
    const json_t *email = json_object_get(user_info, "email");
    if (!email)
        json_object_del(user_info, "email_verified");
    else if (!json_equal(email, json_object_get(claims, "email")))
        json_object_del(claims, "email_verified");
    json_object_del(user_info, "iss");
    return json_object_update(claims, user_info);
}
