#include "cli/terminal/sequence.h"

#define BELL 0x07
#define CANCEL 0x18
#define SUBSTITUTE 0x1a
#define DELETE 0x7f
#define MAX_NUMBER 65535

static void begin(struct sequence_reader *reader, int state) {
    reader->state = state;
    reader->len = 0;
    reader->is_too_long = false;
}

static void add(struct sequence_reader *reader, uint8_t byte) {
    reader->is_too_long |= reader->len == SEQUENCE_MAX_BYTES;
    if (!reader->is_too_long)
        reader->text[reader->len++] = (char)byte;
}

static enum sequence_kind end(struct sequence_reader *reader, enum sequence_kind kind) {
    reader->text[reader->len] = '\0';
    reader->state = READING_TEXT;
    return reader->is_too_long && kind != SEQUENCE_OSC ? SEQUENCE_NONE : kind;
}

/* ESC ends whatever is under way. */
static enum sequence_kind read_escape_character(struct sequence_reader *reader) {
    enum sequence_kind kind =
        reader->state == READING_OSC ? end(reader, SEQUENCE_OSC) : SEQUENCE_NONE;
    begin(reader, READING_ESCAPE);
    return kind;
}

static enum sequence_kind read_after_escape(struct sequence_reader *reader, uint8_t byte) {
    if (!reader->len && strchr("[]PX^_", byte)) {
        begin(reader, byte == '[' ? READING_CSI : byte == ']' ? READING_OSC : READING_STRING);
        return SEQUENCE_NONE;
    }
    add(reader, byte);
    return byte < '0' ? SEQUENCE_NONE : end(reader, SEQUENCE_ESCAPE);
}

static enum sequence_kind read_ascii(struct sequence_reader *reader, uint8_t byte) {
    reader->character[0] = byte;
    reader->character_len = 1;
    if (byte == (uint8_t)*ESC)
        return read_escape_character(reader);
    if (byte == CANCEL || byte == SUBSTITUTE)
        return end(reader, SEQUENCE_NONE);
    if (reader->state == READING_OSC && byte == BELL)
        return end(reader, SEQUENCE_OSC);
    if (reader->state == READING_OSC && byte)
        add(reader, byte);
    if (reader->state >= READING_OSC || byte == DELETE)
        return SEQUENCE_NONE;
    if (byte < ' ')
        return SEQUENCE_CONTROL;
    if (reader->state == READING_TEXT)
        return SEQUENCE_CHARACTER;
    if (reader->state == READING_ESCAPE)
        return read_after_escape(reader, byte);
    add(reader, byte);
    return byte < '@' ? SEQUENCE_NONE : end(reader, SEQUENCE_CSI);
}

static enum sequence_kind end_character(struct sequence_reader *reader) {
    if (reader->character[0] == 0xc2 && reader->character[1] < 0xa0) {
        enum sequence_kind ended = read_escape_character(reader);
        return ended ? end(reader, ended) : read_after_escape(reader, reader->character[1] - 0x40);
    }
    if (reader->state >= READING_OSC)
        return SEQUENCE_NONE;
    reader->state = READING_TEXT;
    return SEQUENCE_CHARACTER;
}

static enum sequence_kind replace_character(struct sequence_reader *reader) {
    static const uint8_t replacement[] = {0xef, 0xbf, 0xbd};
    memcpy(reader->character, replacement, sizeof(replacement));
    reader->character_len = sizeof(replacement);
    reader->bytes_missing = 0;
    return end_character(reader);
}

/* A form that is longer than it need be could hide a control. */
static bool continues_character(const struct sequence_reader *reader, uint8_t byte) {
    uint8_t first = reader->character_len == 1 ? reader->character[0] : 0;
    return byte >= (first == 0xe0   ? 0xa0
                    : first == 0xf0 ? 0x90
                                    : 0x80) &&
           byte <= (first == 0xed   ? 0x9f
                    : first == 0xf4 ? 0x8f
                                    : 0xbf);
}

static enum sequence_kind read_byte(struct sequence_reader *reader, struct span *input) {
    uint8_t byte = *input->data;
    if (reader->bytes_missing && !continues_character(reader, byte))
        return replace_character(reader);
    span_take(input, 1);
    if (reader->bytes_missing) {
        reader->character[reader->character_len++] = byte;
        return --reader->bytes_missing ? SEQUENCE_NONE : end_character(reader);
    }
    if (byte < 0x80)
        return read_ascii(reader, byte);
    if (byte < 0xc2 || byte > 0xf4)
        return replace_character(reader);
    reader->character[0] = byte;
    reader->character_len = 1;
    reader->bytes_missing = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    return SEQUENCE_NONE;
}

enum sequence_kind sequence_read(struct sequence_reader *reader, struct span *input) {
    enum sequence_kind kind = SEQUENCE_NONE;
    while (input->len && !kind)
        kind = read_byte(reader, input);
    return kind;
}

bool sequence_is_unfinished(const struct sequence_reader *reader) {
    return reader->state != READING_TEXT || reader->bytes_missing;
}

bool csi_parse(const char *text, struct csi *csi) {
    *csi = (struct csi){.count = 1};
    size_t named = 0;
    if (*text >= '<' && *text <= '?')
        csi->name[named++] = *text++;
    for (; *text >= '0' && *text <= ';'; text++) {
        size_t at = csi->count - 1;
        if (*text == ';' && csi->count++ == SEQUENCE_MAX_NUMBERS)
            return false;
        if (*text == ';')
            continue;
        csi->has_parts[at] |= *text == ':';
        csi->ends_in_zero[at] = *text == '0';
        if (!csi->has_parts[at])
            csi->numbers[at] = MIN(csi->numbers[at] * 10 + (*text - '0'), MAX_NUMBER);
    }
    if (*text >= ' ' && *text < '0')
        csi->name[named++] = *text++;
    csi->name[named] = *text;
    return *text >= '@' && !text[1];
}
