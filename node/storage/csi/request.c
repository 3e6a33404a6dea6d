#include "node/storage/csi/request.h"

#include <ctype.h>

#include "base/text.h"
#include "model/job/volumes.h"

/* A shorter secret is redacted only as a whole word: "ro" is a mount flag, but also a part of
 * "error". */
#define MIN_SECRET_IN_WORD_BYTES 4
#define MAX_STATUS_BYTES sizeof(((struct grpc_status *)NULL)->message)

struct csi_request {
    const struct csi_method *method;
    const struct strings *sensitive;
    struct grpc_call *call;
    csi_done_fn *done;
    void *ctx;
};

static void *own_part(struct draft *draft, void *part) {
    vec_push(&draft->parts, part);
    return part;
}

void draft_clear(struct draft *draft) {
    VEC_EACH (void, part, &draft->parts)
        free(part);
    vec_clear(&draft->parts);
    strings_clear(&draft->sensitive);
}

void *draft_message(struct draft *draft, const ProtobufCMessageDescriptor *type) {
    void *message = own_part(draft, xmalloc(type->sizeof_message));
    protobuf_c_message_init(type, message);
    return message;
}

void *draft_array(struct draft *draft, size_t count) {
    return own_part(draft, xcalloc(count + 1, sizeof(void *)));
}

Pb__Pair **draft_map(struct draft *draft, const struct string_map *map, size_t *count) {
    *count = map->count;
    return own_part(draft, pairs_from_map(map));
}

static void add_sensitive(struct strings *sensitive, const char *text) {
    if (*text && !strings_contain(sensitive, text))
        strings_add(sensitive, text);
}

static void add_secret_values(struct strings *sensitive, const struct string_map *secrets) {
    for (size_t i = 0; i < secrets->count; i++)
        add_sensitive(sensitive, secrets->pairs[i].value);
}

/* A plugin may take "user=a,password=b" apart before it quotes it. */
static void add_mount_flag(struct strings *sensitive, const char *flag) {
    AUTO_FREE char *copy = xstrdup(flag);
    for (char *rest = copy, *option; (option = strsep(&rest, ","));) {
        const char *equals = strchr(option, '=');
        add_sensitive(sensitive, option);
        add_sensitive(sensitive, equals ? equals + 1 : "");
    }
}

void sensitive_add_volume(struct strings *sensitive, const struct csi_volume *volume) {
    add_secret_values(sensitive, &volume->secrets);
    if (volume->mount_options)
        VEC_EACH (const char, flag, &volume->mount_options->flags)
            add_mount_flag(sensitive, flag);
}

Pb__Pair **draft_secrets(struct draft *draft, const struct string_map *secrets, size_t *count) {
    add_secret_values(&draft->sensitive, secrets);
    return draft_map(draft, secrets, count);
}

Csi__Capability *draft_capability(struct draft *draft, const struct csi_volume *volume,
                                  const char *access_mode, const char *attachment_mode) {
    Csi__Capability *capability = draft_message(draft, &csi__capability__descriptor);
    capability->access_mode = draft_message(draft, &csi__number__descriptor);
    for (int i = 0; csi_access_modes[i]; i++)
        if (text_equal(csi_access_modes[i], access_mode))
            capability->access_mode->value = i + 1;
    if (!text_equal(attachment_mode, ATTACHMENT_FILE_SYSTEM)) {
        capability->block = draft_message(draft, &pb__empty__descriptor);
        return capability;
    }
    capability->file_system = draft_message(draft, &csi__file_system__descriptor);
    if (volume->mount_options) {
        capability->file_system->type = volume->mount_options->fs_type;
        capability->file_system->flags = volume->mount_options->flags.items;
        capability->file_system->n_flags = volume->mount_options->flags.count;
    }
    return capability;
}

/* How many bytes from `at` belong to `secret`. The text may have been cut in the middle of it. */
static size_t secret_len_at(const char *text, size_t text_len, size_t at, const char *secret) {
    size_t len = strlen(secret), left = text_len - at;
    bool was_cut = text_len + 4 >= MAX_STATUS_BYTES; /* at a whole character */
    if (len > left)
        return was_cut && memcmp(text + at, secret, left) == 0 ? left : 0;
    if (memcmp(text + at, secret, len) != 0)
        return 0;
    bool in_word = (at && isalnum((uint8_t)text[at - 1])) || isalnum((uint8_t)text[at + len]);
    return in_word && len < MIN_SECRET_IN_WORD_BYTES ? 0 : len;
}

