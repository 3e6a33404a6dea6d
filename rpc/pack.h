/* msgpack in Nomad's dialect, to and from JSON values.
 *
 * Strings are bytes and need not be UTF-8. Go's binary times, at the places where Nomad's messages
 * have them, are RFC 3339 strings on the JSON side. A time anywhere else travels as that text.
 */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"

void pack_value(struct buf *out, const json_t *value);
/* For a value whose own keys are a user's, such as a plugin's configuration: it holds no time. */
void pack_opaque(struct buf *out, const json_t *value);

/* Reads values that arrive in pieces. Set `limit`, the most bytes in one value; zero the rest. */
struct unpacker {
    size_t limit;
    size_t scanned, owed, seen;
};

/* If `data` starts with a whole value, sets `*value` and returns its size. Returns 0 if more is
 * needed, and then wants the same bytes again with more behind them. Returns -1 for bad input. */
MUST_USE ssize_t unpack_next(struct unpacker *unpacker, struct span data, json_t **value,
                             struct error *err);
/* `data` must be exactly one value. */
MUST_USE json_t *unpack_whole(struct span data, size_t limit, struct error *err);
