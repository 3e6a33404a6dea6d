/* The frames of orch.exec.v1, as docs/protocol.md describes them. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "stream/source.h"

#define EXEC_SUBPROTOCOL "orch.exec.v1"
#define EXEC_METHOD "Exec.Start" /* the streaming call that carries frames between agents */

#define FRAME_MAX_HEAD_BYTES 20
#define FRAME_MAX_BYTES MIB
#define FRAME_DATA_BYTES (256 * KIB) /* the most that we put in one */

enum frame_type {
    FRAME_NONE,
    FRAME_START,
    FRAME_STARTED,
    FRAME_DATA,
    FRAME_END,
    FRAME_ACK,
    FRAME_RESIZE,
    FRAME_SIGNAL,
    FRAME_HANGUP,
    FRAME_EXIT,
    FRAME_ERROR,
    FRAME_TYPE_COUNT
};

struct frame {
    enum frame_type type;
    uint64_t offset;
    enum stream_id stream;
    union {
        uint16_t numbers[2];
        struct {
            uint16_t rows, columns;
        };
        struct {
            uint16_t code, signal; /* of an exit; an error has only the code */
        };
    };
    struct span data; /* bytes, a signal's name, an error's text, or a msgpack map */
};

/* How far the frame moves its direction's offset: data by its length, an end or an exit by one. */
size_t frame_units(const struct frame *frame);
/* Cuts `units` off the front of a data frame. */
void frame_advance(struct frame *frame, size_t units);
/* The map in a frame's data. */
MUST_USE json_t *frame_fields(const struct frame *frame, struct error *err);
/* Sets `err` from an error frame. Returns -1. */
int frame_error(const struct frame *frame, struct error *err);

/* Writes all that precedes the frame's data, and returns its size. */
size_t frame_write_head(const struct frame *frame, uint8_t out[FRAME_MAX_HEAD_BYTES]);

/* Starts zeroed. */
struct frame_reader {
    struct frame current;
    size_t left; /* of its data */
};

/* Returns how much it used, 0 if more is needed, or -1. The frame borrows from `data`, and has
 * FRAME_NONE if there is nothing to act on. Data comes in as many frames as it arrives in pieces,
 * so it is never gathered. */
MUST_USE ssize_t frame_read(struct frame_reader *reader, struct span data, struct frame *frame,
                            struct error *err);
