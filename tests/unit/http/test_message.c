#include "tests/unit/channels.h"

#include "http/message.h"
#include "http/url.h"

#define AUTO_READER CLEANUP(http_reader_deinit)
#define BODY_LIMIT 16

/* Returns how much was used of `text`, which is offered in two pieces. */
static size_t read_split(struct http_reader *reader, const char *text, size_t cut) {
    struct span rest = span_of_text(text), pieces[] = {span_take(&rest, cut), rest};
    size_t total = 0;
    for (size_t i = 0; i < ARRAY_SIZE(pieces) && !reader->complete; i++) {
        struct error err;
        ssize_t used = http_read(reader, pieces[i], &err);
        assert_true(used >= 0);
        total += (size_t)used;
    }
    assert_true(reader->complete);
    return total;
}

static void test_a_request_reads_the_same_wherever_it_is_cut(void **state) {
    const char *text = "PUT /v1/a?b=c HTTP/1.1\r\nEmpty:\r\nX-Token: \t a b \r\nAccept: x\r\n"
                       "ACCEPT: y\r\nTransfer-Encoding: chunked\r\n\r\n"
                       "2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\nGET /next";
    for (size_t cut = 1; cut < strlen(text); cut++) {
        AUTO_READER struct http_reader reader;
        http_reader_init(&reader, HTTP_REQUEST, BODY_LIMIT);
        assert_string_equal(text + read_split(&reader, text, cut), "GET /next");
        assert_string_equal(buf_text(&reader.target), "/v1/a?b=c");
        assert_string_equal(buf_text(&reader.body), "hello");
        assert_string_equal(http_header(&reader.headers, "x-token"), "a b");
        assert_string_equal(http_header(&reader.headers, "accept"), "x, y");
        assert_true(http_header_has(&reader.headers, "accept", "Y"));
        assert_int_equal(reader.headers.count, 4);
    }
}

static void test_bytes_behind_an_upgrade_are_left_wherever_it_is_cut(void **state) {
    static const char *const texts[] = {
        [HTTP_REQUEST] = "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframe",
        [HTTP_RESPONSE] =
            "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframe",
    };
    for (enum http_parser_type type = 0; type < ARRAY_SIZE(texts); type++)
        for (size_t cut = 1; cut < strlen(texts[type]); cut++) {
            AUTO_READER struct http_reader reader;
            http_reader_init(&reader, type, BODY_LIMIT);
            assert_string_equal(texts[type] + read_split(&reader, texts[type], cut), "frame");
        }
}

static void test_trailers_do_not_become_headers(void **state) {
    AUTO_READER struct http_reader reader;
    http_reader_init(&reader, HTTP_REQUEST, BODY_LIMIT);
    read_split(&reader,
               "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nOrigin: a\r\nB: b\r\n\r\n",
               1);
    assert_int_equal(reader.headers.count, 1);
}

static void assert_refused(const char *text, enum error_code code) {
    AUTO_READER struct http_reader reader;
    struct error err;
    http_reader_init(&reader, HTTP_REQUEST, BODY_LIMIT);
    assert_int_equal(http_read(&reader, span_of_text(text), &err), -1);
    assert_int_equal(err.code, code);
}

static void test_malformed_or_ambiguous_requests_are_refused(void **state) {
    assert_refused("\x16\x03\x01", ERR_INVALID);
    assert_refused("PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", ERR_INVALID);
    assert_refused("PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
                   ERR_INVALID);
}

static void test_requests_past_a_limit_are_refused_early(void **state) {
    assert_refused("PUT / HTTP/1.1\r\nContent-Length: 17\r\n\r\n", ERR_TOO_LARGE);
    assert_refused("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nff\r\n12345678901234567",
                   ERR_TOO_LARGE);
    AUTO_FREE char *long_url = xasprintf("GET /%0*d", (int)HTTP_MAX_HEAD_BYTES, 0);
    assert_refused(long_url, ERR_TOO_LARGE);
    AUTO_BUF struct buf crowded = {0};
    buf_printf(&crowded, "GET / HTTP/1.1\r\n");
    for (int i = 0; i < 200; i++)
        buf_printf(&crowded, "H%d: x\r\n", i);
    assert_refused(buf_text(&crowded), ERR_TOO_LARGE);
}

static void test_a_header_value_cannot_start_another_header(void **state) {
    struct wire wire;
    CLEANUP(string_map_clear) struct string_map headers = {0};
    string_map_set(&headers, "A", "1\r\nB: 2");
    struct span body = span_of_text("hi");
    http_write(wire_init(&wire), "PUT / HTTP/1.1", &headers, &body);
    assert_holds(&wire.sent, span_of_text("PUT / HTTP/1.1\r\nA: 1\\x0d\\x0aB: 2\r\n"
                                          "Content-Length: 2\r\n\r\nhi"));
}

static void test_every_byte_survives_a_query(void **state) {
    char all[256] = {0};
    for (int i = 1; i < 256; i++)
        all[i - 1] = (char)i;
    AUTO_FREE char *escaped = url_escape(all);
    AUTO_FREE char *query = xasprintf("a=%s&stale&b=x+y%%2b=", escaped);
    CLEANUP(string_map_clear) struct string_map values = {0};
    struct error err;
    assert_int_equal(url_parse_query(query, &values, &err), 0);
    assert_string_equal(string_map_get(&values, "a"), all);
    assert_string_equal(string_map_get(&values, "stale"), "");
    assert_string_equal(string_map_get(&values, "b"), "x y+=");
}

static void test_bad_escapes_are_refused(void **state) {
    static const char *const texts[] = {"%", "%4", "%4g", "%-1", "% 1", "a%00b"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        assert_null(url_unescape(span_of_text(texts[i]), true));
    AUTO_FREE char *path = url_unescape(span_of_text("a+b%2F"), false);
    assert_string_equal(path, "a+b/");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_request_reads_the_same_wherever_it_is_cut),
        cmocka_unit_test(test_bytes_behind_an_upgrade_are_left_wherever_it_is_cut),
        cmocka_unit_test(test_trailers_do_not_become_headers),
        cmocka_unit_test(test_malformed_or_ambiguous_requests_are_refused),
        cmocka_unit_test(test_requests_past_a_limit_are_refused_early),
        cmocka_unit_test(test_a_header_value_cannot_start_another_header),
        cmocka_unit_test(test_every_byte_survives_a_query),
        cmocka_unit_test(test_bad_escapes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
