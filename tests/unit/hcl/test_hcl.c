#include "base/text.h"
#include "hcl/hcl.h"
#include "tests/unit/unit.h"

#define AUTO_HCL CLEANUP(hcl_freep)

static struct hcl_item *parse(const char *text) {
    struct error err;
    struct hcl_item *file = hcl_parse("f", span_of_text(text), &err);
    if (!file)
        fail_msg("%s: %s", text, err.message);
    return file;
}

static json_t *read_as_json(const char *text) {
    struct error err;
    AUTO_HCL struct hcl_item *file = parse(text);
    return hcl_value(file, HCL_OBJECT, &err);
}

static void assert_json(json_t *taken, const char *expected) {
    AUTO_FREE char *text = json_dumps(taken, JSON_COMPACT | JSON_ENCODE_ANY);
    json_decref(taken);
    for (char *quote; (quote = strchr(text, '"'));)
        *quote = '\'';
    assert_string_equal(text, expected);
}

static void test_hcl_reads_every_kind_of_value(void **state) {
    static const char *const cases[][2] = {
        {"", "{}"},
        {"a = 1\nb = -2.5\nc = true\nd = null", "{'a':1,'b':-2.5,'c':true,'d':null}"},
        {"# x\na /* y\n */ = 1 // z", "{'a':1}"},
        {"a = \"#no //comment\"", "{'a':'#no //comment'}"},
        {"a = [\n1, # one\n[2,],\n]", "{'a':[1,[2]]}"},
        {"a = { b = 1, \"c d\": 2\n e.f = {}, }", "{'a':{'b':1,'c d':2,'e.f':{}}}"},
        {"a \"x\" y { b = 1 c = 2 }", "{'a':[{'x':[{'y':[{'b':1,'c':2}]}]}]}"},
        {"a\n{\n}\na {}", "{'a':[{},{}]}"},
        {"a = \"\\t\\\\\\u00e9\\U0001F600\\ud83d\\ude00\"", "{'a':'\\t\\\\é😀😀'}"},
        {"a = \"${f(\"}\")} $${ $$\"", "{'a':'${f(\\'}\\')} $${ $$'}"},
        {"a = <<EOF\n x\\n\nEOFS\n  EOF\nb = 1", "{'a':' x\\\\n\\nEOFS\\n','b':1}"},
        {"a = <<-E\n    x\n\n      y\n  E", "{'a':'x\\n\\n  y\\n'}"},
        {"a = [<<E\nE\n, 1]", "{'a':['',1]}"},
        {"\xef\xbb\xbf\ta\t=\t<<E \r\nx\r\nE\r\n", "{'a':'x\\n'}"},
        {"// x\n{\"a\": [\"${\", \"\\/\",], \"b\": {},}", "{'a':['${','/'],'b':{}}"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_json(read_as_json(cases[i][0]), cases[i][1]);
}

static void test_hcl_errors_name_line_column_and_cause(void **state) {
    static const char *const cases[][2] = {
        {"a {\n  b = 1\n", "f:1:3: this '{' is never closed"},
        {"a = 1\r\n}", "f:2:1: expected a name, found '}'"},
        {"a \"x\"\nb = 1", "f:1:1: expected '=' or '{' after \"a\""},
        {"a = \"x\nb = \"y\"", "f:1:5: this string does not end on its line"},
        {"a = \"é\" b = x", "f:1:13: expected a value; text needs double quotes"},
        {"a = “x”", "f:1:5: expected a value, found '“', which is not ASCII"},
        {"a = var.x", "f:1:5: expected a value"},
        {"a = 022", "f:1:5: not a valid number"},
        {"a = 30s", "f:1:5: not a valid number"},
        {"a = 9223372036854775808", "f:1:5: not a valid number"},
        {"a = [1 2]", "f:1:8: expected ',' or ']'"},
        {"a = \"C:\\dir\"", "f:1:8: unknown escape"},
        {"a = \"\\u0000\"", "f:1:6: a string cannot hold a NUL"},
        {"a = \"\xff\"", "f:1:5: this string is not valid UTF-8"},
        {"a = \"${x\"", "f:1:7: this '{' is never closed"},
        {"a = <<E\nx\n", "f:1:5: no line with only E"},
        {"\n/* x", "f:2:1: this comment never ends"},
        {"{\n \"a\" 1}", "f:2:6: expected ':'"},
        {"{} {}", "f:1:4: expected the end of the file"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct error err;
        assert_null(hcl_parse("f", span_of_text(cases[i][0]), &err));
        assert_contains(err.message, cases[i][1]);
    }
}

static void test_hcl_refuses_input_past_its_limits(void **state) {
    struct error err;
    AUTO_FREE char *text = xmalloc(HCL_MAX_BYTES + 1);
    memset(text, '[', HCL_MAX_BYTES + 1);
    text[0] = 'a';
    text[1] = '=';
    assert_null(hcl_parse("f", span_of(text, HCL_MAX_BYTES), &err));
    assert_contains(err.message, "nested more than 32 levels");
    assert_null(hcl_parse("f", span_of(text, HCL_MAX_BYTES + 1), &err));
    assert_int_equal(err.code, ERR_TOO_LARGE);
    assert_null(hcl_parse("f", span_of("a\0=\0", 4), &err));
    assert_contains(err.message, "save the file as UTF-8");
}

static void test_hcl_blocks_are_the_same_in_every_spelling(void **state) {
    static const char *const spellings[] = {
        "a \"x\" \"y\" {\nb = 1 }",
        "a x { y {\nb = 1 } }",
        "a = { x = { y = {\nb = 1 } } }",
        "{\"a\": [{\"x\": {\"y\": [{\n\"b\": 1}]}}]}",
    };
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
        struct error err;
        AUTO_HCL struct hcl_item *file = parse(spellings[i]);
        CLEANUP(vec_clear) struct vec blocks = {0};
        assert_int_equal(hcl_blocks(file->body.items[0], 2, &blocks, &err), 0);
        assert_int_equal(blocks.count, 1);
        VEC_EACH (struct hcl_item, block, &blocks) {
            AUTO_FREE char *labels = strings_join(&block->labels, " ");
            assert_string_equal(labels, "x y");
            assert_json(hcl_value(block->body.items[0], HCL_INT, &err), "1");
            assert_int_equal(((struct hcl_item *)block->body.items[0])->position.line, 2);
        }
    }
}

static void test_hcl_blocks_refuses_another_shape(void **state) {
    static const char *const shapes[] = {"a = 1", "a = [1]", "a {}", "a { b = 1 }", "a x y {}"};
    for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
        struct error err;
        AUTO_HCL struct hcl_item *file = parse(shapes[i]);
        CLEANUP(vec_clear) struct vec blocks = {0};
        assert_int_equal(hcl_blocks(file->body.items[0], 1, &blocks, &err), -1);
        assert_contains(err.message, "expected a block like a \"NAME\" { ... }");
    }
}

static json_t *random_string(uint64_t *seed) {
    static const char *const pieces[] = {"a",  " ", "\"", "\\", "\n",   "\r",  "#", "//",
                                         "/*", "}", "é",  "😀",  "\x01", "<<E", "=", ","};
    AUTO_BUF struct buf text = {0};
    for (uint32_t left = random_below(seed, 6); left; left--)
        buf_printf(&text, "%s", pieces[random_below(seed, ARRAY_SIZE(pieces))]);
    return json_string(buf_text(&text));
}

static json_t *random_value(uint64_t *seed, int depth) {
    uint32_t kind = depth ? random_below(seed, depth < 4 ? 6 : 4) : 5;
    if (kind < 2)
        return random_string(seed);
    if (kind < 4)
        return kind == 2 ? json_integer((json_int_t)*seed) : json_boolean(random_below(seed, 2));
    json_t *container = kind == 4 ? json_array() : json_object();
    for (uint32_t left = random_below(seed, 5); left; left--) {
        json_auto_t *key = random_string(seed);
        json_t *value = random_value(seed, depth + 1);
        if (kind == 4)
            json_array_append_new(container, value);
        else
            json_object_set_new(container, json_string_value(key), value);
    }
    return container;
}

static void test_hcl_reads_random_documents_as_jansson_wrote_them(void **state) {
    uint64_t seed = 1;
    for (int round = 0; round < 1000; round++) {
        json_auto_t *document = random_value(&seed, 0);
        AUTO_FREE char *json = json_dumps(document, round % 2 ? JSON_ENSURE_ASCII : JSON_INDENT(2));
        json_auto_t *from_json = read_as_json(json);
        assert_true(json_equal(from_json, document));
        AUTO_FREE char *hcl = xasprintf("value = %s", json);
        json_auto_t *from_hcl = read_as_json(hcl);
        assert_true(json_equal(json_object_get(from_hcl, "value"), document));
    }
}

static void test_hcl_reads_or_places_an_error_in_every_cut_and_damaged_file(void **state) {
    static const char sample[] = "a \"l\" { b = [1, \"\\u00e9${f(\"x\")}\", {c: v.x[0]}] /* c */\n"
                                 " d = <<-E\n  t\n E\n e = -1.5e3 # c\n}\n";
    static const char damage[] = "{}[]()\"\\$<=,#/*\n\r \0\xc3";
    uint64_t seed = 2;
    for (size_t round = 0; round < 100 * sizeof(sample); round++) {
        size_t len = round % sizeof(sample);
        AUTO_FREE char *text = xstrndup(sample, len);
        for (size_t hits = len ? round / sizeof(sample) % 3 : 0; hits; hits--)
            text[random_below(&seed, (uint32_t)len)] = damage[random_below(&seed, sizeof(damage))];
        struct error err;
        AUTO_HCL struct hcl_item *file = hcl_parse_with_references("f", span_of(text, len), &err);
        json_auto_t *value = file ? hcl_value(file, HCL_OBJECT, &err) : NULL;
        assert_true(value || (text_after(err.message, "f:") && err.code == ERR_INVALID));
    }
}

static void test_nearest_name_finds_slips_and_nothing_else(void **state) {
    static const char *const names[] = {"enabled", "servers", "server", "job", NULL};
    assert_string_equal(nearest_name("enable", names), "enabled");
    assert_string_equal(nearest_name("Sever", names), "server");
    assert_string_equal(nearest_name("jbo", names), "job");
    assert_null(nearest_name("volume", names));
    assert_null(nearest_name("", names));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_hcl_reads_every_kind_of_value),
        cmocka_unit_test(test_hcl_errors_name_line_column_and_cause),
        cmocka_unit_test(test_hcl_refuses_input_past_its_limits),
        cmocka_unit_test(test_hcl_blocks_are_the_same_in_every_spelling),
        cmocka_unit_test(test_hcl_blocks_refuses_another_shape),
        cmocka_unit_test(test_hcl_reads_random_documents_as_jansson_wrote_them),
        cmocka_unit_test(test_hcl_reads_or_places_an_error_in_every_cut_and_damaged_file),
        cmocka_unit_test(test_nearest_name_finds_slips_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
