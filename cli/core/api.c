#include "cli/core/api.h"

#include <openssl/ssl.h>
#include <strings.h>

#include "base/text.h"
#include "cli/core/output.h"
#include "http/url.h"

#define DEFAULT_ADDRESS "http://127.0.0.1:4646"
#define MAX_QUOTED_BYTES 400

static const char *setting(const struct invocation *invocation, const char *flag,
                           const char *variable) {
    AUTO_FREE char *ours = xasprintf("ORCH_%s", variable);
    AUTO_FREE char *fallback = xasprintf("NOMAD_%s", variable);
    const char *value = getenv(ours);
    if (!value || !*value)
        value = getenv(fallback);
    return flag_string(invocation, flag, value ? value : "");
}

/* The address is never quoted back: it may hold a password. */
static int parse_url(struct api *api, const char *url, bool *uses_tls, struct error *err) {
    *uses_tls = strncasecmp(url, "https://", strlen("https://")) == 0;
    if (*uses_tls || strncasecmp(url, "http://", strlen("http://")) == 0) {
        const char *host = strchr(url, '/') + 2, *path = strchrnul(host, '/');
        AUTO_FREE char *authority = xstrndup(host, (size_t)(path - host));
        size_t len = strlen(path);
        while (len && path[len - 1] == '/')
            len--;
        api->path_prefix = xstrndup(path, len);
        if (!strpbrk(path, "?# \t\r\n") &&
            address_parse(authority, *uses_tls ? 443 : 80, &api->address, err) == 0)
            return 0;
    }
    return error_set(err, ERR_INVALID,
                     "the agent's address (-address or ORCH_ADDR) must be like "
                     "https://HOST:4646 or " DEFAULT_ADDRESS);
}

static int init_tls(struct api *api, const struct invocation *invocation, struct error *err) {
    struct tls_files files = {
        .ca_file = (char *)setting(invocation, "ca-cert", "CACERT"),
        .cert_file = (char *)setting(invocation, "client-cert", "CLIENT_CERT"),
        .key_file = (char *)setting(invocation, "client-key", "CLIENT_KEY"),
    };
    const char *name = setting(invocation, "tls-server-name", "TLS_SERVER_NAME");
    const char *skip = setting(invocation, "tls-skip-verify", "SKIP_VERIFY");
    bool insecure = false;
    if (*skip && !text_to_bool(skip, &insecure))
        return error_set(err, ERR_INVALID, "ORCH_SKIP_VERIFY takes true or false");
    if (!*files.cert_file != !*files.key_file)
        return error_set(err, ERR_INVALID, "give both -client-cert and -client-key, or neither");
    api->server_name = *name ? name : NULL;
    api->tls = tls_context_new(&files, insecure ? TLS_DIAL_INSECURE : TLS_DIAL, err);
    return api->tls ? 0 : -1;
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
    AUTO_FREE char *path = saved_login_path(&api->address, api->tls, api->path_prefix);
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
    bool uses_tls;
    if (parse_url(api, *url ? url : DEFAULT_ADDRESS, &uses_tls, err) < 0 ||
        (uses_tls && init_tls(api, invocation, err) < 0)) {
        api_deinit(api);
        return -1;
    }
    if (invocation->command->is_about_login)
        api->token = "";
    else if (!*api->token && !flag_given(invocation, "token"))
        use_saved_login(api);
    return 0;
}

void api_deinit(struct api *api) {
    record_free(&saved_login_type, TAKE(api->login));
    SSL_CTX_free(TAKE(api->tls));
    free(TAKE(api->path_prefix));
}

void api_prepare(const struct api *api, struct http_fetch_request *request) {
    request->address = api->address;
    request->tls = api->tls;
    request->server_name = api->server_name;
    request->timeout_ms = API_TIMEOUT_MS + api->extra_timeout_ms;
    if (api->csi_secrets && *api->csi_secrets)
        string_map_set(&request->headers, "X-Nomad-CSI-Secrets", api->csi_secrets);
    /* A token that was read from a file may end with a carriage return. */
    AUTO_FREE char *token = xstrndup(api->token, strcspn(api->token, "\r\n"));
    if (*token)
        string_map_set(&request->headers, "X-Nomad-Token", token);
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

/* Picks advice by a substring of the cause's message; the first match counts. */
static const char *advice_for(const struct api *api, const char *cause) {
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
    return api->tls ? "check that the address is an agent's HTTP port"
                    : "if the agent uses TLS, use an https:// address";
}

int api_connection_error(const struct api *api, const struct error *cause, struct error *err) {
    AUTO_FREE char *address = address_format(&api->address);
    const char *advice = advice_for(api, cause->message);
    if (strstr(cause->message, address))
        return error_set(err, cause->code, "%s; %s", cause->message, advice);
    return error_set(err, cause->code, "%s: %s; %s", address, cause->message, advice);
}

int api_response_error(const struct api *api, const struct http_response *response,
                       struct error *err) {
    enum error_code code = response->status >= ERR_INVALID ? response->status : ERR_PROTOCOL;
    AUTO_FREE char *text =
        xstrndup((const char *)response->body.data, MIN(response->body.len, MAX_QUOTED_BYTES));
    /* A list of errors comes on several lines. */
    char *end = text;
    for (const char *from = text; *from; from++)
        if (!strchr(" \t\r\n", *from))
            *end++ = *from;
        else if (end > text && !strchr(" \t\r\n", from[1]))
            *end++ = ' ';
    *end = 0;
    if (code == ERR_DENIED && text_equal(text, "Permission denied"))
        return error_set(err, code, "%s; %s", text,
                         api->login    ? "the token of your login lacks the right"
                         : *api->token ? "the token is unknown, has expired or lacks the right"
                                       : "run orch login, or give an ACL token in ORCH_TOKEN");
    if (*text && *text != '<' && code != ERR_PROTOCOL)
        return error_set(err, code, "%s", text);
    AUTO_FREE char *address = address_format(&api->address);
    return error_set(err, code, "%s answered with HTTP status %d%s%s", address, response->status,
                     *text ? ": " : "", text);
}
