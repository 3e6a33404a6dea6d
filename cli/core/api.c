#include "cli/core/api.h"

#include <openssl/ssl.h>
#include <strings.h>

#include "base/text.h"
#include "cli/core/output.h"
#include "http/url.h"

#define DEFAULT_ADDRESS "http://127.0.0.1:4646"

struct api_tls {
    struct tls_files files;
    const char *skip_verify;
    SSL_CTX *contexts[PEER_KINDS];
};

static const char *variable_or_twin(const char *name) {
    AUTO_FREE char *ours = xasprintf("ORCH_%s", name);
    AUTO_FREE char *twin = xasprintf("NOMAD_%s", name);
    const char *value = getenv(ours);
    return value && *value ? value : getenv(twin) ?: "";
}

static const char *setting(const struct invocation *invocation, const char *flag,
                           const char *variable) {
    return flag_string(invocation, flag, variable_or_twin(variable));
}

/* Nomad's CLI ignores the path, so its users have addresses that were copied from a browser. */
static char *prefix_of(const char *target) {
    size_t len = strcspn(target, "?");
    while (len && target[len - 1] == '/')
        len--;
    AUTO_FREE char *path = xstrndup(target, len);
    bool is_agents_own =
        text_equal(path, "/v1") || text_equal(path, "/ui") || text_after(path, "/ui/");
    return xstrdup(is_agents_own ? "" : path);
}

/* The address is never quoted back: it may hold a password. */
static int parse_url(struct api *api, const char *url, struct error *err) {
    if (strncasecmp(url, "unix:/", strlen("unix:/")) == 0) {
        const char *path = text_after(url + strlen("unix:"), "//") ?: url + strlen("unix:");
        api->socket_path = *path == '/' ? url_unescape(span_of_text(path), false) : NULL;
        url = api->socket_path ? "http://127.0.0.1" : "";
    }
    if (!location_parse(url, &api->agent) || !location_is_http(&api->agent) ||
        location_may_split_password(url))
        return error_set(err, ERR_INVALID,
                         "the agent's address (-address or ORCH_ADDR) must be like "
                         "https://HOST:4646, " DEFAULT_ADDRESS " or unix:///PATH");
    api->path_prefix = prefix_of(api->agent.target);
    free(TAKE(api->agent.target));
    return 0;
}

static void read_tls_settings(struct api *api, const struct invocation *invocation) {
    const char *ca_file = setting(invocation, "ca-cert", "CACERT");
    const char *name = setting(invocation, "tls-server-name", "TLS_SERVER_NAME");
    api->server_name = *name ? name : NULL;
    api->tls = NEW(struct api_tls);
    api->tls->files = (struct tls_files){
        .ca_file = (char *)(*ca_file ? ca_file : setting(invocation, "ca-path", "CAPATH")),
        .cert_file = (char *)setting(invocation, "client-cert", "CLIENT_CERT"),
        .key_file = (char *)setting(invocation, "client-key", "CLIENT_KEY"),
    };
    api->tls->skip_verify = setting(invocation, "tls-skip-verify", "SKIP_VERIFY");
}

/* OpenSSL's start and end are most of a short command's time. Its table of ciphers by their old
 * names serves only to decrypt a key file. */
static void start_openssl(const struct api_tls *tls) {
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT |
                            (*tls->files.key_file ? 0 : OPENSSL_INIT_NO_ADD_ALL_CIPHERS),
                        NULL);
}

static SSL_CTX *make_context(const struct api_tls *tls, enum api_peer peer, struct error *err) {
    struct tls_files files = tls->files;
    bool insecure = false;
    if (*tls->skip_verify && !text_to_bool(tls->skip_verify, &insecure)) {
        error_set(err, ERR_INVALID, "ORCH_SKIP_VERIFY takes true or false");
        return NULL;
    }
    if (!*files.cert_file != !*files.key_file) {
        error_set(err, ERR_INVALID, "give both -client-cert and -client-key, or neither");
        return NULL;
    }
    if (peer == PEER_STRANGER)
        files.cert_file = files.key_file = "";
    start_openssl(tls);
    SSL_CTX *context = tls_context_new(&files, insecure ? TLS_DIAL_INSECURE : TLS_DIAL, err);
    if (context && peer == PEER_PROXY && *files.ca_file && !insecure)
        SSL_CTX_set_default_verify_paths(context);
    return context;
}

