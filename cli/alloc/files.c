#include "cli/alloc/files.h"

#include "base/base64.h"
#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "http/url.h"
#include "model/exec/file_query.h"

#define MAX_FRAME_BYTES (4 * MIB)
#define AFTER_ALL "/" /* no name has a slash */

json_t *files_stat(const struct alloc_files *files, const char *path, struct error *err) {
    return api_get(&files->api, err, "/v1/client/fs/stat/%s?path=%s", files->alloc_id, path);
}

json_t *files_next_page(const struct alloc_files *files, const char *path, char **after,
                        struct error *err) {
    if (*after && text_equal(*after, AFTER_ALL))
        return json_array();
    AUTO_FREE char *size = xasprintf("%d", FILES_MAX_ENTRIES);
    json_auto_t *page =
        api_get(&files->api, err, "/v1/client/fs/ls/%s?path=%s&per_page=%s&next_token=%s",
                files->alloc_id, path, size, *after ?: "");
    if (!page)
        return NULL;
    /* Nomad has no pages, and sends everything each time. */
    size_t count = json_array_size(page);
    bool is_repeat = *after && strcmp(json_text_at(json_array_get(page, 0), "Name"), *after) <= 0;
    text_replace(after, count == FILES_MAX_ENTRIES && !is_repeat
                            ? json_text_at(json_array_get(page, count - 1), "Name")
                            : AFTER_ALL);
    return is_repeat ? json_array() : TAKE(page);
}

static char *route_of(const struct alloc_files *files, const char *verb, const char *path,
                      int64_t offset) {
    AUTO_FREE char *escaped_id = url_escape(files->alloc_id);
    AUTO_FREE char *escaped_path = url_escape(path);
    return xasprintf("/v1/client/fs/%s/%s?path=%s&offset=%jd", verb, escaped_id, escaped_path,
                     (intmax_t)offset);
}

struct counter {
    int64_t bytes_left;
    struct sink sink;
};

static int count_bytes(void *ctx, struct span data, struct error *err) {
    struct counter *counter = ctx;
    if ((int64_t)data.len > counter->bytes_left)
        return error_set(err, ERR_PROTOCOL, "more of a file came than was asked for");
    counter->bytes_left -= (int64_t)data.len;
    return counter->sink.take(counter->sink.ctx, data, err);
}

/* Nomad ends the body as if it were whole when the file shrinks or its node is lost. */
int files_read(const struct alloc_files *files, const char *path, int64_t offset, int64_t size,
               struct sink sink, struct error *err) {
    AUTO_FREE char *route = route_of(files, "readat", path, offset);
    AUTO_FREE char *limited = xasprintf("%s&limit=%jd", route, (intmax_t)size);
    if (!size) /* to the route, a limit of 0 is none */
        return 0;
    struct counter counter = {size, sink};
    int status =
        fetch_body(&files->api, limited, "file", (struct sink){count_bytes, &counter}, err);
    if (!status && counter.bytes_left)
        return error_set(err, ERR_GONE, "%.400s was cut short: it shrank, or its node was lost",
                         path);
    return status;
}

/* Nomad's stream has no plain form: it is JSON objects with no separator. */
struct unframer {
    struct buf text;
    struct sink sink;
};

static int take_frame(const json_t *frame, struct sink sink, struct error *err) {
    AUTO_BUF struct buf data = {0};
    if (!base64_decode(&data, span_of_text(json_text_at(frame, "Data"))))
        return error_set(err, ERR_PROTOCOL, "the answer is not a stream of a file");
    if (*json_text_at(frame, "FileEvent"))
        print_problem("%s: %s", json_text_at(frame, "File"), json_text_at(frame, "FileEvent"));
    return data.len ? sink.take(sink.ctx, buf_span(&data), err) : 0;
}

static int unframe(void *ctx, struct span data, struct error *err) {
    struct unframer *unframer = ctx;
    struct buf *text = &unframer->text;
    if (text->len > MAX_FRAME_BYTES)
        return error_set(err, ERR_PROTOCOL, "the answer is not a stream of a file");
    buf_append(text, data);
    int status = 0;
    for (bool may_be_whole = memchr(data.data, '}', data.len); may_be_whole && !status;) {
        json_error_t end;
        json_auto_t *frame =
            json_loadb((const char *)buf_span(text).data, text->len, JSON_DISABLE_EOF_CHECK, &end);
        if (!frame)
            break;
        buf_consume(text, (size_t)end.position);
        status = take_frame(frame, unframer->sink, err);
    }
    return status;
}

int files_follow(const struct alloc_files *files, const char *path, int64_t offset,
                 struct sink sink, struct error *err) {
    AUTO_FREE char *route = route_of(files, "stream", path, offset);
    AUTO_FREE char *ending = xasprintf("%s&until_dead=true", route);
    struct unframer unframer = {.sink = sink};
    int status = fetch_body(&files->api, ending, "file", (struct sink){unframe, &unframer}, err);
    buf_clear(&unframer.text);
    return status;
}
