#include "base/text.h"
#include "node/storage/csi/request.h"
#include "tests/unit/unit.h"

static char *scrub(const char *text) {
    CLEANUP(csi_volume_freep) struct csi_volume *volume = record_new(&csi_volume_type);
    volume->mount_options = record_new(&mount_options_type);
    strings_add(&volume->mount_options->flags, "ro,password=hunter2");
    string_map_set(&volume->secrets, "first", "open-sesame");
    string_map_set(&volume->secrets, "second", "sesame-seed");
    string_map_set(&volume->secrets, "empty", "");
    CLEANUP(strings_clear) struct strings sensitive = {0};
    sensitive_add_volume(&sensitive, volume);
    return redact(&sensitive, text);
}

static void test_scrub_hides_secrets_that_overlap_and_parts_of_flags(void **state) {
    AUTO_FREE char *said = scrub("error: -o ro, xhunter2x or open-sesame-seed");
    assert_string_equal(said, "error: -o [REDACTED], x[REDACTED]x or [REDACTED]");
}

static void test_scrub_hides_a_secret_that_the_length_limit_cuts(void **state) {
    AUTO_FREE char *text = xasprintf("%390s open-sesame", ":");
    AUTO_FREE char *said = scrub(text);
    assert_true(text_ends_with(said, ": [REDACTED]"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scrub_hides_secrets_that_overlap_and_parts_of_flags),
        cmocka_unit_test(test_scrub_hides_a_secret_that_the_length_limit_cuts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
