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

/* The protocol wants a broken escape kept, not refused. */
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

void grpc_status_deinit(struct grpc_status *status) {
    buf_clear(&status->details);
}
