#include "http/websocket_frame.h"

#include <jansson.h>

int websocket_violation(struct websocket_end *end, enum websocket_close_code code,
                        const char *why) {
    end->code = code;
    return error_set(&end->err, ERR_PROTOCOL, "%s", why);
}

size_t websocket_header_write(const struct websocket_header *header, uint8_t *out) {
    size_t width = header->length < 126 ? 0 : header->length <= UINT16_MAX ? 2 : 8;
    out[0] = (uint8_t)(header->final << 7 | header->opcode);
    out[1] = (uint8_t)(header->masked << 7 | (width == 8 ? 127 : width ? 126 : header->length));
    store_be(out + 2, width, header->length);
    memcpy(out + 2 + width, header->mask, header->masked ? 4 : 0);
    return 2 + width + (header->masked ? 4 : 0);
}

ssize_t websocket_header_read(struct span data, struct websocket_header *header,
                              struct websocket_end *end) {
    if (data.len < 2)
        return 0;
    const uint8_t *bytes = data.data;
    *header = (struct websocket_header){.opcode = bytes[0] & 0x0f,
                                        .final = bytes[0] >> 7,
                                        .masked = bytes[1] >> 7,
                                        .length = bytes[1] & 0x7f,
                                        .has_reserved_bits = bytes[0] & 0x70};
    bool is_control = header->opcode >= WEBSOCKET_CLOSE;
    if (is_control && header->length > WEBSOCKET_MAX_CONTROL_BYTES)
        return websocket_violation(end, WEBSOCKET_PROTOCOL_ERROR,
                                   "a WebSocket control frame is too long");
    size_t width = header->length == 127 ? 8 : header->length == 126 ? 2 : 0;
    size_t mask_size = header->masked ? 4 : 0;
    if (data.len < 2 + width + mask_size + (is_control ? header->length : 0))
        return 0;
    if (width)
        header->length = load_be(bytes + 2, width);
    if (header->length > INT64_MAX)
        return websocket_violation(end, WEBSOCKET_PROTOCOL_ERROR,
                                   "a WebSocket frame has a negative length");
    memcpy(header->mask, bytes + 2 + width, mask_size);
    return (ssize_t)(2 + width + mask_size);
}

void websocket_mask(uint8_t mask[4], uint8_t *to, struct span from) {
    typedef uint8_t block __attribute__((vector_size(16)));
    block pattern, bytes;
    for (size_t i = 0; i < sizeof(block); i++)
        pattern[i] = mask[i % 4];
    size_t at = 0;
    for (; from.len - at >= sizeof(block); at += sizeof(block)) {
        memcpy(&bytes, from.data + at, sizeof(block));
        bytes ^= pattern;
        memcpy(to + at, &bytes, sizeof(block));
    }
    for (; at < from.len; at++)
        to[at] = from.data[at] ^ pattern[at % 4];
    for (size_t i = 0; i < 4; i++)
        mask[i] = pattern[(from.len + i) % 4];
}

/* Nearly all text is base64 in JSON, so ASCII is recognised a word at a time. */
static bool is_ascii(struct span text) {
    uint64_t all = 0, word;
    size_t at = 0;
    for (; text.len - at >= sizeof(word); at += sizeof(word)) {
        memcpy(&word, text.data + at, sizeof(word));
        all |= word;
    }
    for (; at < text.len; at++)
        all |= text.data[at];
    return !(all & 0x8080808080808080);
}

bool websocket_is_valid_text(struct span text) {
    if (is_ascii(text))
        return true;
    json_auto_t *checked = json_stringn((const char *)text.data, text.len);
    return checked;
}

static bool may_be_sent(uint64_t code) {
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}

int websocket_read_close(struct span payload, struct websocket_end *end) {
    struct span number = span_take(&payload, 2);
    uint64_t code = number.len ? load_be(number.data, number.len) : WEBSOCKET_NORMAL;
    if (!may_be_sent(code))
        return websocket_violation(end, WEBSOCKET_PROTOCOL_ERROR,
                                   "a WebSocket close frame has an invalid code");
    if (!websocket_is_valid_text(payload))
        return websocket_violation(end, WEBSOCKET_INVALID_TEXT,
                                   "a WebSocket close reason is not UTF-8");
    end->code = (enum websocket_close_code)code;
    error_set(&end->err, ERR_UNAVAILABLE, "the peer closed the connection%s%.*s",
              payload.len ? ": " : "", (int)payload.len, payload.data);
    return 0;
}
