#include "auth/role.h"
#include "tests/unit/unit.h"

#define ROLE_IN(region, ...) role_in((region), (const char *[]){__VA_ARGS__, NULL})

static enum role role_in(const char *region, const char *const *names) {
    CLEANUP(strings_clear) struct strings all = {0};
    for (; *names; names++)
        strings_add(&all, *names);
    return role_from_names(&all, region);
}

static void test_a_name_gives_its_role_in_its_region(void **state) {
    assert_int_equal(ROLE_IN("global", "localhost", "server.global.nomad"), ROLE_SERVER);
    assert_int_equal(ROLE_IN("global", "client.global.nomad"), ROLE_NODE);
    assert_int_equal(ROLE_IN("east", "server.global.nomad"), ROLE_FOREIGN_SERVER);
    assert_int_equal(ROLE_IN("east", "server.west.nomad"), ROLE_FOREIGN_SERVER);
    assert_int_equal(ROLE_IN("east", "client.west.nomad"), ROLE_NONE);
}

static void test_a_certificate_for_global_and_another_region_belongs_to_the_other(void **state) {
    assert_int_equal(ROLE_IN("west", "server.global.nomad", "server.west.nomad"), ROLE_SERVER);
    assert_int_equal(ROLE_IN("global", "server.global.nomad", "server.west.nomad"),
                     ROLE_FOREIGN_SERVER);
    assert_int_equal(ROLE_IN("global", "client.west.nomad", "client.global.nomad"), ROLE_NONE);
    assert_int_equal(ROLE_IN("global", "client.west.nomad", "server.global.nomad"), ROLE_NONE);
}

static void test_a_name_that_only_looks_alike_gives_no_role(void **state) {
    assert_int_equal(ROLE_IN("global", "cli.global.nomad", "server.nomad", "server..nomad",
                             "*.global.nomad", "xserver.global.nomad", "server.global.nomad.x"),
                     ROLE_NONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_gives_its_role_in_its_region),
        cmocka_unit_test(test_a_certificate_for_global_and_another_region_belongs_to_the_other),
        cmocka_unit_test(test_a_name_that_only_looks_alike_gives_no_role),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
