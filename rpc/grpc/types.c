#include "rpc/grpc/types.h"

#include "base/clock.h"

Pb__Pair **pairs_from_map(const struct string_map *map) {
    Pb__Pair **pointers = xcalloc(map->count + 1, sizeof(void *) + sizeof(Pb__Pair));
    Pb__Pair *pairs = (Pb__Pair *)(pointers + map->count);
    for (size_t i = 0; i < map->count; i++) {
        pb__pair__init(&pairs[i]);
        pairs[i].key = map->pairs[i].key;
        pairs[i].value = map->pairs[i].value;
        pointers[i] = &pairs[i];
    }
    return pointers;
}

void pairs_to_map(Pb__Pair *const *pairs, size_t count, struct string_map *map) {
    for (size_t i = 0; i < count; i++)
        string_map_set(map, pairs[i]->key, pairs[i]->value);
}

Pb__Time pb_time(int64_t ns) {
    Pb__Time time = PB__TIME__INIT;
    time.seconds = ns / SECOND_NS;
    time.nanos = (int32_t)(ns % SECOND_NS);
    return time;
}

int64_t pb_time_ns(const Pb__Time *time) {
    if (!time || time->seconds < 0 || time->nanos < 0)
        return 0;
    return MIN(time->seconds, (INT64_MAX - INT32_MAX) / SECOND_NS) * SECOND_NS + time->nanos;
}

void pb_pack(struct buf *out, const ProtobufCMessage *message) {
    uint8_t *to = buf_reserve(out, protobuf_c_message_get_packed_size(message) + 1);
    out->len += protobuf_c_message_pack(message, to);
}

void *pb_copy(const ProtobufCMessage *message) {
    AUTO_BUF struct buf packed = {0};
    pb_pack(&packed, message);
    void *copy = protobuf_c_message_unpack(message->descriptor, NULL, packed.len, packed.memory);
    if (!copy)
        abort(); /* out of memory */
    return copy;
}
