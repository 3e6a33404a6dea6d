#include "cli/core/request.h"

#include <inttypes.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/fetch.h"
#include "http/message.h"
#include "http/url.h"

#define AWAIT_WAIT "5s"
#define UNCHANGED_PAUSE_MS 200

struct exchange {
    const struct api *api;
    json_t *answer;
    int64_t index;
    char **next_token; /* or NULL */
    struct error *err;
};

static void on_answer(void *ctx, const struct http_response *response, const struct error *cause) {
    struct exchange *exchange = ctx;
    loop_stop();
    if (cause) {
        *exchange->err = *cause;
        return;
    }
    if (!text_to_int(http_header(&response->headers, "x-nomad-index"), 0, INT64_MAX,
                     &exchange->index))
        exchange->index = 0;
    if (exchange->next_token)
        text_replace(exchange->next_token, http_header(&response->headers, "x-nomad-nexttoken"));
    struct span body = response->body;
    exchange->answer = body.len ? json_loadb((const char *)body.data, body.len,
                                             JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                                : json_null();
    if (!exchange->answer)
        error_set(exchange->err, ERR_PROTOCOL,
                  "the answer is not JSON; check that the address is an agent's HTTP port");
}

static char *format_target(const struct api *api, const char *path, va_list args) {
    AUTO_BUF struct buf text = {0};
    for (const char *mark; (mark = strstr(path, "%s")); path = mark + 2) {
        AUTO_FREE char *escaped = url_escape(va_arg(args, const char *));
        buf_printf(&text, "%.*s%s", (int)(mark - path), path, escaped);
    }
    buf_printf(&text, "%s", path);
    return api_target(api, buf_text(&text));
}

static json_t *send_request(const struct api *api, const char *method, const json_t *body,
                            int64_t *index, char **next_token, struct error *err, const char *path,
                            va_list args) {
    AUTO_FREE char *plain = format_target(api, path, args);
    AUTO_FREE char *target = index && *index
                                 ? xasprintf("%s%cindex=%" PRId64 "&wait=" AWAIT_WAIT, plain,
                                             strchr(plain, '?') ? '&' : '?', *index)
                                 : xstrdup(plain);
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    struct http_fetch_request request = {
        .method = method, .target = target, .body = span_of_text(text ? text : "")};
    struct exchange exchange = {.api = api, .next_token = next_token, .err = err};
    api_fetch(api, &request, on_answer, &exchange);
    loop_run();
    if (index)
        *index = exchange.index;
    return exchange.answer;
}

json_t *api_get(const struct api *api, struct error *err, const char *path, ...) {
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "GET", NULL, NULL, NULL, err, path, args);
    va_end(args);
    return answer;
}

json_t *api_get_page(const struct api *api, char **next_token, struct error *err, const char *path,
                     ...) {
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "GET", NULL, NULL, next_token, err, path, args);
    va_end(args);
    return answer;
}

json_t *api_await(const struct api *api, int64_t *index, struct error *err, const char *path, ...) {
    int64_t before = *index;
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "GET", NULL, index, NULL, err, path, args);
    va_end(args);
    /* A proxy that drops the index must not make the caller spin. */
    if (answer && *index == before)
        uv_sleep(UNCHANGED_PAUSE_MS);
    return answer;
}

json_t *api_put(const struct api *api, const json_t *body, struct error *err, const char *path,
                ...) {
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "PUT", body, NULL, NULL, err, path, args);
    va_end(args);
    return answer;
}

json_t *api_delete(const struct api *api, struct error *err, const char *path, ...) {
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "DELETE", NULL, NULL, NULL, err, path, args);
    va_end(args);
    return answer;
}

struct api api_within(const struct api *api, const json_t *object) {
    struct api view = *api;
    if (*json_text_at(object, "Namespace"))
        view.namespace = json_text_at(object, "Namespace");
    return view;
}
