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

struct hcl_item;
struct job_field;

/* For other files in the same style: adds one item of a `block` that `schema` describes to `into`.
 */
MUST_USE int jobspec_read_item(const struct job_field *schema, const struct hcl_item *block,
                               struct hcl_item *item, json_t *into, struct strings *warnings,
                               struct error *err);
