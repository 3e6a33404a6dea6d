#include "auth/auth_method.h"

#include <strings.h>

#include "auth/jwk.h"
#include "auth/name_template.h"
#include "auth/rules.h"
#include "base/clock.h"
#include "base/text.h"

#define DEFAULT_TOKEN_NAME_FORMAT "${auth_method_type}-${auth_method_name}"
#define HIDDEN_SECRET "redacted"
#define MIN_LIFETIME_NS SECOND_NS
#define MAX_LIFETIME_NS (365 * DAY_NS)
#define MAX_LEEWAY_NS DAY_NS
#define MAX_METHOD_BYTES (256 * KIB)

static const struct field config_fields[] = {
    FIELD(auth_method_config, discovery_url, "OIDCDiscoveryURL", FIELD_STRING),
    FIELD(auth_method_config, discovery_ca_pems, "DiscoveryCaPem", FIELD_STRINGS),
    FIELD(auth_method_config, client_id, "OIDCClientID", FIELD_STRING),
    FIELD(auth_method_config, client_secret, "OIDCClientSecret", FIELD_STRING),
    FIELD(auth_method_config, scopes, "OIDCScopes", FIELD_STRINGS),
    FIELD(auth_method_config, audiences, "BoundAudiences", FIELD_STRINGS),
    FIELD(auth_method_config, issuers, "BoundIssuer", FIELD_STRINGS),
    FIELD(auth_method_config, redirect_uris, "AllowedRedirectURIs", FIELD_STRINGS),
    FIELD(auth_method_config, jwks_url, "JWKSURL", FIELD_STRING),
    FIELD(auth_method_config, jwks_ca_pem, "JWKSCACert", FIELD_STRING),
    FIELD(auth_method_config, public_keys, "JWTValidationPubKeys", FIELD_STRINGS),
    FIELD(auth_method_config, algorithms, "SigningAlgs", FIELD_STRINGS),
    FIELD(auth_method_config, expiration_leeway_ns, "ExpirationLeeway", FIELD_DURATION),
    FIELD(auth_method_config, not_before_leeway_ns, "NotBeforeLeeway", FIELD_DURATION),
    FIELD(auth_method_config, clock_skew_leeway_ns, "ClockSkewLeeway", FIELD_DURATION),
    FIELD(auth_method_config, claim_mappings, "ClaimMappings", FIELD_STRING_MAP),
    FIELD(auth_method_config, list_claim_mappings, "ListClaimMappings", FIELD_STRING_MAP),
    FIELD(auth_method_config, disable_user_info, "OIDCDisableUserInfo", FIELD_BOOL),
    FIELD(auth_method_config, enable_pkce, "OIDCEnablePKCE", FIELD_BOOL),
};
const struct record_type auth_method_config_type = RECORD_TYPE(auth_method_config, config_fields);

static const struct field auth_method_fields[] = {
    FIELD(auth_method, name, "Name", FIELD_STRING),
    FIELD(auth_method, kind, "Type", FIELD_STRING),
    FIELD(auth_method, token_locality, "TokenLocality", FIELD_STRING),
    FIELD(auth_method, token_name_format, "TokenNameFormat", FIELD_STRING),
    FIELD(auth_method, token_lifetime_ns, "MaxTokenTTL", FIELD_DURATION),
    FIELD(auth_method, is_default, "Default", FIELD_BOOL),
    FIELD(auth_method, config, "Config", FIELD_RECORD, .type = &auth_method_config_type),
    FIELD(auth_method, create_time_ns, "CreateTime", FIELD_TIME),
    FIELD(auth_method, modify_time_ns, "ModifyTime", FIELD_TIME),
    STAMP_FIELDS(auth_method),
};
const struct record_type auth_method_type = RECORD_TYPE(auth_method, auth_method_fields);

static const char *const leeway_keys[] = {"ExpirationLeeway", "NotBeforeLeeway", "ClockSkewLeeway"};

bool auth_method_is_oidc(const struct auth_method *method) {
    return text_equal(method->kind, AUTH_METHOD_OIDC);
}

bool auth_method_makes_global_tokens(const struct auth_method *method) {
    return text_equal(method->token_locality, "global");
}

/* In any case, as record_decode finds it. */
static json_t *member_named(json_t *object, const char *wanted) {
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value)
        if (strcasecmp(key, wanted) == 0)
            return json_is_null(value) ? NULL : value;
    return NULL;
}

static int refuse_unsupported(json_t *config, struct error *err) {
    if (member_named(config, "OIDCClientAssertion"))
        return error_set(err, ERR_INVALID,
                         "OIDCClientAssertion is not supported: use OIDCClientSecret");
    if (json_is_true(member_named(config, "VerboseLogging")))
        return error_set(err, ERR_INVALID,
                         "VerboseLogging is not supported: orch never logs a provider's claims");
    return 0;
}

/* A leeway is the one duration that may be negative, which record_decode reads only as a number. */
static void read_negative_leeways(json_t *config) {
    for (size_t i = 0; i < ARRAY_SIZE(leeway_keys); i++) {
        const char *text = json_string_value(member_named(config, leeway_keys[i]));
        struct error ignored;
        int64_t ns;
        if (text && *text == '-' && duration_parse(text + 1, &ns, &ignored) == 0)
            json_object_set_new(config, leeway_keys[i], json_integer(-ns));
    }
}

