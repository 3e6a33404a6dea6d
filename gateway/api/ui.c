#include "gateway/api/ui.h"

#include "base/text.h"
#include "web/assets.h"

#define UI_ROOT "/ui/"

/* xterm.js writes style sheets as it runs. */
#define CONTENT_SECURITY_POLICY                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "                    \
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "              \
    "frame-ancestors 'none'"

static const struct web_asset *asset_named(const char *name) {
    for (const struct web_asset *asset = web_assets; asset->name; asset++)
        if (text_equal(asset->name, name))
            return asset;
    return NULL;
}

bool ui_has_path(const char *path, bool fronts_nomad) {
    const char *name = text_after(path, UI_ROOT);
    if (name && *name)
        return !fronts_nomad || asset_named(name);
    return name || text_equal(path, "/") || text_equal(path, "/ui");
}

static void redirect(struct http_request *request, const char *location) {
    string_map_set(&request->reply_headers, "Location", location);
    http_respond(request, HTTP_STATUS_FOUND, "text/plain", span_of_text(""));
}

static void send_asset(struct http_request *request, const struct web_asset *asset) {
    struct string_map *headers = &request->reply_headers;
    string_map_set(headers, "Content-Security-Policy", CONTENT_SECURITY_POLICY);
    string_map_set(headers, "Referrer-Policy", "no-referrer");
    string_map_set(headers, "Cross-Origin-Opener-Policy", "same-origin");
    string_map_set(headers, "Cache-Control", "no-cache");
    string_map_set(headers, "ETag", asset->etag);
    /* A proxy that compresses puts W/ before the tag. */
    if (strstr(http_header(request->headers, "if-none-match"), asset->etag))
        http_respond(request, HTTP_STATUS_NOT_MODIFIED, asset->content_type, span_of_text(""));
    else
        http_respond(request, HTTP_STATUS_OK, asset->content_type,
                     span_of(asset->bytes, asset->size));
}

int ui_serve(struct http_request *request, bool fronts_nomad, struct error *err) {
    if (!text_equal(request->method, "GET") && !text_equal(request->method, "HEAD")) {
        string_map_set(&request->reply_headers, "Allow", "GET, HEAD");
        return error_set(err, ERR_METHOD, "Invalid method");
    }
    const char *name = text_after(request->path, UI_ROOT);
    /* Relative, so that it keeps a proxy's path prefix. `nomad ui -authenticate` brings "ott". */
    bool is_for_nomad = fronts_nomad && text_after(request->query, "ott=");
    AUTO_FREE char *nomads = xasprintf("%sjobs?%s", name ? "" : "ui/", request->query);
    if (!name || is_for_nomad) {
        redirect(request, is_for_nomad ? nomads : "ui/");
        return 0;
    }
    const struct web_asset *asset = asset_named(*name ? name : "index.html");
    if (!asset)
        return error_set(err, ERR_NOT_FOUND, "no such file; the browser terminal is at " UI_ROOT);
    send_asset(request, asset);
    return 0;
}
