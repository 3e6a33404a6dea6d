#include "tests/unit/channels.h"

#include "base/record.h"
#include "rpc/wire.h"

/* As a Nomad 1.6.3 server sent it. */
#define STDIN_MESSAGE                                                                              \
    "86a55365747570c0a5537464696e85a5436c6f7365c2a444617461a368690ab45858585f4e6f556e6b657965644c" \
    "69746572616c80ad5858585f73697a65636163686500b05858585f756e7265636f676e697a6564c0a75474795369" \
    "7a65c0b45858585f4e6f556e6b657965644c69746572616c80ad5858585f73697a65636163686500b05858585f75" \
    "6e7265636f676e697a6564c0"
#define ESTABLISHED "81 ab 45737461626c6973686564"
#define GO_TIME "af 01 0000000ee2c092d7 14ea3303 ffff"

static json_t *parse(const char *text) {
    json_t *value = json_loads(text, JSON_DECODE_ANY, NULL);
    assert_non_null(value);
    return value;
}

static void assert_unpacks(const char *bytes, const char *text) {
    struct error err;
    json_auto_t *value = unpack_whole(hex(bytes), MIB, &err), *expected = parse(text);
    if (!json_equal(value, expected))
        fail_msg("%s is not read as %s", bytes, text);
}

static void test_values_are_written_and_read_as_nomad_does(void **state) {
    static const char *const vectors[][2] = {
        {"82a353657101ad536572766963654d6574686f64ab5374617475732e50696e67",
         "{\"Seq\":1,\"ServiceMethod\":\"Status.Ping\"}"},
        {"81a64d6574686f64b0416c6c6f636174696f6e732e45786563", "{\"Method\":\"Allocations.Exec\"}"},
        {"82a54572726f7282a4436f6465c0a74d657373616765b15065726d697373696f6e2064656e696564a7506179"
         "6c6f6164c0",
         "{\"Error\":{\"Code\":null,\"Message\":\"Permission denied\"},\"Payload\":null}"},
        {"da0020 3030303030303030303030303030303030303030303030303030303030303030",
         "\"00000000000000000000000000000000\""},
        {ESTABLISHED GO_TIME, "{\"Established\":\"2026-12-25T16:37:43.350892803Z\"}"},
        {"93 c3 ff cb3ff8000000000000", "[true,-1,1.5]"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(vectors); i++) {
        json_auto_t *value = parse(vectors[i][1]);
        struct buf bytes = {0};
        pack_value(&bytes, value);
        assert_holds(&bytes, hex(vectors[i][0]));
        assert_unpacks(vectors[i][0], vectors[i][1]);
    }
}

static void test_other_spellings_are_read_too(void **state) {
    assert_unpacks("94 d10190 cd0190 ce00000190 d30000000000000190", "[400,400,400,400]");
    assert_unpacks("95 d90161 c40161 c5000161 db0000000161 c400", "[\"a\",\"a\",\"a\",\"a\",\"\"]");
    assert_unpacks("de0001 a0 dd00000001 ca3fc00000", "{\"\":[1.5]}");
    assert_unpacks("94 d40100 c7020100ff d8 01 00000000000000000000000000000000 07",
                   "[null,null,null,7]");
    assert_unpacks(ESTABLISHED "af 01 0000000000000000 00000000 ffff", "{\"Established\":null}");
    assert_unpacks(ESTABLISHED "05", "{\"Established\":5}");
}

/* "A.*.b" gives {"A": [{"b": leaf}]}. Takes `leaf`. */
static json_t *nest(const char *path, json_t *leaf) {
    size_t len = strcspn(path, ".");
    json_t *inner = path[len] ? nest(path + len + 1, leaf) : leaf;
    return *path == '*' ? json_pack("[o]", inner) : json_pack("{s#o}", path, (int)len, inner);
}

static bool ends_with(const struct buf *bytes, struct span end) {
    return bytes->len >= end.len &&
           !memcmp(buf_span(bytes).data + bytes->len - end.len, end.data, end.len);
}

static void assert_travels_as(const char *path, struct span text, struct span wire) {
    json_auto_t *value = nest(path, json_stringn_nocheck((const char *)text.data, text.len));
    AUTO_BUF struct buf bytes = {0};
    struct error err;
    pack_value(&bytes, value);
    json_auto_t *copy = unpack_whole(buf_span(&bytes), MIB, &err);
    if (!ends_with(&bytes, wire) || !json_equal(value, copy))
        fail_msg("wrong at %s", path);
}

static void test_a_time_is_known_by_its_place_in_the_message(void **state) {
    static const char *const paths[] = {"Alloc.TaskStates.web.StartedAt",
                                        "Alloc.*.TaskStates.Env.FinishedAt",
                                        "Result.*.TaskStates.Meta.LastRestart",
                                        "Result.CreateTime",
                                        "Tokens.*.ExpirationTime",
                                        "Nodes.*.Drivers.exec.UpdateTime",
                                        "Node.Events.*.Timestamp",
                                        "Deployment.TaskGroups.Config.RequireProgressBy",
                                        "Volume.Allocations.*.TaskStates.web.StartedAt"};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        assert_travels_as(paths[i], span_of_text("2026-12-25T16:37:43.350892803Z"), hex(GO_TIME));
}

static void test_users_data_is_never_taken_for_a_time(void **state) {
    static const char *const paths[] = {"Env.StartedAt",
                                        "Secrets.ExpirationTime",
                                        "Context.CreateTime",
                                        "PublishContext.Time",
                                        "Volume.Parameters.CreateTime",
                                        "Volumes.*.Secrets.Established",
                                        "Result.Topologies.*.Segments.Timestamp",
                                        "Snapshot.Parameters.UpdatedAt",
                                        "Node.Drivers.exec.Attributes.UpdateTime",
                                        "Result.Meta.CreateTime",
                                        "Result.TaskGroups.*.Meta.RequireProgressBy",
                                        "Alloc.TaskStates.web.Events.*.Details.StartedAt",
                                        "Job.TaskGroups.*.Tasks.*.Config.Token.CreateTime"};
    struct span text = span_of_text("2026-12-25T18:00:00.0+02:00");
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        struct span binary = hex(GO_TIME);
        span_take(&binary, 1);
        assert_travels_as(paths[i], text, text);
        assert_travels_as(paths[i], binary, binary);
    }
    json_auto_t *config = nest("CreateTime", json_string((const char *)text.data));
    AUTO_BUF struct buf bytes = {0};
    pack_opaque(&bytes, config);
    assert_true(ends_with(&bytes, text));
}

