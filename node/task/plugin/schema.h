/* Checks settings against the schema that a plugin gives, and applies its defaults. No I/O. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "node/task/plugin/schema.pb-c.h"

/* `body` is a `config` block as HCL_OBJECT reads it, or NULL for an empty one. The result is what
 * the plugin expects in msgpack. An error is ERR_INVALID and starts with the field's path, or
 * ERR_PROTOCOL if the schema is at fault. A NULL `spec` takes no settings, and gives JSON null. */
MUST_USE json_t *schema_apply(const Schema__Spec *spec, const json_t *body, struct error *err);
