#include "copy/sftp_request.h"

#include <limits.h>

#define TYPE_EXTENDED 200
#define HAS_EXTENSIONS 0x80000000U /* among attributes */

const struct sftp_form sftp_forms[SFTP_OPERATION_COUNT] = {
    [SFTP_INIT] = {1, .fields = ""},
    [SFTP_OPEN] = {3, .fields = "pfa"},
    [SFTP_CLOSE] = {4, .fields = "h"},
    [SFTP_READ] = {5, .fields = "hol"},
    [SFTP_WRITE] = {6, .fields = "hod"},
    [SFTP_LSTAT] = {7, .fields = "p"},
    [SFTP_FSTAT] = {8, .fields = "h"},
    [SFTP_SETSTAT] = {9, .fields = "pa"},
    [SFTP_FSETSTAT] = {10, .fields = "ha"},
    [SFTP_OPENDIR] = {11, .fields = "p"},
    [SFTP_READDIR] = {12, .fields = "h"},
    [SFTP_REMOVE] = {13, .fields = "p"},
    [SFTP_MKDIR] = {14, .fields = "pa"},
    [SFTP_RMDIR] = {15, .fields = "p"},
    [SFTP_REALPATH] = {16, .fields = "p"},
    [SFTP_STAT] = {17, .fields = "p"},
    [SFTP_RENAME] = {18, .fields = "pn"},
    [SFTP_READLINK] = {19, .fields = "p"},
    [SFTP_SYMLINK] = {20, .fields = "pn"}, /* OpenSSH's order, which is the draft's reversed */
    [SFTP_POSIX_RENAME] = {TYPE_EXTENDED, "pn", "posix-rename@openssh.com", "1"},
    [SFTP_STATVFS] = {TYPE_EXTENDED, "p", "statvfs@openssh.com", "2"},
    [SFTP_FSTATVFS] = {TYPE_EXTENDED, "h", "fstatvfs@openssh.com", "2"},
    [SFTP_HARDLINK] = {TYPE_EXTENDED, "pn", "hardlink@openssh.com", "1"},
    [SFTP_FSYNC] = {TYPE_EXTENDED, "h", "fsync@openssh.com", "1"},
    [SFTP_LSETSTAT] = {TYPE_EXTENDED, "pa", "lsetstat@openssh.com", "1"},
    [SFTP_LIMITS] = {TYPE_EXTENDED, "", "limits@openssh.com", "1"},
    [SFTP_EXPAND_PATH] = {TYPE_EXTENDED, "p", "expand-path@openssh.com", "1"},
    [SFTP_HOME_DIRECTORY] = {TYPE_EXTENDED, "p", "home-directory", "1"},
};

struct cursor {
    struct span rest;
    bool has_failed;
};

static struct span take(struct cursor *cursor, size_t len) {
    cursor->has_failed |= len > cursor->rest.len;
    return span_take(&cursor->rest, cursor->has_failed ? 0 : len);
}

static uint64_t take_number(struct cursor *cursor, size_t width) {
    struct span bytes = take(cursor, width);
    return load_be(bytes.data, bytes.len);
}

static uint32_t take_word(struct cursor *cursor) {
    return (uint32_t)take_number(cursor, sizeof(uint32_t));
}

static struct span take_string(struct cursor *cursor) {
    return take(cursor, take_word(cursor));
}

static struct span check_path(struct cursor *cursor, struct span path) {
    cursor->has_failed |= path.len >= PATH_MAX || memchr(path.data, 0, path.len);
    return path;
}

static struct sftp_handle take_handle(struct cursor *cursor) {
    struct cursor inner = {.rest = take_string(cursor)};
    struct sftp_handle handle = {.slot = (uint8_t)take_number(&inner, 1)};
    handle.opened_at = take_number(&inner, sizeof(uint64_t));
    handle.path = check_path(cursor, inner.rest);
    cursor->has_failed |= inner.has_failed;
    return handle;
}

static struct sftp_attributes take_attributes(struct cursor *cursor) {
    struct sftp_attributes attributes = {.present = take_word(cursor)};
    if (attributes.present & SFTP_HAS_SIZE)
        attributes.size = take_number(cursor, sizeof(uint64_t));
    if (attributes.present & SFTP_HAS_OWNER) {
        attributes.uid = take_word(cursor);
        attributes.gid = take_word(cursor);
    }
    if (attributes.present & SFTP_HAS_MODE)
        attributes.mode = take_word(cursor) & 07777;
    if (attributes.present & SFTP_HAS_TIMES) {
        attributes.accessed = take_word(cursor);
        attributes.modified = take_word(cursor);
    }
    uint64_t strings = attributes.present & HAS_EXTENSIONS ? UINT64_C(2) * take_word(cursor) : 0;
    for (; strings && !cursor->has_failed; strings--)
        take_string(cursor);
    return attributes;
}

