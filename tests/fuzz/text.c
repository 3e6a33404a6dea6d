/* The small parsers. The input is a parser's name on a line, then its text. Those that take two
 * texts get the next line and the rest. */
#include "base/text.h"
#include "auth/claims.h"
#include "auth/jwk.h"
#include "auth/jwt.h"
#include "auth/name_template.h"
#include "base/base64.h"
#include "base/clock.h"
#include "cli/audit/verifier.h"
#include "cli/terminal/screen.h"
#include "cli/volume/size.h"
#include "gateway/api/proxies.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/segment.h"
#include "gateway/audit/search/rendering.h"
#include "http/proxy.h"
#include "http/url.h"
#include "model/audit_link.h"
#include "model/exec/words.h"
#include "model/job/task_path.h"
#include "model/job/template_text.h"
#include "model/job/version.h"
#include "net/address.h"
#include "node/task/plugin/value_type.h"
#include "rpc/grpc/status.h"
#include "rpc/wire.h"
#include "tests/fuzz/wire.h"

static bool accepted(int result, const struct error *err) {
    if (result < 0)
        check_error(err);
    return result >= 0;
}

static void try_clock(const char *text, int (*parse)(const char *, int64_t *, struct error *),
                      char *(*format)(int64_t)) {
    int64_t ns, again;
    struct error err;
    if (!accepted(parse(text, &ns, &err), &err))
        return;
    AUTO_FREE char *formatted = format(ns);
    int result = parse(formatted, &again, &err);
    assert(ns >= 0 && result == 0 && again == ns);
}

static void try_duration(const char *text, const char *unused) {
    try_clock(text, duration_parse, duration_format);
}

static void try_time(const char *text, const char *unused) {
    try_clock(text, time_parse, time_format);
}

static void try_size(const char *text, const char *unused) {
    int64_t bytes;
    if (size_parse(text, &bytes))
        assert(bytes >= 0);
}

static void try_address(const char *text, const char *unused) {
    struct address address, again;
    struct error err;
    if (!accepted(address_parse(text, 80, &address, &err), &err))
        return;
    AUTO_FREE char *formatted = address_format(&address);
    int result = address_parse(formatted, 0, &again, &err);
    assert(result == 0 && again.port == address.port && text_equal(again.host, address.host));
}

static void try_proxies(const char *block, const char *forwarded_for) {
    struct error err;
    if (!accepted(proxy_check(block, &err), &err))
        return;
    CLEANUP(string_map_clear) struct string_map headers = {0};
    string_map_set(&headers, "x-forwarded-for", forwarded_for);
    const struct http_request request = {.headers = &headers, .remote_host = "127.0.0.1"};
    AUTO_FREE char *source = source_of(&request, &(struct strings){(char **)&block, 1});
    int result = proxy_check(source, &err);
    assert(result == 0);
}

static void try_query(const char *text, const char *unused) {
    CLEANUP(string_map_clear) struct string_map query = {0};
    struct error err;
    accepted(url_parse_query(text, &query, &err), &err);
    AUTO_FREE char *escaped = url_escape(text);
    AUTO_FREE char *again = url_unescape(span_of_text(escaped), true);
    assert(again && text_equal(again, text));
}

static void try_version(const char *version, const char *conditions) {
    struct error err;
    accepted(version_meets(version, conditions, VERSION_LOOSE, &err), &err);
    accepted(version_meets(version, conditions, VERSION_SEMVER, &err), &err);
    AUTO_FREE char *below = xasprintf("< %s", conditions), *above = xasprintf("> %s", version);
    int is_below = version_meets(version, below, VERSION_SEMVER, &err);
    int is_above = version_meets(conditions, above, VERSION_SEMVER, &err);
    assert(is_below < 0 || is_above < 0 || is_below == is_above || strchr(conditions, ',') ||
           strchr(version, ','));
}

