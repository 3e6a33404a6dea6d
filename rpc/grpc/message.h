/* How gRPC frames protobuf messages. No I/O. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/buf.h"
#include "base/error.h"

void grpc_message_append(struct buf *out, const ProtobufCMessage *message);
/* Cuts one message off `input`, or sets `message` to NULL if it is not all there. One that is
 * longer than `max_bytes` gets ERR_TOO_LARGE as soon as its length is there. */
MUST_USE int grpc_message_take(struct span *input, const ProtobufCMessageDescriptor *type,
                               size_t max_bytes, void **message, struct error *err);
/* Takes NULL. */
void grpc_message_free(void *message);
