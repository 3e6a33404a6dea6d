/* Borrowed bytes (span) and a byte queue (buf). */
#pragma once

#include <string.h>

#include "base/memory.h"

struct span {
    const uint8_t *data;
    size_t len;
};

static inline struct span span_of(const void *data, size_t len) {
    return (struct span){data, len};
}

static inline struct span span_of_text(const char *text) {
    return span_of(text, strlen(text));
}

/* Cuts up to `len` bytes off the front of `span` and returns them. */
static inline struct span span_take(struct span *span, size_t len) {
    struct span front = {span->data, MIN(len, span->len)};
    if (front.len)
        *span = (struct span){span->data + front.len, span->len - front.len};
    return front;
}

/* Big-endian integers of 1 to 8 bytes. */
static inline uint64_t load_be(const uint8_t *from, size_t width) {
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++)
        value = value << 8 | from[i];
    return value;
}

static inline void store_be(uint8_t *to, size_t width, uint64_t value) {
    for (size_t i = width; i-- > 0; value >>= 8)
        to[i] = (uint8_t)value;
}

/* Starts zeroed, and holds memory only while it holds bytes. Its owner bounds it: check `len`
 * before appending what a peer sent. */
struct buf {
    uint8_t *memory;
    size_t start, len, capacity;
};

#define AUTO_BUF CLEANUP(buf_clear)

static inline struct span buf_span(const struct buf *buf) {
    return span_of(buf->memory ? buf->memory + buf->start : (const uint8_t *)"", buf->len);
}

/* Room for `len` more bytes. Add to `buf->len` what you put there. */
uint8_t *buf_reserve(struct buf *buf, size_t len);
void buf_append(struct buf *buf, struct span data);
PRINTF(2) void buf_printf(struct buf *buf, const char *format, ...);
void buf_consume(struct buf *buf, size_t len);
/* The content with a NUL after it, valid until the buffer changes. */
const char *buf_text(struct buf *buf);
void buf_clear(struct buf *buf);
