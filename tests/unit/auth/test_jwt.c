#include "auth/jwk.h"
#include "auth/jwt.h"
#include "base/clock.h"
#include "tests/unit/unit.h"

/* The time is 1000, and JSON is written with single quotes. */
#define JWT_METHOD "{'BoundIssuer': ['i'], 'BoundAudiences': ['a', 'b']}"
#define OIDC_METHOD "{'OIDCClientID': 'c'}"
#define GOOD_JWT "{'iss': 'i', 'aud': 'a', 'sub': 's', 'iat': 990, 'exp': 1100}"
#define GOOD_ID_TOKEN "{'iss': 'p', 'aud': 'c', 'sub': 's', 'iat': 990, 'exp': 1100, 'nonce': 'n'}"

static json_t *parse(const char *text) {
    AUTO_FREE char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    json_t *json = json_loads(copy, 0, NULL);
    assert_non_null(json);
    return json;
}

/* A null in `changes` takes a member away. */
static json_t *changed(const char *text, const char *changes) {
    json_t *json = parse(text), *value;
    json_auto_t *members = parse(changes);
    const char *key;
    json_object_foreach (members, key, value)
        if (json_is_null(value))
            json_object_del(json, key);
        else
            json_object_set(json, key, value);
    return json;
}

struct claims_case {
    const char *claims, *config;
    const char *refusal; /* a part of it, or NULL */
};

static void check(const struct claims_case *each, const char *claims_text, const char *config_text,
                  struct jwt_context context) {
    json_auto_t *claims = changed(claims_text, each->claims);
    json_auto_t *settings = changed(config_text, each->config);
    struct error err = {0};
    CLEANUP(auth_method_config_freep)
    struct auth_method_config *config = record_decode(&auth_method_config_type, settings, &err);
    assert_non_null(config);
    context.now_ns = 1000 * SECOND_NS;
    bool is_refused = jwt_check_claims(claims, config, &context, &err) < 0;
    if (each->refusal ? !is_refused || !strstr(err.message, each->refusal) : is_refused)
        fail_msg("%s with %s: \"%s\"", each->claims, each->config, err.message);
    assert_int_equal(err.code, is_refused ? ERR_DENIED : 0);
}

