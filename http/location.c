#include "http/location.h"

#include <ctype.h>
#include <strings.h>

#include "base/base64.h"
#include "base/text.h"
#include "http/url.h"

/* Returns what follows "://", or NULL. */
static const char *parse_scheme(const char *url, struct location *out) {
    static const struct {
        const char *name;
        uint16_t port;
    } schemes[] = {{"http", 80}, {"https", 443}, {"socks5", 1080}, {"socks5h", 1080}};
    for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
        size_t len = strlen(schemes[i].name);
        if (strncasecmp(url, schemes[i].name, len) == 0 && text_after(url + len, "://")) {
            text_copy(out->scheme, sizeof(out->scheme), schemes[i].name);
            out->address.port = schemes[i].port;
            return text_after(url + len, "://");
        }
    }
    return NULL;
}

static bool parse_authority(const char *authority, struct location *out) {
    const char *at = strrchr(authority, '@');
    if (at) {
        AUTO_FREE char *given = url_unescape(span_of(authority, (size_t)(at - authority)), false);
        if (!given)
            return false;
        out->credentials = xasprintf("%s%s", given, strchr(given, ':') ? "" : ":");
        authority = at + 1;
    }
    size_t len = strlen(authority) - text_ends_with(authority, ":");
    AUTO_FREE char *host = url_unescape(span_of(authority, len), false);
    struct error ignored;
    return host && address_parse(host, out->address.port, &out->address, &ignored) == 0;
}

/* RFC 3986, 5.2.4. */
static void append_without_dots(struct buf *out, struct span path) {
    AUTO_FREE char *copy = xstrndup((const char *)path.data, path.len);
    for (char *rest = copy + (*copy == '/'), *segment; (segment = strsep(&rest, "/"));) {
        bool goes_up = text_equal(segment, "..");
        if (goes_up && out->len)
            out->len = (size_t)(strrchr(buf_text(out), '/') - buf_text(out));
        if (!goes_up && !text_equal(segment, "."))
            buf_printf(out, "/%s", segment);
        else if (!rest)
            buf_printf(out, "/");
    }
}

/* Drops the fragment, and escapes what may not stand in a request's first line. */
static char *make_target(const char *text) {
    AUTO_BUF struct buf escaped = {0}, target = {0};
    for (const uint8_t *at = (const uint8_t *)text; *at && *at != '#'; at++)
        buf_printf(&escaped, *at > ' ' && *at <= '~' ? "%c" : "%%%02X", *at);
    size_t path_len = strcspn(buf_text(&escaped), "?");
    append_without_dots(&target, span_of(buf_text(&escaped), path_len));
    return xasprintf("%s%s", buf_text(&target), buf_text(&escaped) + path_len);
}

bool location_parse(const char *url, struct location *out) {
    *out = (struct location){0};
    const char *rest = parse_scheme(url, out);
    if (!rest)
        return false;
    AUTO_FREE char *authority = xstrndup(rest, strcspn(rest, "/?#"));
    out->target = make_target(rest + strlen(authority));
    return parse_authority(authority, out);
}

bool location_resolve(const struct location *base, const char *reference, struct location *out) {
    if (isalpha((unsigned char)*reference) && reference[strcspn(reference, ":/?#")] == ':')
        return location_parse(reference, out);
    if (text_after(reference, "//")) {
        AUTO_FREE char *url = xasprintf("%s:%s", base->scheme, reference);
        return location_parse(url, out);
    }
    size_t kept = *reference == '/' ? 0 : strcspn(base->target, *reference == '#' ? "" : "?");
    while (!strchr("?#", *reference) && kept && base->target[kept - 1] != '/')
        kept--;
    AUTO_FREE char *joined = xasprintf("%.*s%s", (int)kept, base->target, reference);
    *out = *base;
    out->credentials = NULL;
    out->target = make_target(joined);
    return true;
}

void location_clear(struct location *location) {
    free(TAKE(location->credentials));
    free(TAKE(location->target));
}

bool location_may_split_password(const char *url) {
    const char *rest = parse_scheme(url, &(struct location){0});
    return rest && strchr(rest + strcspn(rest, "/?#"), '@');
}

bool location_is_http(const struct location *location) {
    return text_after(location->scheme, "http");
}

bool location_uses_tls(const struct location *location) {
    return text_equal(location->scheme, "https");
}

bool location_same_origin(const struct location *a, const struct location *b) {
    return text_equal(a->scheme, b->scheme) && a->address.port == b->address.port &&
           strcasecmp(a->address.host, b->address.host) == 0;
}

char *location_origin(const struct location *location) {
    AUTO_FREE char *address = address_format(&location->address);
    return xasprintf("%s://%s", location->scheme, address);
}

char *basic_authorization(const char *credentials) {
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, span_of_text(credentials));
    return xasprintf("Basic %s", buf_text(&encoded));
}