struct auth_method *auth_method_read(const json_t *body, struct error *err) {
    json_auto_t *json = json_deep_copy(body);
    json_t *config = member_named(json, "Config");
    if (json_dumpb(json, NULL, 0, JSON_COMPACT) > MAX_METHOD_BYTES) {
        error_set(err, ERR_INVALID, "an auth method is at most %zu bytes",
                  (size_t)MAX_METHOD_BYTES);
        return NULL;
    }
    read_negative_leeways(config);
    return refuse_unsupported(config, err) < 0 ? NULL : record_decode(&auth_method_type, json, err);
}

static int check_algorithm(const char *name, struct error *err) {
    if (jwk_knows_algorithm(name))
        return 0;
    return error_set(err, ERR_INVALID,
                     "SigningAlgs: \"%s\" is not supported: use RS, PS or ES with 256, 384 or 512",
                     name);
}

static int check_config(const struct auth_method *method, struct error *err) {
    const struct auth_method_config *config = method->config;
    if (!config)
        return error_set(err, ERR_INVALID, "missing auth method Config");
    if (auth_method_is_oidc(method) && !*config->discovery_url)
        return error_set(err, ERR_INVALID, "missing OIDCDiscoveryURL");
    if (auth_method_is_oidc(method) && !*config->client_id)
        return error_set(err, ERR_INVALID, "missing OIDCClientID");
    if (!*config->discovery_url && !*config->jwks_url && !config->public_keys.count)
        return error_set(err, ERR_INVALID,
                         "JWT auth method requires either OIDCDiscoveryURL, or JWKS URL, or "
                         "JWTValidationPubKeys set");
    VEC_EACH (char, name, &config->algorithms)
        if (check_algorithm(name, err) < 0)
            return -1;
    const int64_t leeways[] = {config->expiration_leeway_ns, config->not_before_leeway_ns,
                               config->clock_skew_leeway_ns};
    for (size_t i = 0; i < ARRAY_SIZE(leeways); i++)
        if (leeways[i] > MAX_LEEWAY_NS || leeways[i] < -MAX_LEEWAY_NS)
            return error_set(err, ERR_INVALID, "%s is over a day", leeway_keys[i]);
    return 0;
}

static char *signed_duration_format(int64_t ns) {
    AUTO_FREE char *size = duration_format(ns < 0 ? -MAX(ns, -INT64_MAX) : ns);
    return xasprintf("%s%s", ns < 0 ? "-" : "", size);
}

static int check_lifetime(int64_t ns, struct error *err) {
    if (ns >= MIN_LIFETIME_NS && ns <= MAX_LIFETIME_NS)
        return 0;
    AUTO_FREE char *given = signed_duration_format(ns);
    AUTO_FREE char *min = duration_format(MIN_LIFETIME_NS);
    AUTO_FREE char *max = duration_format(MAX_LIFETIME_NS);
    return error_set(err, ERR_INVALID,
                     "invalid MaxTokenTTL value '%s' (should be between %s and %s)", given, min,
                     max);
}

static void inherit(struct auth_method *method, const struct auth_method *old) {
    text_default(&method->kind, old->kind);
    text_default(&method->token_locality, old->token_locality);
    text_default(&method->token_name_format, old->token_name_format);
    method->token_lifetime_ns = method->token_lifetime_ns ?: old->token_lifetime_ns;
    if (!method->config)
        method->config = record_copy(&auth_method_config_type, old->config);
    /* Clients change a method by sending back what they read. */
    if (text_equal(method->config->client_secret, HIDDEN_SECRET))
        text_replace(&method->config->client_secret, old->config->client_secret);
}

int auth_method_admit(struct auth_method *method, const struct auth_method *old, int64_t now_ns,
                      struct error *err) {
    if (old)
        inherit(method, old);
    text_default(&method->token_name_format, DEFAULT_TOKEN_NAME_FORMAT);
    method->create_time_ns = old ? old->create_time_ns : now_ns;
    method->modify_time_ns = now_ns;
    if (!is_acl_name(method->name, "-"))
        return error_set(err, ERR_INVALID, "invalid name '%s': use 1 to %d letters, digits or '-'",
                         method->name, MAX_ACL_NAME_BYTES);
    if (!auth_method_makes_global_tokens(method) && !text_equal(method->token_locality, "local"))
        return error_set(err, ERR_INVALID, "invalid token locality '%s': use local or global",
                         method->token_locality);
    if (!auth_method_is_oidc(method) && !text_equal(method->kind, AUTH_METHOD_JWT))
        return error_set(err, ERR_INVALID, "invalid token type '%s': use OIDC or JWT",
                         method->kind);
    if (name_template_check(method->token_name_format, err) < 0)
        return error_wrap(err, "invalid TokenNameFormat");
    if (check_config(method, err) < 0)
        return error_wrap(err, "invalid config");
    return check_lifetime(method->token_lifetime_ns, err);
}

static void spell_duration(json_t *object, const char *key) {
    AUTO_FREE char *text = signed_duration_format(json_int_at(object, key));
    json_set_text(object, key, text);
}

json_t *auth_method_render(const struct auth_method *method) {
    json_t *json = record_encode(&auth_method_type, method);
    json_t *config = json_object_get(json, "Config");
    spell_duration(json, "MaxTokenTTL");
    for (size_t i = 0; i < ARRAY_SIZE(leeway_keys); i++)
        spell_duration(config, leeway_keys[i]);
    if (*json_text_at(config, "OIDCClientSecret"))
        json_set_text(config, "OIDCClientSecret", HIDDEN_SECRET);
    return json;
}
