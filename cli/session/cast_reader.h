/* Reads asciicast v2, event by event, from a file or from a server. */
#pragma once

#include "cli/session/pages.h"

struct cast_reader {
    const char *name;
    int fd; /* negative when reading from a server */
    struct pages pages;
    struct buf unread;
    size_t line_number;
    json_t *line;
    bool is_of_pipe; /* its lines end without a carriage return */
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
