/* An input as a script. Each line is a step: a letter, numbers, and after a colon a text. */
#pragma once

#include "home/frame.h"
#include "rpc/pack.h"
#include "tests/fuzz/fuzz.h"

#define DAY_MS (24 * 3600 * 1000)

struct step {
    uint8_t verb;
    int64_t numbers[5]; /* 0 where they are left out */
    struct span text;
};

static inline struct step take_step(struct span *input) {
    struct span line = take_line(input);
    struct step step = {.verb = take_byte(&line)};
    const uint8_t *colon = memchr(line.data, ':', line.len);
    AUTO_FREE char *numbers = text_of(span_take(&line, colon ? (size_t)(colon - line.data) : 120));
    char *at = numbers;
    for (size_t i = 0; i < ARRAY_SIZE(step.numbers); i++)
        step.numbers[i] = strtoll(at, &at, 10);
    take_byte(&line);
    step.text = line;
    return step;
}

static inline size_t step_number(const struct step *step, size_t index, size_t limit) {
    return (uint64_t)step->numbers[index] % limit;
}

/* A frame's numbers are: who sends it, its type, its offset, its stream or first number, and its
 * length or second number. */
static inline enum frame_type step_frame_type(const struct step *step) {
    return step_number(step, 1, FRAME_TYPE_COUNT);
}

/* The offset counts from `expected`, so that 0 is the right one. A text that is a JSON object
 * becomes msgpack, in `storage`. */
static inline struct frame step_frame(const struct step *step, uint64_t expected,
                                      struct buf *storage) {
    int64_t offset;
    if (__builtin_add_overflow(expected, step->numbers[2], &offset))
        offset = INT64_MAX;
    struct frame frame = {
        step_frame_type(step), (uint64_t)MAX(offset, 0), step_number(step, 3, STDIO_COUNT),
        .numbers = {(uint16_t)step->numbers[3], (uint16_t)step->numbers[4]}, .data = step->text};
    json_auto_t *fields = json_loadb((const char *)step->text.data, step->text.len, 0, NULL);
    if (fields) {
        pack_value(storage, fields);
        frame.data = buf_span(storage);
    }
    return frame;
}
