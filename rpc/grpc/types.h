/* Maps and times, between protobuf's form and ours. */
#pragma once

#include "base/buf.h"
#include "base/vec.h"
#include "rpc/grpc/types.pb-c.h"

/* As many entries as the map has, whose strings stay the map's. One allocation, to free. */
Pb__Pair **pairs_from_map(const struct string_map *map);
void pairs_to_map(Pb__Pair *const *pairs, size_t count, struct string_map *map);

Pb__Time pb_time(int64_t ns);
/* 0 for NULL and for what is negative; a time past what fits is the latest that does. */
int64_t pb_time_ns(const Pb__Time *time);

static inline ProtobufCBinaryData pb_bytes(struct span data) {
    return (ProtobufCBinaryData){data.len, (uint8_t *)data.data};
}

static inline struct span pb_span(ProtobufCBinaryData bytes) {
    return span_of(bytes.data ? bytes.data : (const uint8_t *)"", bytes.len);
}

/* Appends the message with no framing. */
void pb_pack(struct buf *out, const ProtobufCMessage *message);
/* For grpc_message_free. */
NEVER_NULL void *pb_copy(const ProtobufCMessage *message);
