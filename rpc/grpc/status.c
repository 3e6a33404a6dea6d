#include "rpc/grpc/status.h"

#include <ctype.h>

#include "base/base64.h"
#include "base/text.h"

void grpc_status_set(struct grpc_status *status, enum grpc_code code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    text_copy(status->message, sizeof(status->message), message);
    status->code = code;
    status->known = true;
}

/* gRPC requires a broken escape to be passed on as it is, not refused. */
static void read_message(struct grpc_status *status, const char *text) {
    AUTO_BUF struct buf plain = {0};
    for (; *text; text++) {
        uint8_t byte = (uint8_t)*text;
        if (byte == '%' && isxdigit((uint8_t)text[1]) && isxdigit((uint8_t)text[2])) {
            byte = (uint8_t)strtoul((char[]){text[1], text[2], 0}, NULL, 16);
            text += 2;
        }
        buf_append(&plain, span_of(&byte, 1));
    }
    text_copy(status->message, sizeof(status->message), buf_text(&plain));
}

static void read_details(struct grpc_status *status, const char *text) {
    AUTO_FREE char *padded = xasprintf("%s%.*s", text, (int)(-strlen(text) % 4), "===");
    buf_clear(&status->details);
    if (!base64_decode(&status->details, span_of_text(padded)))
        buf_clear(&status->details);
}

void grpc_status_read(struct grpc_status *status, const char *name, const char *value) {
    int64_t code;
    if (text_equal(name, "grpc-status")) {
        bool valid = text_to_int(value, GRPC_OK, GRPC_UNAUTHENTICATED, &code);
        status->code = valid ? (enum grpc_code)code : GRPC_UNKNOWN;
        status->known = true;
    } else if (text_equal(name, "grpc-message")) {
        read_message(status, value);
    } else if (text_equal(name, "grpc-status-details-bin")) {
        read_details(status, value);
    } else if (text_equal(name, ":status") && !text_equal(value, "200")) {
        grpc_status_set(status, GRPC_UNKNOWN, "HTTP status %s in place of a gRPC reply", value);
    }
}

void grpc_status_write(const struct grpc_status *status, struct strings *trailers) {
    strings_add(trailers, "grpc-status");
    strings_adopt(trailers, xasprintf("%d", status->code));
    if (*status->message) {
        AUTO_BUF struct buf escaped = {0};
        for (const uint8_t *at = (const uint8_t *)status->message; *at; at++) {
            bool is_inner_space = *at == ' ' && escaped.len && at[1];
            bool is_plain = is_inner_space || (*at > ' ' && *at <= '~' && *at != '%');
            buf_printf(&escaped, is_plain ? "%c" : "%%%02X", *at);
        }
        strings_add(trailers, "grpc-message");
        strings_add(trailers, buf_text(&escaped));
    }
    if (status->details.len) {
        AUTO_BUF struct buf encoded = {0};
        base64_encode(&encoded, buf_span(&status->details));
        const char *padded = buf_text(&encoded);
        strings_add(trailers, "grpc-status-details-bin");
        strings_adopt(trailers, xstrndup(padded, strcspn(padded, "=")));
    }
}

static enum grpc_code code_of(enum error_code code) {
    switch (code) {
    case ERR_INVALID:
        return GRPC_INVALID_ARGUMENT;
    case ERR_DENIED:
        return GRPC_PERMISSION_DENIED;
    case ERR_NOT_FOUND:
    case ERR_GONE:
        return GRPC_NOT_FOUND;
    case ERR_CONFLICT:
        return GRPC_FAILED_PRECONDITION;
    case ERR_TOO_LARGE:
    case ERR_FULL:
        return GRPC_RESOURCE_EXHAUSTED;
    case ERR_METHOD:
    case ERR_UNSUPPORTED:
        return GRPC_UNIMPLEMENTED;
    case ERR_UNAVAILABLE:
        return GRPC_UNAVAILABLE;
    default:
        return GRPC_INTERNAL;
    }
}

struct grpc_status grpc_status_of_error(const struct error *err) {
    struct grpc_status status = {0};
    grpc_status_set(&status, code_of(err->code), "%s", err->message);
    return status;
}

void grpc_status_deinit(struct grpc_status *status) {
    buf_clear(&status->details);
}