static void try_value_type(const char *expression, const char *json) {
    struct error err;
    CLEANUP(value_type_freep) struct value_type *type = value_type_parse(expression, &err);
    json_auto_t *value = json_loads(json, JSON_DECODE_ANY, NULL);
    if (!accepted(type ? 0 : -1, &err) || !value)
        return;
    json_auto_t *converted = value_convert(type, value, "field", &err);
    if (!accepted(converted ? 0 : -1, &err))
        return;
    json_auto_t *again = value_convert(type, converted, "field", &err);
    assert(json_equal(converted, again));
}

static void try_base64(const char *text, const char *unused) {
    AUTO_BUF struct buf bytes = {0}, encoded = {0}, again = {0};
    if (!base64_decode(&bytes, span_of_text(text)))
        assert(!bytes.len);
    base64_encode(&encoded, span_of_text(text));
    bool is_base64 = base64_decode(&again, buf_span(&encoded));
    assert(is_base64 && same_bytes(buf_span(&again), span_of_text(text)));
}

static void try_characters(const char *text, const char *pattern) {
    char copy[16];
    text_copy(copy, sizeof(copy), text);
    AUTO_FREE char *printable = text_printable(text);
    assert(is_utf8(copy) && is_utf8(printable) && !strpbrk(printable, "\033\r\177"));
    assert(!text_matches(text, pattern) || strchr(pattern, '*') || text_equal(text, pattern));
}

static void try_rpc_error(const char *text, const char *unused) {
    struct error err;
    rpc_error_parse(text, &err);
    check_error(&err);
}

static void try_grpc_status(const char *name, const char *value) {
    CLEANUP(grpc_status_deinit) struct grpc_status status = {0}, again = {0};
    CLEANUP(strings_clear) struct strings trailers = {0};
    grpc_status_read(&status, name, value);
    grpc_status_write(&status, &trailers);
    for (size_t i = 0; i < trailers.count; i += 2)
        grpc_status_read(&again, trailers.items[i], trailers.items[i + 1]);
    assert(is_utf8(status.message) && text_equal(status.message, again.message));
    assert(status.code == again.code && same_content(&status.details, &again.details));
}

static void try_segment_name(const char *text, const char *unused) {
    struct segment_name name;
    if (!segment_name_parse(text, &name))
        return;
    AUTO_FREE char *formatted = segment_name_format(name);
    assert(text_equal(formatted, text));
}

/* A cursor comes back from the caller, who may have changed it. */
static void try_cursor(const char *text, const char *unused) {
    struct cast cast;
    struct error err;
    if (!accepted(cast_from_cursor(&cast, text, &err), &err))
        return;
    uint8_t entry[FRAME_MAX_HEAD_BYTES];
    size_t len =
        frame_write_head(&(struct frame){FRAME_ENTRY, .offset = (uint64_t)cast.offset}, entry);
    AUTO_BUF struct buf out = {0};
    cast_write_entries(&cast, span_of(entry, len), SIZE_MAX, &out);
    cast_write_missing(&cast, "the rest", &out);
    assert(is_utf8(buf_text(&out)));
}

static const char *own_name(void *ctx, const char *name) {
    return name;
}

/* The first line has the two delimiters, with a space between them. */
static void try_template(const char *delimiters, const char *text) {
    AUTO_FREE char *left = xstrndup(delimiters, strcspn(delimiters, " "));
    const char *right = delimiters + strlen(left);
    const struct template_scope scope = {left, right + (*right == ' '), .look_up = own_name};
    AUTO_BUF struct buf out = {0};
    struct error err;
    if (!accepted(template_render(text, &scope, &out, &err), &err))
        return;
    assert(out.len <= strlen(text) && strlen(buf_text(&out)) == out.len);
    assert(strstr(text, *left ? left : "{{") || text_equal(buf_text(&out), text));
}

static void try_env_file(const char *unused, const char *text) {
    CLEANUP(string_map_clear) struct string_map variables = {0};
    struct error err;
    accepted(env_file_parse(text, &variables, &err), &err);
    for (size_t i = 0; i < variables.count; i++)
        assert(*variables.pairs[i].key && !strpbrk(variables.pairs[i].key, "= \n"));
}

