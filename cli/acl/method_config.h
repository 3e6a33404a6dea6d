/* The -config of an auth method. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* `source` is JSON, "@FILE", or "-" for standard input. No error quotes a value, which may be the
 * client secret. */
MUST_USE json_t *method_config_read(const char *source, struct error *err);