/* Offers one more byte at a time, from memory that ends there. */
static json_t *unpack_bytewise(struct span bytes) {
    struct unpacker unpacker = {.limit = MIB};
    json_t *value = NULL;
    for (size_t len = 1; len <= bytes.len; len++) {
        struct error err;
        AUTO_FREE void *start = memcpy(xmalloc(len), bytes.data, len);
        assert_int_equal(unpack_next(&unpacker, span_of(start, len), &value, &err),
                         len == bytes.len ? len : 0);
    }
    return value;
}

static void test_a_real_message_is_read_in_pieces(void **state) {
    json_auto_t *message = unpack_bytewise(hex(STDIN_MESSAGE));
    assert_string_equal(json_text_at(json_object_get(message, "Stdin"), "Data"), "hi\n");
}

static json_t *random_value(uint64_t *seed, int depth) {
    AUTO_BUF struct buf bytes = {0};
    uint32_t kind = random_below(seed, depth ? 6 : 4);
    if (kind == 0)
        return random_below(seed, 2) ? json_null() : json_boolean(random_below(seed, 2));
    if (kind == 1)
        return json_integer((json_int_t)*seed >> random_below(seed, 64));
    if (kind == 2)
        return json_real(random_below(seed, 1000) / 7.0);
    if (kind == 3) {
        append_random(&bytes, random_below(seed, 1U << random_below(seed, 10)), seed);
        return json_stringn_nocheck(buf_text(&bytes), bytes.len);
    }
    json_t *container = kind == 4 ? json_array() : json_object();
    for (uint32_t i = random_below(seed, 20); i > 0; i--) {
        buf_printf(&bytes, "k");
        if (kind == 4)
            json_array_append_new(container, random_value(seed, depth - 1));
        else
            json_object_set_new(container, buf_text(&bytes), random_value(seed, depth - 1));
    }
    return container;
}

