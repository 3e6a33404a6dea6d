#include "cli/request.h"

#include <inttypes.h>

#include "base/record.h"
#include "base/text.h"
#include "http/message.h"
#include "http/url.h"

#define AWAIT_WAIT "5s"
#define UNCHANGED_PAUSE_MS 200
#define MAX_CANDIDATES_SHOWN 5

struct exchange {
    const struct api *api;
    json_t *answer;
    int64_t index;
    struct error *err;
};

static void on_answer(void *ctx, const struct http_response *response, const struct error *cause) {
    struct exchange *exchange = ctx;
    loop_stop();
    if (cause) {
        api_connection_error(exchange->api, cause, exchange->err);
        return;
    }
    channel_close(response->upgraded);
    if (response->status != HTTP_STATUS_OK) {
        api_response_error(exchange->api, response, exchange->err);
        return;
    }
    if (!text_to_int(http_header(&response->headers, "x-nomad-index"), 0, INT64_MAX,
                     &exchange->index))
        exchange->index = 0;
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
                            int64_t *index, struct error *err, const char *path, va_list args) {
    AUTO_FREE char *plain = format_target(api, path, args);
    AUTO_FREE char *target = index && *index
                                 ? xasprintf("%s%cindex=%" PRId64 "&wait=" AWAIT_WAIT, plain,
                                             strchr(plain, '?') ? '&' : '?', *index)
                                 : xstrdup(plain);
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    struct http_fetch_request request = {
        .method = method, .target = target, .body = span_of_text(text ? text : "")};
    api_prepare(api, &request);
    struct exchange exchange = {.api = api, .err = err};
    http_fetch(&request, on_answer, &exchange);
    string_map_clear(&request.headers);
    loop_run();
    if (index)
        *index = exchange.index;
    return exchange.answer;
}

json_t *api_get(const struct api *api, struct error *err, const char *path, ...) {
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "GET", NULL, NULL, err, path, args);
    va_end(args);
    return answer;
}

json_t *api_await(const struct api *api, int64_t *index, struct error *err, const char *path, ...) {
    int64_t before = *index;
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "GET", NULL, index, err, path, args);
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
    json_t *answer = send_request(api, "PUT", body, NULL, err, path, args);
    va_end(args);
    return answer;
}

json_t *api_delete(const struct api *api, struct error *err, const char *path, ...) {
    va_list args;
    va_start(args, path);
    json_t *answer = send_request(api, "DELETE", NULL, NULL, err, path, args);
    va_end(args);
    return answer;
}

static int refuse_ambiguity(const struct vec *matches, const char *noun, const char *prefix,
                            struct error *err) {
    CLEANUP(strings_clear) struct strings shown = {0};
    for (size_t i = 0; i < MIN(matches->count, MAX_CANDIDATES_SHOWN); i++) {
        const char *id = json_text_at(matches->items[i], "ID");
        const char *namespace = json_text_at(matches->items[i], "Namespace");
        strings_adopt(&shown, *namespace ? xasprintf("%s in %s", id, namespace) : xstrdup(id));
    }
    AUTO_FREE char *list = strings_join(&shown, ", ");
    return error_set(err, ERR_CONFLICT, "\"%s\" matches %zu %ss: %s%s", prefix, matches->count,
                     noun, list, shown.count < matches->count ? ", ..." : "");
}

json_t *only_match(const struct vec *matches, const char *noun, const char *prefix,
                   struct error *err) {
    if (matches->count == 1)
        return json_incref(matches->items[0]);
    if (matches->count)
        refuse_ambiguity(matches, noun, prefix, err);
    else
        error_set(err, ERR_NOT_FOUND, "no %s matches \"%s\"", noun, prefix);
    return NULL;
}

json_t *match_id(const json_t *list, const char *noun, const char *prefix, struct error *err) {
    CLEANUP(vec_clear) struct vec exact = {0}, partial = {0};
    size_t at;
    json_t *entry;
    json_array_foreach (list, at, entry) {
        const char *rest = text_after(json_text_at(entry, "ID"), prefix);
        if (rest)
            vec_push(*rest ? &partial : &exact, entry);
    }
    return only_match(exact.count ? &exact : &partial, noun, prefix, err);
}

json_t *api_find(const struct api *api, const char *noun, const char *prefix, struct error *err) {
    if (!*prefix) {
        error_set(err, ERR_INVALID, "the %s's ID is empty", noun);
        return NULL;
    }
    /* Nomad takes only an even number of a UUID's digits, so ask for less and match here. */
    size_t len = 0, digits = 0;
    for (size_t i = 0; prefix[i] && (unsigned char)prefix[i] < 0x80; i++)
        if (prefix[i] != '-' && ++digits % 2 == 0)
            len = i + 1;
    AUTO_FREE char *start = xstrndup(prefix, len);
    json_auto_t *list = api_get(api, err, "/v1/%ss?prefix=%s", noun, start);
    return list ? match_id(list, noun, prefix, err) : NULL;
}

json_t *api_find_job(const struct api *api, const char *prefix, struct error *err) {
    json_t *entry = api_find(api, "job", prefix, err);
    if (!entry && err->code == ERR_DENIED) {
        entry = json_object();
        json_set_text(entry, "ID", prefix);
    }
    return entry;
}

struct api api_within(const struct api *api, const json_t *object) {
    struct api view = *api;
    if (*json_text_at(object, "Namespace"))
        view.namespace = json_text_at(object, "Namespace");
    return view;
}
