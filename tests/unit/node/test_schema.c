#include "hcl/hcl.h"
#include "node/task/plugin/schema.h"
#include "tests/unit/unit.h"

#define SPEC(kind, member, type, ...)                                                              \
    (&(Schema__Spec){.kind_case = SCHEMA__SPEC__KIND_##kind, .member = &(type){__VA_ARGS__}})
#define LIST_OF(type, field, ...)                                                                  \
    .field = (type[]){__VA_ARGS__}, .n_##field = sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define OBJECT(...)                                                                                \
    SPEC(OBJECT, object, Schema__Object, LIST_OF(Schema__Member *, members, __VA_ARGS__))
#define MEMBER(name, spec) (&(Schema__Member){.key = (name), .value = (spec)})
#define ATTR(...) SPEC(ATTR, attr, Schema__Attr, .name = "", .type = __VA_ARGS__)
#define BLOCK(...) SPEC(BLOCK, block, Schema__Block, .name = "", .nested = __VA_ARGS__)
#define LITERAL(text) SPEC(LITERAL, literal, Schema__Literal, .value = (text))
#define DEFAULT(spec, text)                                                                        \
    SPEC(WITH_DEFAULT, with_default, Schema__Default, .primary = (spec), .fallback = LITERAL(text))
#define ONLY(spec) OBJECT(MEMBER("v", spec))

/* `expected` is the result as JSON with single quotes, or the error after its code. */
static void check(const Schema__Spec *spec, const char *settings, const char *expected) {
    struct error err;
    CLEANUP(hcl_freep) struct hcl_item *file = hcl_parse("f", span_of_text(settings), &err);
    assert_non_null(file);
    json_auto_t *body = *settings ? hcl_value(file, HCL_OBJECT, &err) : NULL;
    json_auto_t *result = schema_apply(spec, body, &err);
    AUTO_FREE char *text = result ? json_dumps(result, JSON_COMPACT | JSON_ENCODE_ANY)
                                  : xasprintf("%d %s", err.code, err.message);
    for (char *quote = text; (quote = strchr(quote, '"'));)
        *quote = '\'';
    assert_string_equal(text, expected);
}

static void test_values_are_converted_to_their_type(void **state) {
    static char *const cases[][3] = {
        {"string", "v = 5", "{'v':'5'}"},
        {"string", "v = true", "{'v':'true'}"},
        {"string", "v = [1]", "400 v: must be a string"},
        {"string", "v = null", "{'v':null}"},
        {"number", "v = \"300\"", "{'v':300}"},
        {"number", "v = \"1.5\"", "{'v':1.5}"},
        {"number", "v = 2.0", "{'v':2}"},
        {"number", "v = \"1e999\"", "400 v: must be a number"},
        {"number", "v = \"0x10\"", "400 v: must be a number"},
        {"number", "v = true", "400 v: must be a number"},
        {"bool", "v = \"false\"", "{'v':false}"},
        {"bool", "v = 1", "400 v: must be true or false"},
        {"any", "v = [1, \"a\"]", "{'v':[1,'a']}"},
        {"", "v = 1", "{'v':1}"},
        {"list(string)", "", "{'v':null}"},
        {"list(string)", "v = [1, 1]", "{'v':['1','1']}"},
        {"list(string)", "v = \"a\"", "400 v: must be a list"},
        {"list(string)", "v = [1, []]", "400 v[1]: must be a string"},
        {"set(string)", "v = [1, 2, \"1\"]", "{'v':['1','2']}"},
        {"list(map(string))", "v = { a = 1 }", "{'v':[{'a':'1'}]}"},
        {"list(map(string))", "v { a = 1 }", "{'v':[{'a':'1'}]}"},
        {"list( map(number) )", "v = { a = \"b\" }", "400 v.a: must be a number"},
        {"map(string)", "v { a = 1 }", "{'v':{'a':'1'}}"},
        {"tuple([string, bool])", "v = [1, true]", "{'v':['1',true]}"},
        {"tuple([string, bool])", "v = [1]", "400 v: must be a list of 2"},
        {"object({a = string\nb = bool})", "v = { a = 1, b = true }", "{'v':{'a':'1','b':true}}"},
        {"object({a = string})", "v = {}", "400 v.a: is required"},
        {"object({})", "v = { a = 1 }", "400 v.a: unknown setting"},
        {"list(", "v = 1", "502 the plugin's schema: 'list(' is not a type"},
        {"string x", "v = 1", "502 the plugin's schema: 'string x' is not a type"},
        {"tuple([", "v = 1", "502 the plugin's schema: 'tuple([' is not a type"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        check(ONLY(ATTR(cases[i][0])), cases[i][1], cases[i][2]);
}

static void test_errors_name_the_field(void **state) {
    const Schema__Spec *spec =
        OBJECT(MEMBER("command", ATTR("string", .required = true)),
               MEMBER("auth", BLOCK(OBJECT(MEMBER("user", ATTR("string"))))));
    check(spec, "command = 1", "{'auth':null,'command':'1'}");
    check(spec, "", "400 command: is required");
    check(spec, "comand = 1", "400 comand: unknown setting; did you mean 'command'?");
    check(spec, "auth { usr = 1 }", "400 auth.usr: unknown setting; did you mean 'user'?");
    check(spec, "auth = 1", "400 auth: must be a block");
    check(spec, "auth {}\nauth {}", "400 auth: may be given only once");
    check(ONLY(BLOCK(LITERAL("1"), .required = true)), "", "400 v: is required");
    check(NULL, "", "null");
    check(NULL, "a = 1", "400 a: unknown setting");
}

static void test_defaults_fill_what_is_left_out(void **state) {
    const Schema__Spec *spec =
        ONLY(DEFAULT(BLOCK(OBJECT(MEMBER("on", DEFAULT(ATTR("bool"), "true")))),
                     "{\n on = false\n wait = \"5m\"\n}"));
    check(spec, "", "{'v':{'on':false,'wait':'5m'}}");
    check(spec, "v {}", "{'v':{'on':true}}");
    check(spec, "v = { on = false }", "{'v':{'on':false}}");
    check(LITERAL("1 + 1"), "", "502 the plugin's schema: `1 + 1` is not a plain value");
    check(LITERAL("1, b = 2"), "", "502 the plugin's schema: `1, b = 2` is not a plain value");
}

static void test_repeated_blocks_become_lists_sets_and_maps(void **state) {
    Schema__Spec *item = OBJECT(MEMBER("n", ATTR("number")));
    const Schema__Spec *list = ONLY(SPEC(BLOCK_LIST, block_list, Schema__BlockList, .name = "",
                                         .min_items = 1, .max_items = 2, .nested = item));
    check(list, "v { n = 1 }\nv {}", "{'v':[{'n':1},{'n':null}]}");
    check(list, "v {}\nv { n = [] }", "400 v[1].n: must be a number");
    check(list, "", "400 v: 0 given, but the minimum is 1");
    check(list, "v {}\nv {}\nv {}", "400 v: 3 given, but the maximum is 2");
    const Schema__Spec *set =
        SPEC(BLOCK_SET, block_set, Schema__BlockList, .name = "s", .nested = item);
    check(set, "", "[]");
    check(set, "s { n = 1 }\ns { n = \"1\" }", "[{'n':1}]");
    const Schema__Spec *map = SPEC(BLOCK_MAP, block_map, Schema__BlockMap, .name = "m",
                                   LIST_OF(char *, labels, "kind", "name"), .nested = item);
    check(map, "", "{}");
    check(map, "m \"a\" \"x\" { n = 1 }\nm \"a\" \"y\" {}", "{'a':{'x':{'n':1},'y':{'n':null}}}");
    check(map, "m \"a\" { n = 1 }", "400 m.a: needs a label for its name");
    check(map, "m \"a\" \"x\" {}\nm \"a\" \"x\" {}", "400 m.a.x: may be given only once");
    Schema__Spec *attrs =
        SPEC(BLOCK_ATTRS, block_attrs, Schema__Attr, .name = "env", .type = "string");
    const Schema__Spec *array =
        SPEC(ARRAY, array, Schema__Array, LIST_OF(Schema__Spec *, values, attrs, LITERAL("7")));
    check(array, "env { A = 1 }", "[{'A':'1'},7]");
    check(array, "", "[null,7]");
}

static void test_broken_schemas_are_refused(void **state) {
    check(ONLY(NULL), "", "502 the plugin's schema: a spec is missing, or of an unknown kind");
    check(ONLY(BLOCK(NULL)), "v {}",
          "502 the plugin's schema: a spec is missing, or of an unknown kind");
    check(ATTR("string"), "", "502 the plugin's schema: a setting has no name");
    check(OBJECT(MEMBER("\xff", LITERAL("1"))), "", "502 the plugin's schema: a key is not UTF-8");
    Schema__Spec *endless = DEFAULT(NULL, "1");
    endless->with_default->primary = endless;
    check(endless, "", "502 the plugin's schema: nested more than 32 levels deep");

    AUTO_BUF struct buf type = {0};
    for (int i = 0; i < 100000; i++)
        buf_printf(&type, "list(");
    struct error err;
    json_auto_t *body = json_pack("{si}", "v", 1);
    assert_null(schema_apply(ONLY(ATTR((char *)buf_text(&type))), body, &err));
    assert_contains(err.message, "is not a type");
}

static void test_a_default_cannot_be_multiplied_without_bound(void **state) {
    AUTO_FREE char *literal = xasprintf("\"%100000s\"", "");
    json_auto_t *body = json_pack("{s[]}", "v");
    for (int i = 0; i < 1000; i++)
        json_array_append_new(json_object_get(body, "v"), json_object());
    struct error err;
    assert_null(schema_apply(
        SPEC(BLOCK_LIST, block_list, Schema__BlockList, .name = "v", .nested = LITERAL(literal)),
        body, &err));
    assert_contains(err.message, "too large");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_are_converted_to_their_type),
        cmocka_unit_test(test_errors_name_the_field),
        cmocka_unit_test(test_defaults_fill_what_is_left_out),
        cmocka_unit_test(test_repeated_blocks_become_lists_sets_and_maps),
        cmocka_unit_test(test_broken_schemas_are_refused),
        cmocka_unit_test(test_a_default_cannot_be_multiplied_without_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
