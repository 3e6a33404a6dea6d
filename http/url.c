#include "http/url.h"

#include <ctype.h>

#include "base/text.h"

#define MAX_QUERY_PARAMETERS 100

static char *escape(const char *text, const char *kept) {
    AUTO_BUF struct buf out = {0};
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr(kept, *text))
            buf_append(&out, span_of(text, 1));
        else
            buf_printf(&out, "%%%02X", (unsigned char)*text);
    }
    return xstrdup(buf_text(&out));
}

char *url_escape(const char *text) {
    return escape(text, "-._~");
}

char *url_escape_path(const char *path) {
    return escape(path, "-._~/");
}

char *url_unescape(struct span text, bool in_query) {
    AUTO_FREE char *out = xcalloc(text.len + 1, 1);
    for (char *to = out; text.len; to++) {
        *to = (char)*span_take(&text, 1).data;
        if (*to == '+' && in_query) {
            *to = ' ';
        } else if (*to == '%') {
            struct span hex = span_take(&text, 2);
            if (hex.len < 2 || !isxdigit(hex.data[0]) || !isxdigit(hex.data[1]))
                return NULL;
            *to = (char)strtol((char[]){(char)hex.data[0], (char)hex.data[1], 0}, NULL, 16);
        }
        if (!*to)
            return NULL;
    }
    return TAKE(out);
}

char *url_clean_path(const char *escaped) {
    AUTO_FREE char *decoded = url_unescape(span_of_text(escaped), false);
    if (!decoded || *decoded != '/')
        return NULL;
    bool ends_in_slash = text_ends_with(decoded, "/");
    char *clean = xcalloc(strlen(decoded) + 1, 1), *end = clean;
    for (char *rest = decoded, *segment; (segment = strsep(&rest, "/"));) {
        if (text_equal(segment, ".."))
            *(end = strrchr(clean, '/') ?: clean) = '\0';
        else if (*segment && !text_equal(segment, "."))
            end = stpcpy(stpcpy(end, "/"), segment);
    }
    if (ends_in_slash || end == clean)
        stpcpy(end, "/");
    return clean;
}

int url_parse_query(const char *query, struct string_map *out, struct error *err) {
    while (*query) {
        struct span pair = span_of(query, strcspn(query, "&"));
        query += pair.len + (query[pair.len] == '&');
        AUTO_FREE char *key =
            url_unescape(span_take(&pair, strcspn((const char *)pair.data, "=&")), true);
        span_take(&pair, 1);
        AUTO_FREE char *value = url_unescape(pair, true);
        if (!key || !value)
            return error_set(err, ERR_INVALID, "the query has a bad %% escape");
        if (out->count >= MAX_QUERY_PARAMETERS)
            return error_set(err, ERR_INVALID, "the query has over %d parameters",
                             MAX_QUERY_PARAMETERS);
        if (!string_map_get(out, key))
            string_map_set(out, key, value);
    }
    return 0;
}