static void take_field(struct cursor *cursor, char field, struct sftp_request *request) {
    switch (field) {
    case 'p':
        request->path = check_path(cursor, take_string(cursor));
        break;
    case 'n':
        request->new_path = check_path(cursor, take_string(cursor));
        break;
    case 'h':
        request->handle = take_handle(cursor);
        break;
    case 'f':
        request->open_flags = take_word(cursor);
        break;
    case 'a':
        request->attributes = take_attributes(cursor);
        break;
    case 'o':
        request->position = take_number(cursor, sizeof(uint64_t));
        break;
    case 'l':
        request->length = take_word(cursor);
        break;
    default:
        request->data = take_string(cursor);
    }
}

static enum sftp_operation find_operation(uint8_t type, struct span extension) {
    for (enum sftp_operation each = SFTP_INIT; each < SFTP_OPERATION_COUNT; each++) {
        const struct sftp_form *form = &sftp_forms[each];
        if (form->type == type &&
            (!form->extension || (strlen(form->extension) == extension.len &&
                                  memcmp(form->extension, extension.data, extension.len) == 0)))
            return each;
    }
    return SFTP_UNKNOWN;
}

struct sftp_request sftp_request_parse(struct span packet) {
    struct cursor cursor = {.rest = packet};
    take(&cursor, SFTP_LENGTH_BYTES);
    struct sftp_request request = {.type = (uint8_t)take_number(&cursor, 1)};
    request.id = take_word(&cursor);
    request.extension = request.path = request.new_path = request.handle.path = span_of_text("");
    if (request.type == TYPE_EXTENDED)
        request.extension = take_string(&cursor);
    request.operation = find_operation(request.type, request.extension);
    for (const char *field = sftp_forms[request.operation].fields ?: ""; *field; field++)
        take_field(&cursor, *field, &request);
    if (cursor.has_failed)
        request.operation = SFTP_MALFORMED;
    return request;
}

static bool is_write(const uint8_t *head) {
    return head[SFTP_LENGTH_BYTES] == sftp_forms[SFTP_WRITE].type;
}

ssize_t sftp_packet_size(const uint8_t *head, struct error *err) {
    size_t length = load_be(head, SFTP_LENGTH_BYTES);
    size_t limit = is_write(head) ? SFTP_MAX_PACKET_BYTES : SFTP_MAX_REQUEST_BYTES;
    if (!length || length > limit)
        return error_set(err, ERR_INVALID,
                         "an SFTP packet of type %d has 1 to %zu bytes, and not %zu",
                         head[SFTP_LENGTH_BYTES], limit, length);
    return (ssize_t)(SFTP_LENGTH_BYTES + length);
}

static bool is_whole(const struct sftp_follower *follower) {
    return follower->size && follower->packet.len == follower->size;
}

/* Returns whether the packet has that many bytes now. */
static bool fill(struct buf *packet, struct span *data, size_t len) {
    buf_append(packet, span_take(data, len - packet->len));
    return packet->len == len;
}

int sftp_follow(struct sftp_follower *follower, struct span *data, struct span *packet,
                struct error *err) {
    *packet = span_of_text("");
    if (is_whole(follower))
        sftp_follower_deinit(follower);
    follower->skip -= span_take(data, follower->skip).len;
    if (!follower->size) {
        if (!fill(&follower->packet, data, SFTP_HEAD_BYTES))
            return 0;
        const uint8_t *head = buf_span(&follower->packet).data;
        ssize_t size = sftp_packet_size(head, err);
        if (size < 0)
            return -1;
        if (is_write(head)) {
            buf_clear(&follower->packet);
            follower->skip = (size_t)size - SFTP_HEAD_BYTES;
            return 0;
        }
        follower->size = (size_t)size;
    }
    if (fill(&follower->packet, data, follower->size))
        *packet = buf_span(&follower->packet);
    return 0;
}

void sftp_follower_place(const struct sftp_follower *follower, struct buf *out) {
    if (follower->skip) { /* the head of a write that has just that much left */
        uint8_t head[SFTP_HEAD_BYTES] = {[SFTP_LENGTH_BYTES] = sftp_forms[SFTP_WRITE].type};
        store_be(head, SFTP_LENGTH_BYTES, follower->skip + 1);
        buf_append(out, span_of(head, sizeof(head)));
    } else if (!is_whole(follower)) {
        buf_append(out, buf_span(&follower->packet));
    }
}

void sftp_follower_deinit(struct sftp_follower *follower) {
    buf_clear(&follower->packet);
    *follower = (struct sftp_follower){0};
}
