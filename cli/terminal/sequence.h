/* Splits what a program writes to a terminal into characters and control sequences, as a terminal
 * in UTF-8 does. A sequence may be spread over any number of calls. */
#pragma once

#include "base/buf.h"

#define SEQUENCE_MAX_BYTES 256
#define SEQUENCE_MAX_NUMBERS 32
#define ESC "\033"
#define CSI ESC "["

enum sequence_kind {
    SEQUENCE_NONE,      /* unfinished, cancelled or too long */
    SEQUENCE_CHARACTER, /* printable; U+FFFD for what is not UTF-8 */
    SEQUENCE_CONTROL,   /* of C0 */
    SEQUENCE_ESCAPE,    /* `text` is what follows ESC */
    SEQUENCE_CSI,       /* `text` is what follows CSI */
    SEQUENCE_OSC,       /* `text` is the start of the string */
};

/* Starts zeroed. */
struct sequence_reader {
    enum {
        READING_TEXT,
        READING_ESCAPE,
        READING_CSI,
        READING_OSC,
        READING_STRING, /* DCS, SOS, PM or APC */
    } state;
    char text[SEQUENCE_MAX_BYTES + 1];
    size_t len;
    bool is_too_long;
    uint8_t character[4], character_len, bytes_missing;
};

/* Takes bytes off `input` until something is whole, and says what. A character is in `character`,
 * and a control in its first byte. A control of C1 is read as its form with ESC. */
enum sequence_kind sequence_read(struct sequence_reader *reader, struct span *input);
bool sequence_is_unfinished(const struct sequence_reader *reader);

struct csi {
    char name[4];                      /* all but the numbers: "m", "?h", " q" */
    int numbers[SEQUENCE_MAX_NUMBERS]; /* 0 where one is left out; what follows a ':' is skipped */
    bool has_parts[SEQUENCE_MAX_NUMBERS], ends_in_zero[SEQUENCE_MAX_NUMBERS];
    size_t count; /* at least 1 */
};

/* False unless `text` is well formed. */
MUST_USE bool csi_parse(const char *text, struct csi *csi);
