/* HCL's type expressions, such as list(map(string)), and its conversions of values to them. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/vec.h"

struct value_type;

/* An empty text means `any`. Fails with ERR_PROTOCOL: types come from plugins. */
MUST_USE struct value_type *value_type_parse(const char *text, struct error *err);
void value_type_freep(struct value_type **type);

/* A new value of that type; null is of every type. An error starts with the path of the part at
 * fault, which is `path` or beneath it. */
MUST_USE json_t *value_convert(const struct value_type *type, const json_t *value, const char *path,
                               struct error *err);

/* "path.name", to free. */
char *value_path(const char *path, const char *name);
/* Fails at the first key of `object` that is not one of `names`. */
MUST_USE int value_check_keys(const json_t *object, const struct strings *names, const char *path,
                              struct error *err);
/* A copy of the array with only the first of equal items. */
json_t *value_without_repeats(const json_t *array);