SSL_CTX *api_tls_for(const struct api *api, enum api_peer peer, struct error *err) {
    SSL_CTX **context = &api->tls->contexts[peer];
    if (!*context)
        *context = make_context(api->tls, peer, err);
    return *context;
}

char *api_name(const struct api *api) {
    return api->socket_path ? xstrdup(api->socket_path) : address_format(&api->agent.address);
}

char *api_login_path(const struct api *api) {
    if (api->socket_path) /* no agent has port 0 */
        return saved_login_path(&(struct address){"unix", 0}, false, api->socket_path);
    return saved_login_path(&api->agent.address, location_uses_tls(&api->agent), api->path_prefix);
}

const char *api_token_variable(void) {
    static const char *const names[] = {"ORCH_TOKEN", "NOMAD_TOKEN"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        const char *value = getenv(names[i]);
        if (value && *value)
            return names[i];
    }
    return NULL;
}

/* Also when it seems to have expired: the agent's clock decides that. */
static void use_saved_login(struct api *api) {
    AUTO_FREE char *path = api_login_path(api);
    struct error err;
    if (!path)
        return;
    if ((api->login = saved_login_read(path, &err)))
        api->token = api->login->secret;
    else if (err.code != ERR_NOT_FOUND)
        print_problem("warning: the saved token is not used: %s; run orch login", err.message);
}

int api_init(struct api *api, const struct invocation *invocation, struct error *err) {
    *api = (struct api){
        .token = setting(invocation, "token", "TOKEN"),
        .region = setting(invocation, "region", "REGION"),
        .namespace = setting(invocation, "namespace", "NAMESPACE"),
        .filter = flag_string(invocation, "filter", ""),
    };
    const char *url = setting(invocation, "address", "ADDR");
    read_tls_settings(api, invocation);
    if (parse_url(api, *url ? url : DEFAULT_ADDRESS, err) < 0 ||
        (location_uses_tls(&api->agent) && !api_tls_for(api, PEER_AGENT, err))) {
        api_deinit(api);
        return -1;
    }
    const char *credentials = variable_or_twin("HTTP_AUTH");
    if (*credentials && !api->agent.credentials)
        api->agent.credentials =
            xasprintf("%s%s", credentials, strchr(credentials, ':') ? "" : ":");
    if (invocation->command->is_about_login)
        api->token = "";
    else if (!*api->token && !flag_given(invocation, "token"))
        use_saved_login(api);
    return 0;
}

void api_deinit(struct api *api) {
    record_free(&saved_login_type, TAKE(api->login));
    for (size_t i = 0; api->tls && i < PEER_KINDS; i++)
        SSL_CTX_free(api->tls->contexts[i]);
    free(TAKE(api->tls));
    location_clear(&api->agent);
    free(TAKE(api->socket_path));
    free(TAKE(api->path_prefix));
}

static void add_parameter(struct buf *target, const char *name, const char *value) {
    AUTO_FREE char *escaped = url_escape(value);
    if (*value)
        buf_printf(target, "%c%s=%s", strchr(buf_text(target), '?') ? '&' : '?', name, escaped);
}

char *api_target(const struct api *api, const char *path) {
    AUTO_BUF struct buf target = {0};
    buf_printf(&target, "%s%s", api->path_prefix, path);
    add_parameter(&target, "region", api->region);
    add_parameter(&target, "namespace", api->namespace);
    add_parameter(&target, "filter", api->filter);
    return xstrdup(buf_text(&target));
}
