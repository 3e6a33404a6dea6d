#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "http/proxy.h"

static void test_no_proxy_has_gos_rules(void **state) {
    static const struct {
        const char *address, *list;
        bool is_bypassed;
    } cases[] = {
        {"localhost", "", true},
        {"127.9.9.9", "", true},
        {"::1", "", true},
        {"a.test", "", false},
        {"a.test", "b.test, *", true},
        {"a.test", "A.Test", true},
        {"x.a.test", "a.test", true},
        {"xa.test", "a.test", false},
        {"a.test", ".a.test", false},
        {"x.a.test", ".a.test", true},
        {"a.test", "*.a.test", false},
        {"x.a.test", "*.a.test", true},
        {"a.test:80", "a.test:80", true},
        {"a.test:81", "a.test:80", false},
        {"10.1.2.3", "10.1.2.3", true},
        {"10.1.2.3", "2.3", false},
        {"10.1.2.3:81", "10.1.2.3:80", false},
        {"10.1.2.3", "10.0.0.0/15", true},
        {"10.2.2.3", "10.0.0.0/15", false},
        {"10.1.2.3", "10.0.0.0/33,::/0,/,:", false},
        {"fd00::1", "fc00::/7", true},
        {"[fd00::1]:80", "[fd00:0::1]:80", true},
        {"fd00::1", "0.0.0.0/0", false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct address address;
        struct error err;
        assert_int_equal(address_parse(cases[i].address, 4646, &address, &err), 0);
        if (proxy_is_bypassed(&address, cases[i].list) != cases[i].is_bypassed)
            fail_msg("%s with NO_PROXY=%s", cases[i].address, cases[i].list);
    }
}

static void test_references_are_resolved_as_in_rfc_3986(void **state) {
    static const char *const cases[][2] = {
        {"g", "http://a:80/b/c/g"},
        {"../../../g", "http://a:80/g"},
        {"..", "http://a:80/b/"},
        {"?y", "http://a:80/b/c/d?y"},
        {"#s", "http://a:80/b/c/d?q"},
        {"/g h?x/../y#s", "http://a:80/g%20h?x/../y"},
        {"//g", "http://g:80/"},
        {"HTTPS://a@g:?x", "https://g:443/?x"},
        {"g/./h:i", "http://a:80/b/c/g/h:i"},
    };
    CLEANUP(location_clear) struct location base;
    assert_true(location_parse("http://u%40:p@ss@a/b/c/d?q", &base));
    assert_string_equal(base.credentials, "u@:p@ss");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(location_clear) struct location next;
        assert_true(location_resolve(&base, cases[i][0], &next));
        AUTO_FREE char *origin = location_origin(&next);
        AUTO_FREE char *url = xasprintf("%s%s", origin, next.target);
        assert_string_equal(url, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_proxy_has_gos_rules),
        cmocka_unit_test(test_references_are_resolved_as_in_rfc_3986),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
