/* What the fuzz targets share. A target fails by a sanitizer's report or by an assertion. */
#pragma once

#undef NDEBUG
#include <assert.h>
#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"

/* The entry of a target, for libFuzzer and for replay.c. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* 0 once the input is used up. */
static inline uint8_t take_byte(struct span *input) {
    return input->len ? *span_take(input, 1).data : 0;
}

/* Cuts off a line, and returns it without its end. */
static inline struct span take_line(struct span *input) {
    const uint8_t *end = memchr(input->data, '\n', input->len);
    struct span line = span_take(input, end ? (size_t)(end - input->data) : input->len);
    span_take(input, 1);
    return line;
}

/* What comes before the first NUL, to free. */
static inline char *text_of(struct span span) {
    return xstrndup((const char *)span.data, span.len);
}

static inline bool same_bytes(struct span a, struct span b) {
    return a.len == b.len && (!a.len || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool same_content(const struct buf *a, const struct buf *b) {
    return same_bytes(buf_span(a), buf_span(b));
}

static inline bool is_utf8(const char *text) {
    json_auto_t *string = json_string(text);
    return string;
}

/* Every refusal has a code, and a message that can be sent in JSON. */
static inline void check_error(const struct error *err) {
    assert(err->code >= 400 && err->code < 600);
    assert(*err->message && is_utf8(err->message));
}
