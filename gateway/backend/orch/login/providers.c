#include "gateway/backend/orch/login/providers.h"

#include "auth/jwk.h"
#include "base/log.h"
#include "base/text.h"
#include "store/tables.h"

/* For how long a key that its provider has withdrawn may still be believed. */
#define MAX_AGE_MS 300000
#define MIN_INTERVAL_MS 2000
#define MAX_KEYS 100

/* Of one version of a method. */
struct provider {
    struct auth_method *method;
    struct provider_facts facts;
    uint64_t fresh_until_ms, next_load_ms;
    struct vec waits;

    /* A load lasts from the first wait until all are told, whether or not any is left. */
    struct timer start;
    struct fetch *fetch;
    json_t *new_discovery;
};

static const char *const accepts_json[] = {"Accept: application/json", NULL};

static void provider_facts_clear(struct provider_facts *facts) {
    json_decref(facts->discovery);
    json_decref(facts->keys);
    *facts = (struct provider_facts){0};
}

struct fetch *provider_fetch(const struct auth_method *method, struct fetch_request request,
                             fetched_fn *done, void *ctx) {
    AUTO_FREE char *authorities = strings_join(&method->config->discovery_ca_pems, "\n");
    request.ca_pem = authorities;
    request.headers = request.headers ?: accepts_json;
    return fetch_start(&request, done, ctx);
}

json_t *provider_read_reply(const struct fetch_reply *reply, const struct error *failure,
                            struct error *err) {
    if (failure) {
        *err = *failure;
        return NULL;
    }
    json_auto_t *body = json_loadb((const char *)reply->body.data, reply->body.len, 0, NULL);
    /* Its "error_description" is left out, because that may quote a code or a secret. */
    AUTO_FREE char *reason = text_cut(json_text_at(body, "error"), 40);
    reason[strspn(reason, "abcdefghijklmnopqrstuvwxyz_")] = 0;
    if (reply->status != 200)
        error_set(err, text_equal(reason, "invalid_grant") ? ERR_DENIED : ERR_PROTOCOL,
                  "the provider answered %d%s%s", reply->status, *reason ? " " : "", reason);
    else if (!json_is_object(body))
        error_set(err, ERR_PROTOCOL, "the provider's answer is not a JSON object");
    else
        return TAKE(body);
    return NULL;
}

static void tell(struct provider_wait *wait, const struct provider *provider,
                 const struct error *err) {
    wait->provider = NULL;
    if (err)
        wait->failure = *err;
    else
        wait->facts =
            (struct provider_facts){json_incref(provider->facts.discovery),
                                    json_incref(provider->facts.keys), provider->facts.is_fixed};
    defer(&wait->end, wait->done, wait->ctx);
}

static void end_load(struct provider *provider, const struct error *err) {
    json_decref(TAKE(provider->new_discovery));
    provider->next_load_ms = loop_now_ms() + MIN_INTERVAL_MS;
    VEC_EACH (struct provider_wait, wait, &provider->waits)
        tell(wait, provider, err);
    vec_clear(&provider->waits);
}

static void fail_load(struct provider *provider, struct error *err, const char *step) {
    error_wrap(err, "auth method %s: %s", provider->method->name, step);
    log_warn("%s", err->message);
    end_load(provider, err);
}

static void take_keys(struct provider *provider, json_t *keys, bool is_fixed) {
    provider_facts_clear(&provider->facts);
    provider->facts =
        (struct provider_facts){TAKE(provider->new_discovery), json_incref(keys), is_fixed};
    provider->fresh_until_ms = is_fixed ? UINT64_MAX : loop_now_ms() + MAX_AGE_MS;
    end_load(provider, NULL);
}

static void on_keys(void *ctx, const struct fetch_reply *reply, const struct error *failure) {
    struct provider *provider = ctx;
    struct error err;
    provider->fetch = NULL;
    json_auto_t *set = provider_read_reply(reply, failure, &err);
    json_t *keys = json_object_get(set, "keys");
    if (json_is_array(keys) && json_array_size(keys) <= MAX_KEYS) {
        take_keys(provider, keys, false);
        return;
    }
    if (set)
        error_set(&err, ERR_PROTOCOL, "the answer is not a set of up to %d keys", MAX_KEYS);
    fail_load(provider, &err, "fetch the keys");
}

static char *without_final_slash(const char *url) {
    return xstrndup(url, strlen(url) - text_ends_with(url, "/"));
}

/* Browsers are sent to one of these URLs, and secrets to others. */
static int check_url(const json_t *discovery, const char *key, struct error *err) {
    const char *url = json_text_at(discovery, key);
    bool may_be_plain = text_after(json_text_at(discovery, "issuer"), "http://");
    AUTO_FREE char *printable = text_printable(url);
    if (text_equal(url, printable) &&
        (text_after(url, "https://") || (may_be_plain && text_after(url, "http://"))))
        return 0;
    return error_set(err, ERR_PROTOCOL, "its %s is not an https URL", key);
}

