/* Checks that the records' validations share. `what` names the field in the error. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/vec.h"

#define MAX_NAME_BYTES 128

/* At most `max_bytes` of UTF-8 with no control character. May be empty. */
MUST_USE int check_text(const char *what, const char *text, size_t max_bytes, struct error *err);
/* Text that is not empty, fits MAX_NAME_BYTES and holds none of the `forbidden` characters. */
MUST_USE int check_name(const char *what, const char *name, const char *forbidden,
                        struct error *err);
/* A name made of ASCII letters, digits and the characters of `punctuation`. */
MUST_USE int check_identifier(const char *what, const char *name, const char *punctuation,
                              struct error *err);
MUST_USE int check_range(const char *what, int64_t value, int64_t min, int64_t max,
                         struct error *err);
/* Checks that `json` can be written in at most `max_bytes`, which also requires UTF-8. */
MUST_USE int check_size(const char *what, const json_t *json, size_t max_bytes, struct error *err);
/* A bounded map whose keys can be part of an environment variable's name. */
MUST_USE int check_map(const char *what, const struct string_map *map, struct error *err);
