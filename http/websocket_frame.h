/* WebSocket frames (RFC 6455): their header, their mask and the key of the opening handshake. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define WEBSOCKET_MAX_HEADER_BYTES 14
#define WEBSOCKET_MAX_CONTROL_BYTES 125

enum websocket_opcode {
    WEBSOCKET_CONTINUATION,
    WEBSOCKET_TEXT,
    WEBSOCKET_BINARY,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING,
    WEBSOCKET_PONG,
};

struct websocket_header {
    enum websocket_opcode opcode;
    bool final, masked;
    uint8_t mask[4];
    uint64_t length;
};

/* Both return the header's size. Reading returns 0 if more is needed, and -1 for a bad one. */
size_t websocket_header_write(const struct websocket_header *header, uint8_t *out);
MUST_USE ssize_t websocket_header_read(struct span data, struct websocket_header *header,
                                       struct error *err);
/* Copies `from` through the mask, and turns the mask to where the next byte needs it. */
void websocket_mask(uint8_t mask[4], uint8_t *to, struct span from);

/* Sec-WebSocket-Accept for a Sec-WebSocket-Key, to free. */
char *websocket_accept_key(const char *key);
