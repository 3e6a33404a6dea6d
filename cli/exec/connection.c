#include "cli/exec/connection.h"

#include "base/base64.h"
#include "base/id.h"
#include "base/text.h"
#include "http/message.h"
#include "http/websocket.h"
#include "stream/native.h"

#include <openssl/sha.h>

/* RFC 6455, 4.1: the hash shows that the reply is to this request, and not one from a cache. */
static bool answers_key(const struct http_response *response, const char *key) {
    AUTO_FREE char *salted = xasprintf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    uint8_t digest[SHA_DIGEST_LENGTH];
    AUTO_BUF struct buf expected = {0};
    SHA1((const uint8_t *)salted, strlen(salted), digest);
    base64_encode(&expected, span_of(digest, sizeof(digest)));
    return text_equal(http_header(&response->headers, "sec-websocket-accept"), buf_text(&expected));
}

static int check_upgrade(struct connection *connection, const struct http_response *response,
                         struct error *err) {
    if (!response->upgraded)
        return error_set(err, ERR_PROTOCOL,
                         "the answer is no WebSocket; a proxy on the way must pass Upgrade on");
    if (!answers_key(response, buf_text(&connection->key)))
        error_set(err, ERR_PROTOCOL, "the server's Sec-WebSocket-Accept is wrong");
    else if (!text_equal(http_header(&response->headers, "sec-websocket-protocol"),
                         EXEC_SUBPROTOCOL))
        error_set(err, ERR_PROTOCOL, "the server does not speak " EXEC_SUBPROTOCOL);
    else
        return 0;
    channel_close(response->upgraded);
    return -1;
}

/* The list comes from a header, not a frame: a node could forge a frame to redirect the token. */
static void learn_servers(struct connection *connection, const struct http_response *response) {
    AUTO_FREE char *list = xstrdup(http_header(&response->headers, "x-orch-servers"));
    for (char *rest = list, *address; (address = strsep(&rest, ", "));)
        if (*address && connection->others.count < 64 &&
            !strings_contain(&connection->others, address))
            strings_add(&connection->others, address);
}

static void on_upgraded(void *ctx, const struct http_response *response,
                        const struct error *cause) {
    struct connection *connection = ctx;
    struct error err;
    connection->upgrade = NULL;
    if (cause && cause->code == ERR_NOT_FOUND)
        error_set(&err, ERR_UNSUPPORTED,
                  "the address is not that of an orch server: it has no /v1/exec");
    else if (cause)
        err = *cause;
    if (cause || check_upgrade(connection, response, &err) < 0) {
        connection->done(connection->ctx, NULL, &err);
        return;
    }
    /* A saved token goes to its own address only, and what went to a socket stays off the network.
     */
    if (!connection->api->login && !connection->api->socket_path)
        learn_servers(connection, response);
    struct channel *websocket =
        websocket_new(response->upgraded, &(struct websocket_options){.is_client = true});
    connection->done(connection->ctx, frame_stream_on_websocket(websocket), NULL);
}

void connection_open(struct connection *connection, const char *path, const struct redial *retry) {
    struct api api = *connection->api;
    struct error ignored;
    size_t turn = (connection->turn += retry != NULL) % (connection->others.count + 1);
    struct address *address = &api.agent.address;
    if (turn &&
        address_parse(connection->others.items[turn - 1], address->port, address, &ignored) == 0) {
        api.path_prefix = ""; /* both are for a proxy at the user's address */
        api.agent.credentials = NULL;
        api.routed_like = &connection->api->agent;
    }
    uint8_t nonce[16];
    random_fill(nonce, sizeof(nonce));
    buf_clear(&connection->key);
    base64_encode(&connection->key, span_of(nonce, sizeof(nonce)));
    AUTO_FREE char *target = api_target(&api, path);
    struct http_fetch_request request = {.method = "GET", .target = target};
    if (retry) {
        request.connect_timeout_ms = TCP_CONNECT_TIMEOUT_MS;
        request.timeout_ms = redial_timeout_ms(retry);
    }
    string_map_set(&request.headers, "Connection", "Upgrade");
    string_map_set(&request.headers, "Upgrade", "websocket");
    string_map_set(&request.headers, "Sec-WebSocket-Version", "13");
    string_map_set(&request.headers, "Sec-WebSocket-Key", buf_text(&connection->key));
    string_map_set(&request.headers, "Sec-WebSocket-Protocol", EXEC_SUBPROTOCOL);
    connection->upgrade = api_fetch(&api, &request, on_upgraded, connection);
    string_map_clear(&request.headers);
}

void connection_cancel(struct connection *connection) {
    if (connection->upgrade)
        api_fetch_cancel(TAKE(connection->upgrade));
}

void connection_deinit(struct connection *connection) {
    connection_cancel(connection);
    buf_clear(&connection->key);
    strings_clear(&connection->others);
}
