/* Nomad's exec messages. Input is JSON on a WebSocket and msgpack on an RPC stream; output is JSON
 * on both. */
#pragma once

#include "home/frame.h"

#define NOMAD_EXEC_METHOD "Allocations.Exec"
#define NOMAD_MAX_MESSAGE_BYTES (2 * MIB)

/* One message from a caller. Starts zeroed; clear `data` afterwards. */
struct nomad_input {
    struct buf data;
    bool close, has_size;
    uint16_t rows, columns;
};

MUST_USE int nomad_input_from_json(struct span text, struct nomad_input *input, struct error *err);
void nomad_input_from_rpc(const json_t *message, struct nomad_input *input);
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
