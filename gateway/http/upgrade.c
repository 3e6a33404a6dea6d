#include "gateway/http/upgrade.h"

#include "base/record.h"
#include "http/websocket.h"
#include "http/websocket_frame.h"
#include "stream/nomad/edge.h"

struct port *upgrade_to_port(struct http_request *request, const json_t *args, struct error *err) {
    const struct string_map *headers = request->headers;
    const char *key = http_header(headers, "sec-websocket-key");
    if (!*key || !http_header_has(headers, "upgrade", "websocket") ||
        !http_header_has(headers, "connection", "upgrade") ||
        !http_header_has(headers, "sec-websocket-version", "13")) {
        error_set(err, ERR_INVALID, "this route needs a WebSocket upgrade, version 13");
        return NULL;
    }
    AUTO_FREE char *accept = websocket_accept_key(key);
    string_map_set(&request->reply_headers, "Connection", "Upgrade");
    string_map_set(&request->reply_headers, "Upgrade", "websocket");
    string_map_set(&request->reply_headers, "Sec-WebSocket-Accept", accept);
    if (!http_header_has(headers, "sec-websocket-protocol", EXEC_SUBPROTOCOL))
        return nomad_edge_on_link(http_upgrade(request), json_bool_at(args, "Tty"),
                                  json_bool_at(args, "Handshake"));
    string_map_set(&request->reply_headers, "Sec-WebSocket-Protocol", EXEC_SUBPROTOCOL);
    return port_on_websocket(websocket_new(http_upgrade(request), &(struct websocket_options){0}));
}
