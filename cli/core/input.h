/* Files that a command is given. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* What errors call the file at `path`. */
const char *input_name(const char *path);
/* Appends a text file without its byte-order mark; "-" is standard input. */
MUST_USE int input_read(const char *path, struct buf *out, struct error *err);