static void try_task_path(const char *path, const char *unused) {
    struct error err;
    AUTO_FREE char *resolved = task_path_resolve("task", path, &err);
    if (!accepted(resolved ? 0 : -1, &err))
        return;
    AUTO_FREE char *closed = xasprintf("%s/", resolved);
    assert(text_after(closed, "task/") || text_after(closed, "alloc/"));
    assert(!strstr(closed, "/../") && !strstr(closed, "/./") && !strstr(closed, "//"));
}

static void try_words(const char *line, const char *unused) {
    CLEANUP(strings_clear) struct strings words = {0};
    struct error err;
    size_t bytes = 0;
    accepted(words_split(line, &words, &err), &err);
    VEC_EACH (char, word, &words)
        bytes += strlen(word);
    assert(bytes <= strlen(line));
}

/* The second text is both where a redirect leads and a NO_PROXY. */
static void try_location(const char *url, const char *other) {
    CLEANUP(location_clear) struct location base = {0}, next = {0};
    if (!location_parse(url, &base))
        return;
    proxy_is_bypassed(&base.address, other);
    if (location_resolve(&base, other, &next))
        assert(*next.target == '/' && !strpbrk(next.target, " \r\n") &&
               (!next.credentials || strchr(other, '@')));
}

static void try_name_template(const char *template, const char *value) {
    CLEANUP(string_map_clear) struct string_map variables = {0};
    struct error err;
    string_map_set(&variables, "value.a", value);
    if (!accepted(name_template_check(template, &err), &err))
        return;
    AUTO_FREE char *name = name_template_fill(template, &variables, &err);
    accepted(name ? 0 : -1, &err);
}

/* The first line is a header, as JSON or encoded. The rest is the claims, which no key has signed.
 */
static void try_jwt(const char *header, const char *text) {
    CLEANUP(auth_method_config_freep)
    struct auth_method_config *config = record_new(&auth_method_config_type);
    strings_add(&config->audiences, "orch");
    string_map_set(&config->claim_mappings, "/user/name", "name");
    string_map_set(&config->list_claim_mappings, "groups", "groups");
    AUTO_FREE char *encoded =
        *header == '{' ? base64url_encode(span_of_text(header)) : xstrdup(header);
    AUTO_FREE char *jwt = xasprintf("%s.e30.AAAA", encoded);
    json_auto_t *claims = json_loads(text, 0, NULL);
    struct error err;
    json_auto_t *verified = jwt_verify(jwt, config, NULL, &err);
    assert(!verified);
    check_error(&err);
    if (!json_is_object(claims))
        return;
    struct jwt_context context = {"", json_object_get(claims, "nonce") ? "n" : NULL, SECOND_NS};
    accepted(jwt_check_claims(claims, config, &context, &err), &err);
    json_auto_t *mapped = claims_map(config, claims, &err);
    accepted(mapped ? 0 : -1, &err);
}

/* A JSON object after a "+" becomes the next line of a chain, and after a "-" a line that is lost.
 */
static void try_audit_log(const char *unused, const char *text) {
    struct verifier verifier = {.printed = {MIB, MIB, MIB}}; /* so many that it prints no more */
    struct audit_link link = {.chain = "0123456789abcdef", .hash = audit_link_origin().hash};
    bool is_whole = true;
    for (struct span rest = span_of_text(text); rest.len;) {
        struct span line = take_line(&rest), object = line;
        uint8_t sign = take_byte(&object);
        json_auto_t *fields = json_loadb((const char *)object.data, object.len, 0, NULL);
        AUTO_BUF struct buf chained = {0};
        if ((sign == '+' || sign == '-') && json_object_size(fields)) {
            AUTO_FREE char *compact = json_dumps(fields, JSON_COMPACT);
            audit_link_append(&link, span_of_text(compact), NULL, &chained);
            line = span_of(buf_span(&chained).data, chained.len - 1);
        }
        is_whole &= sign == '+' && chained.len;
        if (sign != '-')
            verifier_take(&verifier, "file", 1, line);
    }
    assert(!is_whole || verifier.worst != FINDING_DAMAGE);
    verifier_deinit(&verifier);
}

