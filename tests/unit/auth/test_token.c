#include "auth/token.h"
#include "base/clock.h"
#include "tests/unit/unit.h"

#define NOW_NS (1700000000 * SECOND_NS)

/* `members` are JSON, and replace those of a valid request. */
static struct token *admit(const char *members, const struct token *old, struct error *err) {
    AUTO_FREE char *text = xasprintf("{\"Policies\": [\"ops\"], %s}", members);
    json_auto_t *json = json_loads(text, 0, NULL);
    CLEANUP(token_request_freep)
    struct token_request *request = record_decode(&token_request_type, json, err);
    assert_non_null(request);
    return token_admit(request, old, NOW_NS, err);
}

static void test_a_secret_is_hashed_with_sha256(void **state) {
    AUTO_FREE char *hash = secret_hash("abc");
    assert_string_equal(hash, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

static void test_a_token_expires_at_the_end_of_its_lifetime(void **state) {
    struct error err;
    CLEANUP(token_freep) struct token *brief = admit("\"ExpirationTTL\": \"1h\"", NULL, &err);
    CLEANUP(token_freep) struct token *lasting = admit("\"ExpirationTTL\": \"\"", NULL, &err);
    assert_false(token_is_expired(brief, NOW_NS + HOUR_NS - 1));
    assert_true(token_is_expired(brief, NOW_NS + HOUR_NS));
    assert_false(token_is_expired(lasting, INT64_MAX));
}

static void test_a_faulty_request_names_its_fault(void **state) {
    static const char *const cases[][2] = {
        {"\"Policies\": []", "missing policies"},
        {"\"Policies\": [\"a,b\"]", "a policy's name"},
        {"\"Type\": \"management\"", "cannot be associated with policies"},
        {"\"ExpirationTTL\": -1", "before create time"},
        {"\"ExpirationTTL\": 9223372036854775807", "too long"},
        {"\"ExpirationTime\": \"1970-01-01T00:00:00Z\"", "before create time"},
        {"\"ExpirationTime\": \"tomorrow\"", "ExpirationTime"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        assert_null(admit(cases[i][0], NULL, &err));
        assert_contains(err.message, cases[i][1]);
    }
}

static void test_an_update_keeps_the_secret_the_expiry_and_the_scope(void **state) {
    struct error err;
    CLEANUP(token_freep) struct token *old = admit("\"ExpirationTTL\": \"1h\"", NULL, &err);
    token_identify(old, "secret");
    CLEANUP(token_freep)
    struct token *token = admit("\"Policies\": [\"dev\"], \"SecretHash\": \"x\"", old, &err);
    assert_int_equal(token->policies.count, 1);
    assert_string_equal(token->policies.items[0], "dev");
    assert_string_equal(token->secret_hash, old->secret_hash);
    assert_int_equal(token->expiration_time_ns, NOW_NS + HOUR_NS);
    assert_null(admit("\"ExpirationTTL\": \"2h\"", old, &err));
    assert_null(admit("\"Global\": true", old, &err));
}

/* Such a release looks a secret up by its plain hash. */
static void test_a_release_without_roles_cannot_find_a_token_with_roles(void **state) {
    struct error err;
    AUTO_FREE char *hash = secret_hash("secret");
    CLEANUP(token_freep) struct token *made = admit("\"Roles\": [{\"ID\": \"r\"}]", NULL, &err);
    token_identify(made, "secret");
    CLEANUP(token_freep) struct token *without = admit("\"Roles\": []", made, &err);
    CLEANUP(token_freep) struct token *with = admit("\"Roles\": [{\"ID\": \"r\"}]", without, &err);
    assert_string_not_equal(made->secret_hash, hash);
    assert_string_equal(without->secret_hash, hash);
    assert_string_equal(with->secret_hash, made->secret_hash);
    assert_string_equal(token_secret_hash(with), hash);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_secret_is_hashed_with_sha256),
        cmocka_unit_test(test_a_token_expires_at_the_end_of_its_lifetime),
        cmocka_unit_test(test_a_faulty_request_names_its_fault),
        cmocka_unit_test(test_an_update_keeps_the_secret_the_expiry_and_the_scope),
        cmocka_unit_test(test_a_release_without_roles_cannot_find_a_token_with_roles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
