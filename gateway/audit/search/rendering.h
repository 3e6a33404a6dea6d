/* Turns events of asciicast into the lines that they showed, for the index and for transcripts.
 * What a task wrote is only ever interpreted in a confined child, `orch render` (cli/render/).
 *
 * The child reads a render_request as one line of JSON, and then events. It writes records: a kind,
 * an ending, 6 bytes of time, 4 of length, and the text. */
#pragma once

#include "base/record.h"

#define RENDER_COMMAND "render"
#define RENDER_HEAD_BYTES 12
#define RENDER_MAX_LINE_BYTES (4 * KIB) /* a longer line comes in pieces */
#define RENDER_MAX_SCREEN_BYTES (2 * MIB)
#define RENDER_MAX_INPUT_BYTES (16 * MIB)
#define RENDER_MAX_OUTPUT_BYTES (8 * MIB)
/* The child's status if it could not set itself up. It has then written why, and read nothing. */
#define RENDER_UNAVAILABLE 69

struct render_request {
    int64_t columns, rows; /* at the session's start */
    bool tty;
    bool shows_input; /* of a pipe, which nothing echoes */
    bool is_plain;    /* control sequences are skipped */
    char *screen;     /* as the events before these left it; empty at the start */
};

extern const struct record_type render_request_type;

enum line_kind {
    LINE_OUTPUT,
    LINE_INPUT,
    LINE_MARK,
    /* The next request's `screen`. The lines after it are still on that screen, and may change:
     * they count only if no events follow. */
    LINE_SCREEN,
};

enum line_ending {
    LINE_ENDS,
    LINE_FILLS_ROW, /* so a program may have wrapped it by itself */
    LINE_GOES_ON,
};

struct line {
    enum line_kind kind;
    enum line_ending ending;
    int64_t time_ms;  /* when it was last written to */
    struct span text; /* UTF-8 with no control characters */
};

/* Appends records to `lines`. Blocks, for a bounded time. Fails with ERR_INVALID if these events
 * cannot be rendered, and otherwise only if none could be. */
MUST_USE int render(const struct render_request *request, struct span events, struct buf *lines,
                    struct error *err);
/* Cuts off the next record. */
MUST_USE bool line_take(struct span *lines, struct line *line);
void line_write(const struct line *line, struct buf *out);
