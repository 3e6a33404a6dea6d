/* Frame streams that speak orch.exec.v1. */
#pragma once

#include "home/frame_stream.h"

struct rpc_peer;

/* Both take their channel. */
struct frame_stream *frame_stream_on_websocket(struct channel *websocket);
struct frame_stream *frame_stream_on_rpc_stream(struct channel *stream);
/* Two that are joined to each other. */
void frame_stream_pair(struct frame_stream *ends[2]);
/* A refusal arrives as an error frame. */
struct frame_stream *frame_stream_call(struct rpc_peer *peer, const char *method,
                                       const json_t *args);
