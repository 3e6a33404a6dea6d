/* Streams for callers who speak Nomad's dialect.
 *
 * The edge supplies what that dialect lacks: a start frame with the terminal's size and the
 * handshake's token, offsets, and acknowledgements, which it makes as output leaves for the caller.
 * Nor can the dialect say that a command has no terminal after all, so the edge then stands in for
 * one.
 */
#pragma once

#include "home/frame_stream.h"
#include "http/websocket.h"
#include "stream/nomad/messages.h"

#define NOMAD_WEBSOCKET_OPTIONS                                                                    \
    ((struct websocket_options){.is_patient = true, .message_limit = NOMAD_MAX_MESSAGE_BYTES})

/* Takes a WebSocket that has those options. */
struct frame_stream *nomad_edge_on_websocket(struct channel *websocket, bool tty,
                                             bool expects_handshake);
/* Takes the stream of a call whose arguments have been read. */
struct frame_stream *nomad_edge_on_rpc_stream(struct channel *stream, bool tty);
