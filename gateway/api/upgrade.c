#include "gateway/api/upgrade.h"

#include "base/record.h"
#include "base/text.h"
#include "http/websocket.h"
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
    bool is_native = http_header_has(request->headers, "sec-websocket-protocol", EXEC_SUBPROTOCOL);
    if (is_native) {
        string_map_set(&request->reply_headers, "Sec-WebSocket-Protocol", EXEC_SUBPROTOCOL);
        name_other_servers(server, &request->reply_headers);
    }
    struct channel *websocket = websocket_accept(
        request, is_native ? (struct websocket_options){0} : NOMAD_WEBSOCKET_OPTIONS, err);
    if (!websocket)
        return NULL;
    return is_native ? frame_stream_on_websocket(websocket)
                     : nomad_edge_on_websocket(websocket, json_bool_at(args, "Tty"),
                                               json_bool_at(args, "Handshake"));
}
