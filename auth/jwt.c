#include "auth/jwt.h"

#include <cjose/jws.h>
#include <openssl/err.h>

#include "auth/jwk.h"
#include "base/clock.h"
#include "base/library.h"
#include "base/text.h"

#define LIBRARY_NAME "libcjose.so.0"
#define MAX_SUBJECT_BYTES 255

/* Nomad's. */
#define DEFAULT_ALGORITHM "RS256"
#define DEFAULT_LEEWAY_NS (150 * SECOND_NS)
#define DEFAULT_CLOCK_SKEW_NS MINUTE_NS

#define CJOSE_FUNCTIONS(X)                                                                         \
    X(jwk_import)                                                                                  \
    X(jwk_release)                                                                                 \
    X(jws_import)                                                                                  \
    X(jws_release)                                                                                 \
    X(jws_verify)

static struct {
#define MEMBER(name) __typeof__(cjose_##name) *(name);
    CJOSE_FUNCTIONS(MEMBER)
#undef MEMBER
    bool is_loaded;
} cjose;

static int load_cjose(struct error *err) {
#define ROW(name) {"cjose_" #name, (void **)&cjose.name},
    static const struct library_function functions[] = {CJOSE_FUNCTIONS(ROW)};
    if (!cjose.is_loaded)
        cjose.is_loaded = library_load(LIBRARY_NAME, functions, ARRAY_SIZE(functions),
                                       "cjose is needed", err) == 0;
    return cjose.is_loaded ? 0 : -1;
}

/* The signature. */

struct parts {
    json_t *header;
    struct span claims; /* not parsed until they are known to be the provider's */
    size_t signature_bytes;
};

/* Readers that took different ones of two equal keys would disagree about the JWT. */
static json_t *parse_object(struct span encoded) {
    AUTO_BUF struct buf text = {0};
    if (!base64url_decode(&text, encoded))
        return NULL;
    json_auto_t *value = json_loadb(buf_text(&text), text.len, JSON_REJECT_DUPLICATES, NULL);
    return json_is_object(value) ? TAKE(value) : NULL;
}

static bool split(const char *jwt, struct parts *parts) {
    const char *first = strchr(jwt, '.'), *second = first ? strchr(first + 1, '.') : NULL;
    AUTO_BUF struct buf signature = {0};
    if (!second || !base64url_decode(&signature, span_of_text(second + 1)))
        return false;
    *parts = (struct parts){parse_object(span_of(jwt, (size_t)(first - jwt))),
                            span_of(first + 1, (size_t)(second - first - 1)), signature.len};
    return parts->header;
}

static bool is_signed_by(const char *jwt, const json_t *key) {
    static const char *const public_members[] = {"kty", "n", "e", "crv", "x", "y"};
    json_auto_t *public_key = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(public_members); i++)
        if (*json_text_at(key, public_members[i]))
            json_set_text(public_key, public_members[i], json_text_at(key, public_members[i]));
    AUTO_FREE char *text = json_dumps(public_key, JSON_COMPACT);
    cjose_err ignored;
    cjose_jwk_t *jwk = cjose.jwk_import(text, strlen(text), &ignored);
    cjose_jws_t *jws = jwk ? cjose.jws_import(jwt, strlen(jwt), &ignored) : NULL;
    bool is_good = jws && cjose.jws_verify(jws, jwk, &ignored);
    if (jws)
        cjose.jws_release(jws);
    if (jwk)
        cjose.jwk_release(jwk);
    ERR_clear_error();
    return is_good;
}

static int check_signature(const char *jwt, const struct parts *parts,
                           const struct auth_method_config *config, const json_t *keys,
                           struct error *err) {
    const char *algorithm = json_text_at(parts->header, "alg");
    const char *key_id = json_text_at(parts->header, "kid");
    if (config->algorithms.count ? !strings_contain(&config->algorithms, algorithm)
                                 : !text_equal(algorithm, DEFAULT_ALGORITHM))
        return error_set(err, ERR_DENIED, "its algorithm is not among the method's SigningAlgs%s",
                         config->algorithms.count ? "" : ", by default " DEFAULT_ALGORITHM);
    if (json_object_get(parts->header, "crit"))
        return error_set(err, ERR_DENIED, "it needs an extension (crit) that orch lacks");
    if (load_cjose(err) < 0)
        return -1;

    bool is_key_known = false;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        const char *id = json_text_at(key, "kid");
        if (*id && *key_id && !text_equal(id, key_id))
            continue;
        is_key_known |= *id && *key_id;
        if (parts->signature_bytes &&
            jwk_signature_bytes(key, algorithm) == parts->signature_bytes && is_signed_by(jwt, key))
            return 0;
    }
    return error_set(err, is_key_known ? ERR_DENIED : ERR_NOT_FOUND,
                     "its signature is by none of the method's keys");
}

json_t *jwt_verify(const char *jwt, const struct auth_method_config *config, const json_t *keys,
                   struct error *err) {
    struct parts parts;
    if (strlen(jwt) > MAX_JWT_BYTES) {
        error_set(err, ERR_DENIED, "it is longer than %zu bytes", MAX_JWT_BYTES);
        return NULL;
    }
    if (!split(jwt, &parts)) {
        error_set(err, ERR_DENIED, "it is not a signed JWT");
        return NULL;
    }
    int result = check_signature(jwt, &parts, config, keys, err);
    json_decref(parts.header);
    json_t *claims = result == 0 ? parse_object(parts.claims) : NULL;
    if (result == 0 && !claims)
        error_set(err, ERR_DENIED, "its claims are not a JSON object with each name once");
    return claims;
}