/* The renderer's records, in which a "~" stands for a NUL. */
static void try_rendered(const char *unused, const char *text) {
    size_t len = strlen(text);
    AUTO_FREE uint8_t *bytes = xmalloc(len);
    for (size_t i = 0; i < len; i++)
        bytes[i] = text[i] == '~' ? 0 : text[i];
    AUTO_BUF struct buf again = {0};
    struct span rest = span_of(bytes, len);
    for (struct line line; line_take(&rest, &line);)
        line_write(&line, &again);
    assert(same_bytes(buf_span(&again), span_of(bytes, len - rest.len)));
}

static void show_on_screen(struct span output, enum reach reach, size_t piece_bytes,
                           struct buf *out) {
    struct screen screen = {.rows = 24};
    struct mode_changes changes = {0};
    while (output.len)
        screen_show(&screen, span_take(&output, piece_bytes), reach, out);
    screen_undo(&screen, &changes);
    screen_redo(&screen, reach, &changes);
    buf_append(out, span_of(changes.text, changes.len));
}

static void try_screen(const char *unused, const char *text) {
    for (enum reach reach = REACH_TEXT; reach <= REACH_ANYTHING; reach++) {
        AUTO_BUF struct buf whole = {0}, cut = {0};
        show_on_screen(span_of_text(text), reach, WHOLE, &whole);
        show_on_screen(span_of_text(text), reach, piece_bytes_for(span_of_text(text)), &cut);
        assert(same_content(&whole, &cut));
    }
}

/* Describes the message, if it is whole and good. */
static void read_http(enum http_parser_type type, struct span text, size_t piece_bytes,
                      struct buf *out) {
    CLEANUP(http_reader_deinit) struct http_reader reader;
    http_reader_init(&reader, type, 100);
    struct error err;
    while (text.len && !reader.complete)
        if (!accepted((int)http_read(&reader, span_take(&text, piece_bytes), &err), &err))
            return;
    if (!reader.complete)
        return;
    buf_printf(out, "%s\n%s\n", buf_text(&reader.target), buf_text(&reader.body));
    for (size_t i = 0; i < reader.headers.count; i++)
        buf_printf(out, "%s: %s\n", reader.headers.pairs[i].key, reader.headers.pairs[i].value);
}

static void try_http(const char *kind, const char *text) {
    enum http_parser_type type = text_equal(kind, "request") ? HTTP_REQUEST : HTTP_RESPONSE;
    AUTO_BUF struct buf whole = {0}, cut = {0};
    read_http(type, span_of_text(text), WHOLE, &whole);
    read_http(type, span_of_text(text), piece_bytes_for(span_of_text(text)), &cut);
    /* http-parser refuses some bad characters only at the start of a piece. */
    assert(!whole.len || !cut.len || same_content(&whole, &cut));
}

static const struct {
    const char *name;
    void (*try)(const char *line, const char *rest);
} parsers[] = {
    {"address", try_address},
    {"audit-log", try_audit_log},
    {"base64", try_base64},
    {"characters", try_characters},
    {"cursor", try_cursor},
    {"duration", try_duration},
    {"env-file", try_env_file},
    {"grpc-status", try_grpc_status},
    {"http", try_http},
    {"jwt", try_jwt},
    {"location", try_location},
    {"name-template", try_name_template},
    {"proxies", try_proxies},
    {"query", try_query},
    {"rendered", try_rendered},
    {"rpc-error", try_rpc_error},
    {"screen", try_screen},
    {"segment-name", try_segment_name},
    {"size", try_size},
    {"task-path", try_task_path},
    {"template", try_template},
    {"time", try_time},
    {"value-type", try_value_type},
    {"version", try_version},
    {"words", try_words},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    AUTO_FREE char *name = text_of(take_line(&input));
    AUTO_FREE char *line = text_of(take_line(&input));
    AUTO_FREE char *rest = text_of(input);
    for (size_t i = 0; i < ARRAY_SIZE(parsers); i++)
        if (text_equal(name, parsers[i].name))
            parsers[i].try(line, rest);
    return 0;
}
