/* Reads a recording as asciicast v2: page by page from a server, or event by event from a server or
 * a file. */
#pragma once

#include "cli/core/api.h"

/* The exit status when a recording lacks a part. */
#define STATUS_INCOMPLETE 2

/* Set all but `page`. `id` may be a prefix. */
struct pages {
    const struct api *api;
    const char *id;
    bool is_transcript; /* of text, in place of asciicast */
    json_t *page;       /* the latest */
};

void pages_deinit(struct pages *pages);
/* Returns 1 and the next page's text, valid until the next call; 0 at the end; or -1. */
MUST_USE int pages_next(struct pages *pages, struct span *text, struct error *err);

struct cast_reader {
    const char *name;
    int fd; /* negative when reading from a server */
    struct pages pages;
    struct buf unread;
    size_t line_number;
    json_t *line;
    bool is_of_pipe; /* recorded without a terminal, so lines lack carriage returns */
};

struct cast_event {
    double seconds;
    const char *code;
    struct span text; /* with a NUL after it */
};

/* `name` is a file if one exists or it has a dot or a slash, and otherwise a session. Reads the
 * header. Deinit the reader even on failure. */
MUST_USE int cast_reader_init(struct cast_reader *reader, const struct api *api, const char *name,
                              struct error *err);
void cast_reader_deinit(struct cast_reader *reader);
/* Returns 1 and an event that is valid until the next call; 0 at the end; or -1. */
MUST_USE int cast_reader_next(struct cast_reader *reader, struct cast_event *event,
                              struct error *err);