static int check_discovery(const struct auth_method *method, const json_t *discovery,
                           struct error *err) {
    AUTO_FREE char *issuer = without_final_slash(json_text_at(discovery, "issuer"));
    AUTO_FREE char *expected = without_final_slash(method->config->discovery_url);
    AUTO_FREE char *shown = text_printable(issuer);
    if (!text_equal(issuer, expected))
        return error_set(err, ERR_PROTOCOL, "its issuer, \"%s\", is not the OIDCDiscoveryURL",
                         shown);
    if (auth_method_is_oidc(method) && (check_url(discovery, "authorization_endpoint", err) < 0 ||
                                        check_url(discovery, "token_endpoint", err) < 0 ||
                                        (*json_text_at(discovery, "userinfo_endpoint") &&
                                         check_url(discovery, "userinfo_endpoint", err) < 0)))
        return -1;
    return check_url(discovery, "jwks_uri", err);
}

static void on_discovery(void *ctx, const struct fetch_reply *reply, const struct error *failure) {
    struct provider *provider = ctx;
    struct error err;
    provider->fetch = NULL;
    json_t *discovery = provider->new_discovery = provider_read_reply(reply, failure, &err);
    if (!discovery || check_discovery(provider->method, discovery, &err) < 0) {
        fail_load(provider, &err, "discover the provider");
        return;
    }
    const struct fetch_request request = {.url = json_text_at(discovery, "jwks_uri")};
    provider->fetch = provider_fetch(provider->method, request, on_keys, provider);
}

static void read_own_keys(struct provider *provider) {
    json_auto_t *keys = json_array();
    struct error err;
    VEC_EACH (char, pem, &provider->method->config->public_keys) {
        if (json_array_append_new(keys, jwk_from_pem(pem, &err)) < 0) {
            fail_load(provider, &err, "JWTValidationPubKeys");
            return;
        }
    }
    take_keys(provider, keys, true);
}

static void load(void *ctx) {
    struct provider *provider = ctx;
    const struct auth_method_config *config = provider->method->config;
    bool is_jwt = !auth_method_is_oidc(provider->method);
    if (is_jwt && config->public_keys.count) {
        read_own_keys(provider);
    } else if (is_jwt && *config->jwks_url) {
        const struct fetch_request request = {config->jwks_url, .headers = accepts_json,
                                              .ca_pem = config->jwks_ca_pem};
        provider->fetch = fetch_start(&request, on_keys, provider);
    } else {
        AUTO_FREE char *issuer = without_final_slash(config->discovery_url);
        AUTO_FREE char *url = xasprintf("%s/.well-known/openid-configuration", issuer);
        provider->fetch = provider_fetch(provider->method, (struct fetch_request){.url = url},
                                         on_discovery, provider);
    }
}

static void provider_free(struct providers *providers, struct provider *provider) {
    vec_remove(&providers->all, provider);
    timer_stop(&provider->start);
    fetch_cancel(provider->fetch);
    json_decref(provider->new_discovery);
    provider_facts_clear(&provider->facts);
    vec_clear(&provider->waits);
    record_free(&auth_method_type, provider->method);
    free(provider);
}

void providers_clear(struct providers *providers) {
    while (providers->all.count)
        provider_free(providers, providers->all.items[0]);
    vec_clear(&providers->all);
}

static bool is_of(const struct provider *provider, const struct auth_method *method) {
    return method && text_equal(provider->method->name, method->name) &&
           provider->method->stamp.modify_index == method->stamp.modify_index;
}

static void forget_outdated(struct providers *providers, struct view *view) {
    for (size_t i = providers->all.count; i-- > 0;) {
        struct provider *provider = providers->all.items[i];
        if (!provider->waits.count &&
            !is_of(provider, view_auth_method(view, provider->method->name)))
            provider_free(providers, provider);
    }
}

static struct provider *provider_of(struct providers *providers, struct view *view,
                                    const struct auth_method *method) {
    VEC_EACH (struct provider, known, &providers->all)
        if (is_of(known, method))
            return known;
    forget_outdated(providers, view);
    struct provider *provider = NEW(struct provider);
    provider->method = record_copy(&auth_method_type, method);
    vec_push(&providers->all, provider);
    return provider;
}

void providers_ask(struct providers *providers, struct view *view, const struct auth_method *method,
                   bool wants_news, struct provider_wait *wait, callback_fn *done, void *ctx) {
    struct provider *provider = provider_of(providers, view, method);
    uint64_t now_ms = loop_now_ms();
    provider_wait_cancel(wait);
    *wait = (struct provider_wait){.provider = provider, .done = done, .ctx = ctx};
    if (!wants_news && now_ms < provider->fresh_until_ms) {
        tell(wait, provider, NULL);
        return;
    }
    vec_push(&provider->waits, wait);
    if (!provider->fetch && !timer_is_running(&provider->start))
        timer_start(&provider->start, MAX(provider->next_load_ms, now_ms) - now_ms, load, provider);
}

void provider_wait_cancel(struct provider_wait *wait) {
    if (wait->provider)
        vec_remove(&TAKE(wait->provider)->waits, wait);
    defer_cancel(&wait->end);
    provider_facts_clear(&wait->facts);
}
