#include "tests/unit/unit.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"
#include "base/tree.h"

static void test_durations_read_back_as_written(void **state) {
    static const char *const texts[] = {"0s", "1ns", "1.5µs", "250ms", "1.25s", "1m0s", "26h3m4s"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        int64_t ns;
        struct error err;
        assert_int_equal(duration_parse(texts[i], &ns, &err), 0);
        AUTO_FREE char *text = duration_format(ns);
        assert_string_equal(text, texts[i]);
    }
}

static void test_bad_durations_are_refused(void **state) {
    static const char *const texts[] = {"", "5", "s", "-1s", "1d", "1.2.3s", "9999999999h"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        int64_t ns;
        struct error err;
        assert_int_equal(duration_parse(texts[i], &ns, &err), -1);
    }
}

static void test_time_with_a_zone_is_written_in_utc(void **state) {
    int64_t ns;
    struct error err;
    assert_int_equal(time_parse("2026-12-25T18:37:43.350892800+02:00", &ns, &err), 0);
    AUTO_FREE char *text = time_format(ns);
    assert_string_equal(text, "2026-12-25T16:37:43.3508928Z");
}

static void test_base64_checks_its_padding(void **state) {
    AUTO_BUF struct buf out = {0};
    assert_true(base64_decode(&out, span_of_text("YQ==")));
    assert_false(base64_decode(&out, span_of_text("YQ==YQ==")));
    assert_false(base64_decode(&out, span_of_text("YQ=")));
    assert_false(base64_decode(&out, span_of_text("Y===")));
    assert_false(base64_decode(&out, span_of_text("    YQ==")));
    assert_string_equal(buf_text(&out), "a");
}

/* Groups of three bytes are too short for the vector code, so they check it. */
static void test_base64_of_any_length_is_that_of_its_groups(void **state) {
    for (size_t len = 1; len <= 800; len++) {
        AUTO_FREE uint8_t *bytes = xmalloc(len);
        AUTO_BUF struct buf whole = {0}, groups = {0};
        for (size_t i = 0; i < len; i++)
            bytes[i] = (uint8_t)(i * 7 + len);
        base64_encode(&whole, span_of(bytes, len));
        for (struct span rest = span_of(bytes, len); rest.len;)
            base64_encode(&groups, span_take(&rest, 3));
        assert_string_equal(buf_text(&whole), buf_text(&groups));
    }
}

static void test_text_is_cut_and_escaped_in_whole_characters(void **state) {
    char cut[5];
    text_copy(cut, sizeof(cut), "\xffäöü");
    assert_string_equal(cut, "?ä");
    AUTO_FREE char *printable = text_printable("ä\n\x1b[2J\xc2\x9b");
    assert_string_equal(printable, "ä\\x0a\\x1b[2J\\xc2\\x9b");
}

static void test_tree_walks_one_prefix_in_order(void **state) {
    struct tree tree = {0};
    static const char *const keys[] = {"b/2", "a/1", "c", "b/1", "b"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        tree_put(&tree, keys[i], (void *)keys[i]);
    AUTO_BUF struct buf seen = {0};
    TREE_EACH (node, &tree, "b/")
        buf_printf(&seen, "%s ", node->key);
    assert_string_equal(buf_text(&seen), "b/1 b/2 ");
    tree_clear(&tree, NULL);
}

struct sample {
    char *name;
    int64_t count;
    struct strings tags;
};

static const struct field sample_fields[] = {
    FIELD(sample, name, "Name", FIELD_STRING),
    FIELD(sample, count, "Count", FIELD_INT, .initial = 1),
    FIELD(sample, tags, "Tags", FIELD_STRINGS),
};
static const struct record_type sample_type = RECORD_TYPE(sample, sample_fields);

static void test_record_takes_null_as_absent_and_names_a_bad_field(void **state) {
    struct error err;
    json_auto_t *good = json_pack("{ss sn}", "name", "a", "Count");
    struct sample *sample = record_decode(&sample_type, good, &err);
    assert_string_equal(sample->name, "a");
    assert_int_equal(sample->count, 1);
    record_free(&sample_type, sample);

    json_auto_t *bad = json_pack("{s[si]}", "Tags", "a", 2);
    assert_null(record_decode(&sample_type, bad, &err));
    assert_string_equal(err.message, "Tags: item 2: must be a string");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_durations_read_back_as_written),
        cmocka_unit_test(test_bad_durations_are_refused),
        cmocka_unit_test(test_time_with_a_zone_is_written_in_utc),
        cmocka_unit_test(test_base64_checks_its_padding),
        cmocka_unit_test(test_base64_of_any_length_is_that_of_its_groups),
        cmocka_unit_test(test_text_is_cut_and_escaped_in_whole_characters),
        cmocka_unit_test(test_tree_walks_one_prefix_in_order),
        cmocka_unit_test(test_record_takes_null_as_absent_and_names_a_bad_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
