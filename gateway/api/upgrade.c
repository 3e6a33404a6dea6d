#include "gateway/api/upgrade.h"

#include "base/record.h"
#include "base/text.h"
#include "http/websocket.h"
#include "http/websocket_frame.h"
#include "store/tables.h"
#include "stream/native.h"
#include "stream/nomad/edge.h"

#define MAX_NAMED_SERVERS 16

/* For a caller to reconnect through. A restarted server may still have its former record. */
static void name_other_servers(const struct server *server, struct string_map *headers) {
    AUTO_FREE char *own = address_format(&server->http_advertise);
    CLEANUP(strings_clear) struct strings others = {0};
    VIEW_EACH (struct member, member, server->view, "member/")
        if (others.count < MAX_NAMED_SERVERS && !text_equal(member->http_address, own) &&
            !strings_contain(&others, member->http_address))
            strings_add(&others, member->http_address);
    AUTO_FREE char *list = strings_join(&others, ",");
    if (others.count)
        string_map_set(headers, "X-Orch-Servers", list);
}

struct frame_stream *upgrade_to_frames(const struct server *server, struct http_request *request,
                                       const json_t *args, struct error *err) {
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
    name_other_servers(server, &request->reply_headers);
    return frame_stream_on_websocket(
        websocket_new(http_upgrade(request), &(struct websocket_options){0}));
}
