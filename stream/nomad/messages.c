#include "stream/nomad/messages.h"

#include "base/base64.h"
#include "base/record.h"
#include "rpc/wire.h"

/* A caller's message has a dozen values at most. */
#define MAX_STRUCTURE_BYTES (16 * KIB)

struct json_stdin {
    char *data;
    bool close;
};

struct json_size {
    int64_t height, width;
};

struct json_input {
    struct json_stdin *input;
    struct json_size *size;
    int64_t version;
    char *token;
};

static const struct field stdin_fields[] = {
    FIELD(json_stdin, data, "data", FIELD_STRING),
    FIELD(json_stdin, close, "close", FIELD_BOOL),
};
static const struct record_type stdin_type = RECORD_TYPE(json_stdin, stdin_fields);

static const struct field size_fields[] = {
    FIELD(json_size, height, "height", FIELD_INT),
    FIELD(json_size, width, "width", FIELD_INT),
};
static const struct record_type size_type = RECORD_TYPE(json_size, size_fields);

static const struct field input_fields[] = {
    FIELD(json_input, input, "stdin", FIELD_RECORD, .type = &stdin_type),
    FIELD(json_input, size, "tty_size", FIELD_RECORD, .type = &size_type),
    FIELD(json_input, version, "version", FIELD_INT),
    FIELD(json_input, token, "auth_token", FIELD_STRING),
};
static const struct record_type input_type = RECORD_TYPE(json_input, input_fields);

static void json_input_freep(struct json_input **message) {
    record_free(&input_type, *message);
}

static struct json_input *parse(struct span text, struct error *err) {
    if (json_parsed_size(text) > text.len + MAX_STRUCTURE_BYTES) {
        error_set(err, ERR_TOO_LARGE, "a message holds too many values");
        return NULL;
    }
    json_error_t syntax;
    json_auto_t *json = json_loadb((const char *)text.data, text.len, 0, &syntax);
    if (!json) {
        /* Not jansson's text: it quotes the input, which may be a token. */
        error_set(err, ERR_INVALID, "a message is not JSON at byte %d", syntax.position);
        return NULL;
    }
    return record_decode(&input_type, json, err);
}

static void set_size(struct nomad_input *input, int64_t rows, int64_t columns) {
    input->has_size = true;
    input->rows = (uint16_t)MIN(MAX(rows, 0), UINT16_MAX);
    input->columns = (uint16_t)MIN(MAX(columns, 0), UINT16_MAX);
}

/* Bulk input has this one spelling, and needs no tree. */
static bool read_plain_data(struct span text, struct buf *data) {
    struct span head = span_of_text("{\"stdin\":{\"data\":\""), tail = span_of_text("\"}}");
    text.len -= text.len && text.data[text.len - 1] == '\n';
    return text.len >= head.len + tail.len && memcmp(text.data, head.data, head.len) == 0 &&
           memcmp(text.data + text.len - tail.len, tail.data, tail.len) == 0 &&
           base64_decode(data, span_of(text.data + head.len, text.len - head.len - tail.len));
}

int nomad_input_from_json(struct span text, struct nomad_input *input, struct error *err) {
    if (read_plain_data(text, &input->data))
        return 0;
    CLEANUP(json_input_freep) struct json_input *message = parse(text, err);
    if (!message)
        return -1;
    if (message->size)
        set_size(input, message->size->height, message->size->width);
    if (!message->input)
        return 0;
    input->close = message->input->close;
    if (!base64_decode(&input->data, span_of_text(message->input->data)))
        return error_set(err, ERR_INVALID, "stdin.data is not base64");
    return 0;
}

void nomad_input_from_rpc(const json_t *message, struct nomad_input *input) {
    const json_t *in = json_object_get(message, "Stdin"), *data = json_object_get(in, "Data");
    const json_t *size = json_object_get(message, "TtySize");
    buf_append(&input->data, span_of(json_string_value(data), json_string_length(data)));
    input->close = json_bool_at(in, "Close");
    if (json_is_object(size))
        set_size(input, json_int_at(size, "Height"), json_int_at(size, "Width"));
}

void nomad_write_input(struct channel *stream, struct span data, bool close) {
    json_t *bytes = json_stringn_nocheck((const char *)data.data, data.len);
    rpc_write(stream, json_pack("{s{so sb}}", "Stdin", "Data", bytes, "Close", close));
}

char *nomad_handshake_token(struct span text, struct error *err) {
    CLEANUP(json_input_freep) struct json_input *message = parse(text, err);
    if (message && message->version != 1) {
        error_set(err, ERR_INVALID, "unexpected handshake value: %jd", (intmax_t)message->version);
        return NULL;
    }
    return message ? xstrdup(message->token) : NULL;
}

void nomad_output_to_json(const struct frame *frame, struct buf *out) {
    const char *stream = frame->stream == STREAM_STDERR ? "stderr" : "stdout";
    if (frame->type == FRAME_EXIT) {
        buf_printf(out, "{\"exited\":true,\"result\":{\"exit_code\":%d}}", frame->code);
    } else if (frame->type == FRAME_END) {
        buf_printf(out, "{\"%s\":{\"close\":true}}", stream);
    } else {
        buf_reserve(out, frame->data.len / 3 * 4 + 32);
        buf_printf(out, "{\"%s\":{\"data\":\"", stream);
        base64_encode(out, frame->data);
        buf_append(out, span_of_text("\"}}"));
    }
}

int nomad_message_error(const json_t *message, struct error *err) {
    const json_t *error = json_object_get(message, "Error");
    if (!json_is_object(error))
        return 0;
    int64_t code = json_int_at(error, "Code");
    rpc_error_parse(json_text_at(error, "Message"), err);
    if (code >= ERR_INVALID && code < ERR_FAILED)
        err->code = (enum error_code)code;
    return -1;
}

int nomad_output_from_rpc(const json_t *message, struct nomad_output *output, struct error *err) {
    if (nomad_message_error(message, err) < 0)
        return -1;
    json_auto_t *payload = json_loads(json_text_at(message, "Payload"), 0, NULL);
    if (!payload)
        return error_set(err, ERR_PROTOCOL, "a message from Nomad is not JSON");
    for (enum stream_id id = STREAM_STDOUT; id <= STREAM_STDERR; id++) {
        const json_t *stream = json_object_get(payload, id == STREAM_STDOUT ? "stdout" : "stderr");
        output->streams[id].close = json_bool_at(stream, "close");
        if (!base64_decode(&output->streams[id].data, span_of_text(json_text_at(stream, "data"))))
            return error_set(err, ERR_PROTOCOL, "output from Nomad is not base64");
    }
    const json_t *result = json_object_get(payload, "result");
    int64_t code = json_int_at(result, "exit_code");
    output->exited = json_bool_at(payload, "exited") && json_is_object(result);
    /* Cut to a byte, as an exit status is, a failure could become 0. */
    output->exit_code = code < 0 || code > UINT8_MAX ? UINT8_MAX : (int)code;
    return 0;
}

void nomad_output_clear(struct nomad_output *output) {
    for (size_t i = 0; i < ARRAY_SIZE(output->streams); i++)
        buf_clear(&output->streams[i].data);
}
