/* The frames of orch.exec.v1, as docs/protocol.md describes them. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "home/source.h"
#include "model/exec/session.h"

#define EXEC_SUBPROTOCOL "orch.exec.v1"
#define EXEC_METHOD "Exec.Start" /* the streaming calls that carry frames between agents */
#define ATTACH_METHOD "Exec.Attach"
#define JOURNAL_METHOD "Exec.Journal"

#define FRAME_MAX_HEAD_BYTES 24
#define FRAME_MAX_BYTES MIB
#define FRAME_DATA_BYTES (256 * KIB) /* the most data that orch puts in one frame */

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
    FRAME_DETACH,
    FRAME_GAP,
    FRAME_NOTICE,
    FRAME_PING,
    FRAME_ENTRY,
    FRAME_WINDOW,
    FRAME_PLACE,
    FRAME_PREVIEW,
    FRAME_TYPE_COUNT
};

/* What an entry of a session's journal holds. The first three are a stream_id's bytes, or with no
 * bytes the end of an output. */
enum entry_kind {
    ENTRY_STDIN,
    ENTRY_STDOUT,
    ENTRY_STDERR,
    ENTRY_RESIZE, /* "COLUMNSxROWS" */
    ENTRY_STATE,  /* a msgpack map of the fields of session_info that change */
};

/* Added to an entry's kind in a recording, if its keeper did not see those bytes pass. */
#define ENTRY_UNVERIFIED 0x100
/* Likewise, if the entry's direction reached the recording's limit with it. */
#define ENTRY_CUT 0x200

struct frame {
    enum frame_type type;
    uint64_t offset;
    enum stream_id stream;
    uint64_t time_ms; /* of an entry, since the session began */
    union {
        uint16_t numbers[2];
        struct {
            uint16_t rows, columns;
        };
        uint16_t entry_kind;
        struct {
            uint16_t code, signal; /* of an exit; an error has only the code */
        };
    };
    struct span data; /* bytes, a signal's name, an error's text, or a msgpack map */
};

static inline enum direction direction_of(enum stream_id stream) {
    return stream == STREAM_STDIN ? DIRECTION_IN : DIRECTION_OUT;
}

/* How far the frame advances the offset: data by its length, and an end, exit or entry by one. */
size_t frame_units(const struct frame *frame);
/* How far an entry of stdout or stderr advances the output's offset; 0 for another entry. */
size_t entry_output_units(const struct frame *entry);
/* Cuts `units` off the front of a data frame. */
void frame_advance(struct frame *frame, size_t units);
/* The map in a frame's data. */
MUST_USE json_t *frame_fields(const struct frame *frame, struct error *err);
/* The map of a notice that says why the exit or the error that follows has come. */
json_t *ending_notice(enum session_ending ending, const char *cause);
/* Sets `err` from an error frame. Returns -1. */
int frame_error(const struct frame *frame, struct error *err);

/* Writes all that precedes the frame's data, and returns its size. */
size_t frame_write_head(const struct frame *frame, uint8_t out[FRAME_MAX_HEAD_BYTES]);

/* Starts zeroed. */
struct frame_reader {
    struct frame current;
    size_t left; /* of its data */
};

/* Returns how many bytes were used, 0 if more are needed, or -1. The frame borrows from `data`, and
 * has FRAME_NONE if there is nothing to act on. A data frame that arrives in pieces is returned as
 * several frames, so that it is never buffered. */
MUST_USE ssize_t frame_read(struct frame_reader *reader, struct span data, struct frame *frame,
                            struct error *err);