/* The claims. */

static int check_issuer(const json_t *claims, const struct auth_method_config *config,
                        const struct jwt_context *context, struct error *err) {
    const char *issuer = json_text_at(claims, "iss");
    if (config->issuers.count && !strings_contain(&config->issuers, issuer))
        return error_set(err, ERR_DENIED, "its issuer (iss) is not the method's BoundIssuer");
    /* Some providers name another issuer in the JWTs that are not ID tokens. */
    bool is_overruled = config->issuers.count && !context->nonce;
    if (*context->issuer && !is_overruled && !text_equal(issuer, context->issuer))
        return error_set(err, ERR_DENIED, "its issuer (iss) is not the provider");
    return 0;
}

static bool has_audience(const json_t *claims, const char *wanted) {
    const json_t *audiences = json_object_get(claims, "aud");
    json_auto_t *value = json_string(wanted);
    for (size_t i = 0; i < json_array_size(audiences); i++)
        if (json_equal(json_array_get(audiences, i), value))
            return true;
    return json_equal(audiences, value);
}

static int check_audience(const json_t *claims, const struct auth_method_config *config,
                          const struct jwt_context *context, struct error *err) {
    const json_t *audiences = json_object_get(claims, "aud");
    /* Or else any service to which the provider's JWTs are shown could sign in with them. */
    bool is_bound = !config->audiences.count && (context->nonce || !audiences);
    VEC_EACH (char, audience, &config->audiences)
        is_bound |= has_audience(claims, audience);
    if (!is_bound)
        return error_set(err, ERR_DENIED,
                         "its audience (aud) is not among the method's BoundAudiences");
    if (!context->nonce)
        return 0;
    if (!has_audience(claims, config->client_id))
        return error_set(err, ERR_DENIED, "its audience (aud) is not the method's OIDCClientID");
    if ((json_object_get(claims, "azp") || json_array_size(audiences) > 1) &&
        !text_equal(json_text_at(claims, "azp"), config->client_id))
        return error_set(err, ERR_DENIED,
                         "its authorized party (azp) is not the method's OIDCClientID");
    return 0;
}

static double leeway_seconds(int64_t set_ns, int64_t default_ns) {
    return (double)(set_ns ? MAX(set_ns, 0) : default_ns) / (double)SECOND_NS;
}

/* As in Nomad, the two leeways only stand in for a time that is left out. */
static int check_times(const json_t *claims, const struct auth_method_config *config,
                       const struct jwt_context *context, struct error *err) {
    const json_t *exp = json_object_get(claims, "exp"), *nbf = json_object_get(claims, "nbf");
    const json_t *iat = json_object_get(claims, "iat");
    if ((exp && !json_is_number(exp)) || (nbf && !json_is_number(nbf)) ||
        (iat && !json_is_number(iat)))
        return error_set(err, ERR_DENIED, "one of its times (exp, nbf, iat) is not a number");
    if (context->nonce ? !exp || !iat : !exp && !nbf && !iat)
        return error_set(err, ERR_DENIED, "it lacks its times (exp, iat)");

    double start = MAX(json_number_value(nbf), json_number_value(iat));
    double end = json_number_value(exp);
    if (!exp)
        end = start + leeway_seconds(config->expiration_leeway_ns, DEFAULT_LEEWAY_NS);
    if (!nbf && !iat)
        start = end - leeway_seconds(config->not_before_leeway_ns, DEFAULT_LEEWAY_NS);
    double now = (double)context->now_ns / (double)SECOND_NS;
    double skew = leeway_seconds(config->clock_skew_leeway_ns, DEFAULT_CLOCK_SKEW_NS);
    if (now - skew >= end)
        return error_set(err, ERR_DENIED, "it has expired (exp)");
    if (now + skew < start)
        return error_set(err, ERR_DENIED, "it is not valid yet (nbf, iat)");
    return 0;
}

/* It becomes a part of keys in the store, and of lines that people read. */
static int check_subject(const json_t *claims, const struct jwt_context *context,
                         struct error *err) {
    const char *subject = json_text_at(claims, "sub");
    AUTO_FREE char *printable = text_printable(subject);
    if (!context->nonce && !json_object_get(claims, "sub"))
        return 0;
    if (!*subject || strlen(subject) > MAX_SUBJECT_BYTES || !text_equal(subject, printable))
        return error_set(err, ERR_DENIED, "its subject (sub) is not 1 to %d printable bytes",
                         MAX_SUBJECT_BYTES);
    return 0;
}

int jwt_check_claims(const json_t *claims, const struct auth_method_config *config,
                     const struct jwt_context *context, struct error *err) {
    if (check_issuer(claims, config, context, err) < 0 ||
        check_audience(claims, config, context, err) < 0 ||
        check_times(claims, config, context, err) < 0 || check_subject(claims, context, err) < 0)
        return -1;
    if (context->nonce && !text_equal(json_text_at(claims, "nonce"), context->nonce))
        return error_set(err, ERR_DENIED, "its nonce is not this login's");
    return 0;
}
