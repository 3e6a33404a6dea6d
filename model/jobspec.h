/* Job files. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

/* Turns a job file, HCL or JSON (with or without the {"Job": ...} wrapper), into Nomad's JSON for
 * job_admit. `variables` holds the values of -var. Errors start with "file:line:column: ". */
MUST_USE json_t *jobspec_parse(const char *filename, struct span text,
                               const struct string_map *variables, struct strings *warnings,
                               struct error *err);
