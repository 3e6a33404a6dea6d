#include "rpc/grpc/message.h"

#define PREFIX_BYTES 5 /* a flag for compression, and the length */
#define MAX_STACK_BYTES (128 * KIB)

/* protobuf-c recurses into nested messages without a limit, but allocates at each level. */
static void *allocate_unless_deep(void *first_frame, size_t size) {
    uintptr_t depth = (uintptr_t)first_frame - (uintptr_t)__builtin_frame_address(0);
    return depth > MAX_STACK_BYTES ? NULL : xmalloc(size);
}

static void release(void *first_frame, void *memory) {
    free(memory);
}

void grpc_message_append(struct buf *out, const ProtobufCMessage *message) {
    size_t len = protobuf_c_message_get_packed_size(message);
    uint8_t *to = buf_reserve(out, PREFIX_BYTES + len);
    store_be(to, PREFIX_BYTES, len);
    out->len += PREFIX_BYTES + protobuf_c_message_pack(message, to + PREFIX_BYTES);
}

int grpc_message_take(struct span *input, const ProtobufCMessageDescriptor *type, size_t max_bytes,
                      void **message, struct error *err) {
    *message = NULL;
    if (input->len < PREFIX_BYTES)
        return 0;
    if (input->data[0])
        return error_set(err, ERR_PROTOCOL, "a message is compressed, which was not offered");
    size_t len = load_be(input->data + 1, PREFIX_BYTES - 1);
    if (len > max_bytes)
        return error_set(err, ERR_TOO_LARGE, "a message of %zu bytes is past the limit of %zu", len,
                         max_bytes);
    if (input->len - PREFIX_BYTES < len)
        return 0;
    span_take(input, PREFIX_BYTES);
    ProtobufCAllocator shallow = {allocate_unless_deep, release, __builtin_frame_address(0)};
    *message = protobuf_c_message_unpack(type, &shallow, len, span_take(input, len).data);
    return *message ? 0 : error_set(err, ERR_PROTOCOL, "a message is no valid %s", type->name);
}

void grpc_message_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}
