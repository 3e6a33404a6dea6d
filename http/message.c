#include "http/message.h"

#include <ctype.h>
#include <limits.h>
#include <strings.h>
#include <time.h>

#include "base/text.h"

#define MAX_HEADERS 100

static int on_url(http_parser *parser, const char *data, size_t len) {
    struct http_reader *reader = parser->data;
    buf_append(&reader->target, span_of(data, len));
    return 0;
}

/* http_parser lets a space into a name, and any byte into the start of a value. */
static int check_header(const char *name, struct span value, struct error *err) {
    if (strpbrk(name, " \t"))
        return error_set(err, ERR_INVALID, "not HTTP: a header's name holds a space");
    if (value.len && iscntrl(value.data[0]) && value.data[0] != '\t')
        return error_set(err, ERR_INVALID, "not HTTP: a header holds a control character");
    return 0;
}

static int store_header(struct http_reader *reader) {
    if (!reader->in_value)
        return 0;
    if (++reader->header_count > MAX_HEADERS)
        return error_set(reader->failure, ERR_TOO_LARGE, "over %d headers", MAX_HEADERS);
    AUTO_FREE char *name = xstrdup(buf_text(&reader->name));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    while (reader->value.len && isblank(buf_span(&reader->value).data[reader->value.len - 1]))
        reader->value.len--;
    if (check_header(name, buf_span(&reader->value), reader->failure) < 0)
        return -1;
    if (reader->parser.type == HTTP_REQUEST && text_equal(name, "host") &&
        string_map_get(&reader->headers, name))
        return error_set(reader->failure, ERR_INVALID, "the request has two Host headers");
    const char *earlier = http_header(&reader->headers, name);
    AUTO_FREE char *value =
        xasprintf("%s%s%s", earlier, *earlier ? ", " : "", buf_text(&reader->value));
    string_map_set(&reader->headers, name, value);
    buf_clear(&reader->name);
    buf_clear(&reader->value);
    reader->in_value = false;
    return 0;
}

static int on_header_name(http_parser *parser, const char *data, size_t len) {
    struct http_reader *reader = parser->data;
    if (reader->has_head) /* a trailer, which a proxy in front has not checked as a header */
        return 0;
    if (store_header(reader) < 0)
        return -1;
    buf_append(&reader->name, span_of(data, len));
    return 0;
}

static int on_header_value(http_parser *parser, const char *data, size_t len) {
    struct http_reader *reader = parser->data;
    if (reader->has_head)
        return 0;
    reader->in_value = true;
    buf_append(&reader->value, span_of(data, len));
    return 0;
}

static int check_body_size(const struct http_reader *reader, uint64_t size) {
    if (size <= reader->body_limit)
        return 0;
    return error_set(reader->failure, ERR_TOO_LARGE, "the body is over %zu bytes",
                     reader->body_limit);
}

static int on_head_complete(http_parser *parser) {
    struct http_reader *reader = parser->data;
    reader->has_head = true;
    if (store_header(reader) < 0)
        return -1;
    if (reader->stops_at_head && http_body_bound(reader))
        http_parser_pause(parser, 1);
    if (reader->answers_head_request)
        return 1; /* to http_parser: no body follows */
    return parser->content_length == ULLONG_MAX ? 0
                                                : check_body_size(reader, parser->content_length);
}

static int on_body(http_parser *parser, const char *data, size_t len) {
    struct http_reader *reader = parser->data;
    buf_append(&reader->body, span_of(data, len));
    return check_body_size(reader, reader->body.len);
}

static int on_complete(http_parser *parser) {
    struct http_reader *reader = parser->data;
    reader->complete = true;
    http_parser_pause(parser, 1);
    return 0;
}

void http_reader_init(struct http_reader *reader, enum http_parser_type type, size_t body_limit) {
    *reader = (struct http_reader){.body_limit = body_limit};
    http_parser_set_max_header_size(HTTP_MAX_HEAD_BYTES);
    http_parser_init(&reader->parser, type);
    reader->parser.data = reader;
}

void http_reader_deinit(struct http_reader *reader) {
    buf_clear(&reader->target);
    buf_clear(&reader->body);
    buf_clear(&reader->name);
    buf_clear(&reader->value);
    string_map_clear(&reader->headers);
}

/* http_parser joins a folded line to the one before it, which a proxy in front may not have done.
 */
static bool has_folded_line(struct http_reader *reader, struct span head) {
    for (size_t i = 0; i < head.len; i++) {
        if (reader->is_at_line_start && isblank(head.data[i]))
            return true;
        reader->is_at_line_start = head.data[i] == '\n';
    }
    return false;
}

