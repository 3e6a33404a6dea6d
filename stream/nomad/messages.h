/* Nomad's exec messages. Input is JSON on a WebSocket and msgpack on an RPC stream; output is JSON
 * on both. */
#pragma once

#include "home/frame.h"
#include "net/channel.h"

#define NOMAD_EXEC_METHOD "Allocations.Exec"
#define NOMAD_MAX_MESSAGE_BYTES (2 * MIB)
#define NOMAD_INPUT_MESSAGE_BYTES (32 * KIB)
/* Of the output of a command with no terminal. */
#define NOMAD_READ_AHEAD_BYTES (4 * MIB)

/* One message from a caller. Starts zeroed; clear `data` afterwards. */
struct nomad_input {
    struct buf data;
    bool close, has_size;
    uint16_t rows, columns;
};

MUST_USE int nomad_input_from_json(struct span text, struct nomad_input *input, struct error *err);
void nomad_input_from_rpc(const json_t *message, struct nomad_input *input);
/* Writes one message of input to Nomad. */
void nomad_write_input(struct channel *stream, struct span data, bool close);
/* The token of the message that `ws_handshake` announces, to free. */
MUST_USE char *nomad_handshake_token(struct span text, struct error *err);

/* Appends the message for a data, end or exit frame. */
void nomad_output_to_json(const struct frame *frame, struct buf *out);

/* One message from Nomad. Starts zeroed; clear it afterwards. */
struct nomad_output {
    struct {
        struct buf data;
        bool close;
    } streams[STREAM_STDERR + 1];
    bool exited;
    int exit_code;
};

/* Both fail with Nomad's error, if the message is one. */
MUST_USE int nomad_message_error(const json_t *message, struct error *err);
MUST_USE int nomad_output_from_rpc(const json_t *message, struct nomad_output *output,
                                   struct error *err);
void nomad_output_clear(struct nomad_output *output);