static void test_the_claims_of_a_jwt(void **state) {
    static const struct claims_case cases[] = {
        {"{}", "{}", NULL},
        {"{'iss': 'other'}", "{}", "(iss)"},
        {"{'iss': null}", "{}", "(iss)"},
        {"{'iss': ['i']}", "{}", "(iss)"},
        {"{'iss': 'other'}", "{'BoundIssuer': null}", NULL},
        {"{'aud': ['x', 'b']}", "{}", NULL},
        {"{'aud': ['x', 'ab', 1]}", "{}", "(aud)"},
        {"{'aud': null}", "{}", "(aud)"},
        {"{}", "{'BoundAudiences': null}", "(aud)"},
        {"{'aud': null}", "{'BoundAudiences': null}", NULL},
        {"{'exp': 940.5}", "{}", NULL},
        {"{'exp': 940}", "{}", "expired"},
        {"{'exp': 0}", "{}", "expired"},
        {"{'exp': 940}", "{'ClockSkewLeeway': '61s'}", NULL},
        {"{'exp': 1000}", "{'ClockSkewLeeway': -1}", "expired"},
        {"{'exp': 1001}", "{'ClockSkewLeeway': -1}", NULL},
        {"{'exp': 1e300}", "{}", NULL},
        {"{'exp': '1100'}", "{}", "not a number"},
        {"{'nbf': 1060}", "{}", NULL},
        {"{'nbf': 1061}", "{}", "not valid yet"},
        {"{'nbf': 900, 'iat': 1061}", "{}", "not valid yet"},
        {"{'exp': null, 'iat': null}", "{}", "lacks its times"},
        {"{'exp': null, 'iat': 791}", "{}", NULL},
        {"{'exp': null, 'iat': 790}", "{}", "expired"},
        {"{'exp': null, 'iat': 790}", "{'ExpirationLeeway': '1h'}", NULL},
        {"{'iat': null, 'exp': 1210}", "{}", NULL},
        {"{'iat': null, 'exp': 1211}", "{}", "not valid yet"},
        {"{'iat': null, 'exp': 1211}", "{'NotBeforeLeeway': '1h'}", NULL},
        {"{'sub': null}", "{}", NULL},
        {"{'sub': ''}", "{}", "(sub)"},
        {"{'sub': 7}", "{}", "(sub)"},
        {"{'sub': 'a\\tb'}", "{}", "(sub)"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        check(&cases[i], GOOD_JWT, JWT_METHOD, (struct jwt_context){.issuer = ""});
}

static void test_a_discovered_issuer_counts_unless_the_method_names_one(void **state) {
    const struct jwt_context context = {.issuer = "p"};
    check(&(struct claims_case){"{}", "{}", NULL}, GOOD_JWT, JWT_METHOD, context);
    check(&(struct claims_case){"{}", "{'BoundIssuer': null}", "(iss)"}, GOOD_JWT, JWT_METHOD,
          context);
}

static void test_the_claims_of_an_id_token(void **state) {
    static const struct claims_case cases[] = {
        {"{}", "{}", NULL},
        {"{'iss': 'i'}", "{'BoundIssuer': ['i']}", "(iss)"},
        {"{}", "{'BoundIssuer': ['i']}", "(iss)"},
        {"{'aud': 'a'}", "{'BoundAudiences': ['a']}", "OIDCClientID"},
        {"{}", "{'BoundAudiences': ['a']}", "BoundAudiences"},
        {"{'aud': ['c']}", "{}", NULL},
        {"{'aud': ['c', 'x']}", "{}", "(azp)"},
        {"{'aud': ['c', 'x'], 'azp': 'c'}", "{}", NULL},
        {"{'azp': 'x'}", "{}", "(azp)"},
        {"{'exp': null}", "{}", "lacks its times"},
        {"{'iat': null}", "{}", "lacks its times"},
        {"{'exp': 900}", "{}", "expired"},
        {"{'sub': null}", "{}", "(sub)"},
        {"{'nonce': 'm'}", "{}", "nonce"},
        {"{'nonce': null}", "{}", "nonce"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        check(&cases[i], GOOD_ID_TOKEN, OIDC_METHOD, (struct jwt_context){"p", .nonce = "n"});
}

static size_t signature_bytes(size_t modulus_bytes, const char *changes, const char *algorithm) {
    uint8_t modulus[1025];
    memset(modulus, 0xff, sizeof(modulus));
    AUTO_FREE char *number = base64url_encode(span_of(modulus, modulus_bytes));
    AUTO_FREE char *text = xasprintf("{'kty': 'RSA', 'e': 'AQAB', 'n': '%s'}", number);
    json_auto_t *key = changed(text, changes);
    return jwk_signature_bytes(key, algorithm);
}

static void test_a_key_serves_only_the_algorithms_that_it_fits(void **state) {
    assert_int_equal(signature_bytes(256, "{}", "RS256"), 256);
    assert_int_equal(signature_bytes(384, "{'alg': 'PS512', 'key_ops': ['verify']}", "PS512"), 384);
    assert_int_equal(signature_bytes(0, "{'kty': 'EC', 'crv': 'P-521'}", "ES512"), 132);

    assert_int_equal(signature_bytes(0, "{'kty': 'EC', 'crv': 'P-256'}", "ES512"), 0);
    assert_int_equal(signature_bytes(255, "{}", "RS256"), 0);
    assert_int_equal(signature_bytes(1025, "{}", "RS256"), 0);
    assert_int_equal(signature_bytes(256, "{'crv': 'P-256'}", "ES256"), 0);
    assert_int_equal(signature_bytes(256, "{}", "HS256"), 0);
    assert_int_equal(signature_bytes(256, "{'kty': 'oct'}", "HS256"), 0);
    assert_int_equal(signature_bytes(256, "{}", "none"), 0);
    assert_int_equal(signature_bytes(256, "{'alg': 'RS384'}", "RS256"), 0);
    assert_int_equal(signature_bytes(256, "{'use': 'enc'}", "RS256"), 0);
    assert_int_equal(signature_bytes(256, "{'key_ops': ['encrypt']}", "RS256"), 0);
}

static void test_only_base64_for_urls_is_read(void **state) {
    static const char *const faulty[] = {"A", "+/8", "-_8=", "AA AA", "AA.A"};
    AUTO_BUF struct buf bytes = {0};
    for (size_t i = 0; i < ARRAY_SIZE(faulty); i++)
        assert_false(base64url_decode(&bytes, span_of_text(faulty[i])));
    assert_true(base64url_decode(&bytes, span_of_text("-_8")));
    assert_string_equal(buf_text(&bytes), "\xfb\xff");
    AUTO_FREE char *text = base64url_encode(buf_span(&bytes));
    assert_string_equal(text, "-_8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_claims_of_a_jwt),
        cmocka_unit_test(test_a_discovered_issuer_counts_unless_the_method_names_one),
        cmocka_unit_test(test_the_claims_of_an_id_token),
        cmocka_unit_test(test_a_key_serves_only_the_algorithms_that_it_fits),
        cmocka_unit_test(test_only_base64_for_urls_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