ssize_t http_read(struct http_reader *reader, struct span data, struct error *err) {
    static const http_parser_settings settings = {
        .on_url = on_url,
        .on_header_field = on_header_name,
        .on_header_value = on_header_value,
        .on_headers_complete = on_head_complete,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    err->code = 0;
    reader->failure = err;
    if (!reader->complete && HTTP_PARSER_ERRNO(&reader->parser) == HPE_PAUSED)
        http_parser_pause(&reader->parser, 0);
    bool reads_only_head = reader->stops_at_head && !reader->has_head;
    size_t used =
        http_parser_execute(&reader->parser, &settings, (const char *)data.data, data.len);
    enum http_errno problem = HTTP_PARSER_ERRNO(&reader->parser);
    if (err->code)
        return -1;
    if (problem == HPE_HEADER_OVERFLOW)
        return error_set(err, ERR_TOO_LARGE, "URL and headers are over %zu bytes",
                         HTTP_MAX_HEAD_BYTES);
    if (problem != HPE_OK && problem != HPE_PAUSED)
        return error_set(err, ERR_INVALID, "not HTTP: %s", http_errno_description(problem));
    if (reads_only_head && has_folded_line(reader, span_of(data.data, used)))
        return error_set(err, ERR_INVALID, "not HTTP: a header is folded over two lines");
    return (ssize_t)used;
}

size_t http_body_bound(const struct http_reader *reader) {
    if (reader->parser.flags & F_CHUNKED)
        return reader->body_limit;
    return reader->parser.content_length == ULLONG_MAX ? 0 : reader->parser.content_length;
}

const char *http_header(const struct string_map *headers, const char *name) {
    const char *value = string_map_get(headers, name);
    return value ? value : "";
}

bool http_header_has(const struct string_map *headers, const char *name, const char *word) {
    AUTO_FREE char *list = xstrdup(http_header(headers, name));
    for (char *rest = list, *item; (item = strsep(&rest, ", \t"));)
        if (strcasecmp(item, word) == 0)
            return true;
    return false;
}

bool http_is_hop_by_hop(const struct string_map *headers, const char *name) {
    static const char *const names[] = {"connection",
                                        "content-length",
                                        "expect",
                                        "keep-alive",
                                        "proxy-authenticate",
                                        "proxy-authorization",
                                        "proxy-connection",
                                        "te",
                                        "trailer",
                                        "transfer-encoding",
                                        "upgrade"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (text_equal(name, names[i]))
            return true;
    return http_header_has(headers, "connection", name);
}

void http_format_headers(struct buf *out, const struct string_map *headers) {
    for (size_t i = 0; i < headers->count; i++) {
        AUTO_FREE char *value = text_printable(headers->pairs[i].value);
        buf_printf(out, "%s: %s\r\n", headers->pairs[i].key, value);
    }
}

void http_write(struct channel *channel, const char *first_line, const struct string_map *headers,
                const struct span *body) {
    AUTO_BUF struct buf head = {0};
    buf_printf(&head, "%s\r\n", first_line);
    http_format_headers(&head, headers);
    if (body)
        buf_printf(&head, "Content-Length: %zu\r\n", body->len);
    buf_printf(&head, "\r\n");
    channel_write(channel, buf_span(&head));
    if (body)
        channel_write(channel, *body);
}

void http_write_response(struct channel *channel, int status, const struct string_map *headers,
                         const struct span *body) {
    /* Not strftime, whose names follow the locale. */
    static const char days[] = "SunMonTueWedThuFriSat",
                      months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm now;
    gmtime_r(&(time_t){time(NULL)}, &now);
    AUTO_FREE char *line = xasprintf(
        "HTTP/1.1 %d %s\r\nDate: %.3s, %02d %.3s %d %02d:%02d:%02d GMT", status,
        http_status_str(status), &days[(size_t)now.tm_wday * 3], now.tm_mday,
        &months[(size_t)now.tm_mon * 3], now.tm_year + 1900, now.tm_hour, now.tm_min, now.tm_sec);
    http_write(channel, line, headers, body);
}

void http_write_chunk(struct channel *channel, struct span data) {
    AUTO_FREE char *size = xasprintf("%zx\r\n", data.len);
    struct span parts[] = {span_of_text(size), data, span_of_text("\r\n")};
    channel_write_parts(channel, parts, ARRAY_SIZE(parts));
}