static void test_random_values_survive_being_cut_at_every_point(void **state) {
    uint64_t seed = 11;
    for (int round = 0; round < 200; round++) {
        json_auto_t *value = random_value(&seed, 2);
        AUTO_BUF struct buf bytes = {0};
        pack_value(&bytes, value);
        json_auto_t *copy = unpack_bytewise(buf_span(&bytes));
        assert_true(json_equal(value, copy));
    }
}

static void test_a_size_over_the_limit_is_refused_from_its_header(void **state) {
    static const char *const headers[] = {"db00100000", "c6ffffffff", "ddffffffff",
                                          "dfffffffff", "c9ffffffff", "dcffff dcffff"};
    for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
        struct error err;
        assert_null(unpack_whole(hex(headers[i]), MIB, &err));
        assert_int_equal(err.code, ERR_TOO_LARGE);
    }
}

static void test_what_is_not_one_value_is_refused(void **state) {
    static const char *const inputs[] = {"", "c1", "92 01", "01 01"};
    struct error err;
    for (size_t i = 0; i < ARRAY_SIZE(inputs); i++) {
        assert_null(unpack_whole(hex(inputs[i]), MIB, &err));
        assert_int_equal(err.code, ERR_INVALID);
    }
    uint8_t deep[10000] = {0};
    memset(deep, 0x91, sizeof(deep) - 1);
    assert_null(unpack_whole(span_of(deep, sizeof(deep)), MIB, &err));
    assert_contains(err.message, "nested too deeply");
}

static void test_damaged_messages_give_a_value_or_an_error(void **state) {
    uint64_t seed = 13;
    for (int round = 0; round < 5000; round++) {
        struct span good = hex(STDIN_MESSAGE);
        AUTO_FREE uint8_t *bytes = memcpy(xmalloc(good.len), good.data, good.len);
        for (int i = 0; i < 3; i++)
            bytes[random_below(&seed, good.len)] = (uint8_t)random_below(&seed, 256);
        struct error err = {0};
        json_auto_t *value = unpack_whole(span_of(bytes, good.len), MIB, &err);
        assert_true(!value != !err.code);
    }
}

static void test_errors_keep_their_status_across_hops(void **state) {
    static const struct {
        const char *text;
        struct error err;
    } cases[] = {
        {"Permission denied", {ERR_DENIED, "Permission denied"}},
        {"Unknown allocation \"a\"", {ERR_NOT_FOUND, "Unknown allocation \"a\""}},
        {"No path to region", {ERR_FAILED, "No path to region"}},
        {"RPC Error:: 400,bad, very", {ERR_INVALID, "bad, very"}},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *text = rpc_error_text(&cases[i].err);
        AUTO_FREE char *forwarded = xasprintf("rpc error: rpc error: %s", text);
        struct error err;
        assert_string_equal(text, cases[i].text);
        rpc_error_parse(forwarded, &err);
        assert_int_equal(err.code, cases[i].err.code);
        assert_string_equal(err.message, cases[i].err.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_are_written_and_read_as_nomad_does),
        cmocka_unit_test(test_other_spellings_are_read_too),
        cmocka_unit_test(test_a_time_is_known_by_its_place_in_the_message),
        cmocka_unit_test(test_users_data_is_never_taken_for_a_time),
        cmocka_unit_test(test_a_real_message_is_read_in_pieces),
        cmocka_unit_test(test_random_values_survive_being_cut_at_every_point),
        cmocka_unit_test(test_a_size_over_the_limit_is_refused_from_its_header),
        cmocka_unit_test(test_what_is_not_one_value_is_refused),
        cmocka_unit_test(test_damaged_messages_give_a_value_or_an_error),
        cmocka_unit_test(test_errors_keep_their_status_across_hops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
