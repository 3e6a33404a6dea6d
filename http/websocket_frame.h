/* The parts of a WebSocket frame (RFC 6455): its header, its mask and its close code. */
#pragma once

#include <sys/types.h>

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

enum websocket_close_code {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_PROTOCOL_ERROR = 1002,
    WEBSOCKET_UNSUPPORTED_DATA = 1003,
    WEBSOCKET_INVALID_TEXT = 1007,
    WEBSOCKET_POLICY = 1008,
    WEBSOCKET_TOO_LARGE = 1009,
    WEBSOCKET_INTERNAL = 1011,
};

struct websocket_header {
    enum websocket_opcode opcode;
    bool final, masked;
    uint8_t mask[4];
    uint64_t length;
    bool has_reserved_bits;
};

/* Why a peer's frames end the connection. */
struct websocket_end {
    enum websocket_close_code code; /* to answer with */
    struct error err;
};

/* Sets both fields, and returns -1. */
int websocket_violation(struct websocket_end *end, enum websocket_close_code code, const char *why);

/* Returns the header's size. */
size_t websocket_header_write(const struct websocket_header *header, uint8_t *out);
/* Returns the header's size, 0 if more is needed, or -1 for an impossible length. A control frame's
 * header is returned only once its payload is there too. */
MUST_USE ssize_t websocket_header_read(struct span data, struct websocket_header *header,
                                       struct websocket_end *end);
/* Copies `from` through the mask, and turns the mask to where the next byte needs it. */
void websocket_mask(uint8_t mask[4], uint8_t *to, struct span from);

bool websocket_is_valid_text(struct span text);
/* Reads a close frame's payload. Returns -1 if it is malformed, and sets `end` in either case. */
int websocket_read_close(struct span payload, struct websocket_end *end);
