#include "http/websocket_frame.h"

#include <openssl/sha.h>

#include "base/base64.h"

size_t websocket_header_write(const struct websocket_header *header, uint8_t *out) {
    size_t width = header->length < 126 ? 0 : header->length <= UINT16_MAX ? 2 : 8;
    out[0] = (uint8_t)(header->final << 7 | header->opcode);
    out[1] = (uint8_t)(header->masked << 7 | (width == 8 ? 127 : width ? 126 : header->length));
    store_be(out + 2, width, header->length);
    memcpy(out + 2 + width, header->mask, header->masked ? 4 : 0);
    return 2 + width + (header->masked ? 4 : 0);
}

ssize_t websocket_header_read(struct span data, struct websocket_header *header,
                              struct error *err) {
    if (data.len < 2)
        return 0;
    const uint8_t *bytes = data.data;
    *header = (struct websocket_header){.opcode = bytes[0] & 0x0f,
                                        .final = bytes[0] >> 7,
                                        .masked = bytes[1] >> 7,
                                        .length = bytes[1] & 0x7f};
    bool is_control = header->opcode >= WEBSOCKET_CLOSE;
    if (bytes[0] & 0x70 || (header->opcode & 7) > 2 ||
        (is_control && (!header->final || header->length > WEBSOCKET_MAX_CONTROL_BYTES)))
        return error_set(err, ERR_PROTOCOL, "not a WebSocket frame");
    size_t width = header->length == 127 ? 8 : header->length == 126 ? 2 : 0;
    size_t mask_size = header->masked ? 4 : 0;
    if (data.len < 2 + width + mask_size)
        return 0;
    if (width)
        header->length = load_be(bytes + 2, width);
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

char *websocket_accept_key(const char *key) {
    AUTO_FREE char *salted = xasprintf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    uint8_t digest[SHA_DIGEST_LENGTH];
    SHA1((const uint8_t *)salted, strlen(salted), digest);
    AUTO_BUF struct buf text = {0};
    base64_encode(&text, span_of(digest, sizeof(digest)));
    return xstrdup(buf_text(&text));
}
