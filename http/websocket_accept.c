/* Answers a request for a WebSocket. */
#include "base/base64.h"
#include "base/text.h"
#include "http/server.h"
#include "http/websocket.h"

#define KEY_BYTES 16

static int check_upgrade(struct http_request *request, struct error *err) {
    const struct string_map *headers = request->headers;
    if (!text_equal(request->method, "GET") || !request->takes_chunks || request->unread_body ||
        !http_header_has(headers, "upgrade", "websocket") ||
        !http_header_has(headers, "connection", "upgrade") ||
        !text_equal(http_header(headers, "sec-websocket-version"), "13")) {
        string_map_set(&request->reply_headers, "Sec-WebSocket-Version", "13");
        return error_set(err, ERR_INVALID,
                         "this route needs a WebSocket upgrade, version 13, in a GET of HTTP/1.1");
    }
    AUTO_BUF struct buf key = {0};
    if (!base64_decode(&key, span_of_text(http_header(headers, "sec-websocket-key"))) ||
        key.len != KEY_BYTES)
        return error_set(err, ERR_INVALID, "Sec-WebSocket-Key must be %d bytes in base64",
                         KEY_BYTES);
    return 0;
}

struct channel *websocket_accept(struct http_request *request, struct websocket_options options,
                                 struct error *err) {
    if (check_upgrade(request, err) < 0)
        return NULL;
    AUTO_BUF struct buf headers = {0};
    http_format_headers(&headers, &request->reply_headers);
    options.adapter = lws_adapter_new(http_header(request->headers, "sec-websocket-key"),
                                      buf_text(&headers), err);
    return options.adapter ? websocket_new(http_take_connection(request), &options) : NULL;
}