char *redact(const struct strings *sensitive, const char *text) {
    char cleaned[MAX_STATUS_BYTES];
    text_copy(cleaned, sizeof(cleaned), text);
    AUTO_BUF struct buf out = {0};
    for (size_t at = 0, len = strlen(cleaned), redacted_until = 0; at < len; at++) {
        bool was_redacted = at < redacted_until;
        VEC_EACH (const char, secret, sensitive) {
            size_t end = at + secret_len_at(cleaned, len, at, secret);
            redacted_until = MAX(redacted_until, end);
        }
        if (at >= redacted_until)
            buf_append(&out, span_of(cleaned + at, 1));
        else if (!was_redacted)
            buf_append(&out, span_of_text(REDACTED));
    }
    return text_printable(buf_text(&out));
}

static const struct {
    const char *name;
    enum error_code code;
} meanings[] = {
    [GRPC_CANCELLED] = {"cancelled", ERR_UNKNOWN_OUTCOME},
    [GRPC_UNKNOWN] = {"unknown error", ERR_FAILED},
    [GRPC_INVALID_ARGUMENT] = {"invalid argument", ERR_INVALID},
    [GRPC_DEADLINE_EXCEEDED] = {"deadline exceeded", ERR_UNKNOWN_OUTCOME},
    [GRPC_NOT_FOUND] = {"not found", ERR_NOT_FOUND},
    [GRPC_ALREADY_EXISTS] = {"already exists", ERR_CONFLICT},
    /* Not ERR_DENIED, which would blame the user's token. */
    [GRPC_PERMISSION_DENIED] = {"not permitted", ERR_FAILED},
    [GRPC_RESOURCE_EXHAUSTED] = {"resource exhausted", ERR_FAILED},
    [GRPC_FAILED_PRECONDITION] = {"failed precondition", ERR_CONFLICT},
    [GRPC_ABORTED] = {"aborted", ERR_UNAVAILABLE},
    [GRPC_OUT_OF_RANGE] = {"out of range", ERR_INVALID},
    [GRPC_UNIMPLEMENTED] = {"unimplemented", ERR_UNSUPPORTED},
    [GRPC_INTERNAL] = {"internal error", ERR_FAILED},
    [GRPC_UNAVAILABLE] = {"unavailable", ERR_UNAVAILABLE},
    [GRPC_DATA_LOSS] = {"data loss", ERR_FAILED},
    [GRPC_UNAUTHENTICATED] = {"unauthenticated", ERR_FAILED},
};

static void status_to_error(const struct csi_request *request, const struct grpc_status *status,
                            struct error *err) {
    AUTO_FREE char *cleaned = redact(request->sensitive, status->message);
    if (status->unsent)
        error_set(err, ERR_UNAVAILABLE, "the plugin cannot be reached: %s", cleaned);
    else if (status->cut_off)
        error_set(err, ERR_UNKNOWN_OUTCOME, "the plugin did not answer: %s", cleaned);
    else if (status->code == GRPC_ABORTED && request->method->lists)
        error_set(err, ERR_INVALID, "the plugin no longer knows the page token: %s", cleaned);
    else
        error_set(err, meanings[status->code].code, "%s (%s)", cleaned,
                  meanings[status->code].name);
}

static void on_answered(void *ctx, const void *reply, const struct grpc_status *status) {
    AUTO_FREE struct csi_request *request = ctx;
    struct error err;
    bool is_done = reply || (status->code == GRPC_NOT_FOUND && request->method->deletes);
    if (!is_done)
        status_to_error(request, status, &err);
    request->done(request->ctx, reply, is_done ? NULL : &err);
}

struct csi_request *csi_request_send(struct grpc_connection *connection,
                                     const struct csi_method *method, const void *message,
                                     const struct strings *sensitive, uint64_t timeout_ms,
                                     csi_done_fn *done, void *ctx) {
    struct csi_request *request = NEW(struct csi_request);
    *request = (struct csi_request){method, sensitive, .done = done, .ctx = ctx};
    request->call = grpc_call(connection, &method->grpc, message, timeout_ms, on_answered, request);
    return request;
}

void csi_request_cancel(struct csi_request *request) {
    if (request)
        grpc_call_cancel(request->call);
    free(request);
}
