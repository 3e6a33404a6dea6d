#include "base/buf.h"

#include <assert.h>

uint8_t *buf_reserve(struct buf *buf, size_t len) {
    size_t needed = buf->len + len;
    bool fits = buf->memory && buf->start + needed <= buf->capacity;
    if (!fits && buf->memory && needed <= buf->capacity / 4 * 3) {
        /* In place: faulting in megabytes of new memory would stall the loop. */
        memmove(buf->memory, buf->memory + buf->start, buf->len);
        buf->start = 0;
    } else if (!fits) {
        /* Twice what is held, so that a queue that never empties is not moved at every append. */
        size_t capacity = MAX(needed + buf->len, 128);
        uint8_t *memory = xmalloc(capacity);
        memcpy(memory, buf_span(buf).data, buf->len);
        free(buf->memory);
        *buf = (struct buf){.memory = memory, .len = buf->len, .capacity = capacity};
    }
    return buf->memory + buf->start + buf->len;
}

void buf_append(struct buf *buf, struct span data) {
    if (!data.len)
        return;
    memcpy(buf_reserve(buf, data.len), data.data, data.len);
    buf->len += data.len;
}

void buf_printf(struct buf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    buf_append(buf, span_of_text(text));
}

void buf_consume(struct buf *buf, size_t len) {
    assert(len <= buf->len);
    buf->start += len;
    buf->len -= len;
    if (!buf->len)
        buf_clear(buf);
}

const char *buf_text(struct buf *buf) {
    *buf_reserve(buf, 1) = 0;
    return (const char *)buf->memory + buf->start;
}

void buf_clear(struct buf *buf) {
    free(buf->memory);
    *buf = (struct buf){0};
}
