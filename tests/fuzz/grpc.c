/* What a plugin sends. The input is a byte that picks the type, a line of JSON, and then framed
 * messages. A schema among them is applied to that JSON. */
#include "node/task/plugin/driver.pb-c.h"
#include "node/task/plugin/schema.h"
#include "rpc/grpc/message.h"
#include "rpc/grpc/types.h"
#include "tests/fuzz/wire.h"

#define MAX_MESSAGE_BYTES (2 * KIB)

static const ProtobufCMessageDescriptor *const types[] = {
    &schema__spec__descriptor,     &pb__status__descriptor,       &pb__time__descriptor,
    &drv__exec_input__descriptor,  &drv__exec_output__descriptor, &drv__start__descriptor,
    &drv__fingerprint__descriptor,
};

struct reader {
    struct wire wire;
    const ProtobufCMessageDescriptor *type;
    const json_t *settings;
    struct buf *reframed;
};

static void use(const struct reader *reader, const void *message) {
    struct error err;
    if (reader->type == &pb__time__descriptor) {
        assert(pb_time_ns(message) >= 0);
    } else if (reader->type == &schema__spec__descriptor && json_is_object(reader->settings)) {
        json_auto_t *applied = schema_apply(message, reader->settings, &err);
        if (!applied)
            check_error(&err);
    }
}

static size_t on_data(void *ctx, struct span data) {
    struct reader *reader = ctx;
    struct span rest = data;
    struct error err;
    void *message;
    if (grpc_message_take(&rest, reader->type, MAX_MESSAGE_BYTES, &message, &err) < 0) {
        check_error(&err);
        buf_printf(reader->reframed, "<%s>", err.message);
        channel_close(&reader->wire.channel);
    } else if (message) {
        grpc_message_append(reader->reframed, message);
        use(reader, message);
    } else {
        assert(rest.len == data.len && data.len < MAX_MESSAGE_BYTES + 5);
    }
    grpc_message_free(message);
    return data.len - rest.len;
}

static void run(struct reader reader, struct span input) {
    static const struct channel_events events = {.on_data = on_data};
    channel_listen(&reader.wire.channel, &events, &reader);
    wire_feed(&reader.wire, input);
    channel_close(&reader.wire.channel);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    const ProtobufCMessageDescriptor *type = types[take_byte(&input) % ARRAY_SIZE(types)];
    struct span line = take_line(&input);
    json_auto_t *settings = json_loadb((const char *)line.data, line.len, 0, NULL);
    AUTO_BUF struct buf whole = {0}, cut = {0};
    run((struct reader){wire_make(WHOLE), type, settings, &whole}, input);
    run((struct reader){wire_make(piece_bytes_for(input)), type, NULL, &cut}, input);
    assert(same_content(&whole, &cut));
    return 0;
}
