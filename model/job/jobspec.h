/* Job files. */
#pragma once

#include "model/job/variables.h"

/* Turns a job file, HCL or JSON (with or without the {"Job": ...} wrapper), into Nomad's JSON for
 * job_admit. Errors start with "file:line:column: ". If it can be read on after one, all that is
 * wrong or unsupported in it is added to `refusals`, and the error sums those up. */
MUST_USE json_t *jobspec_parse(const char *filename, struct span text,
                               const struct job_inputs *inputs, struct strings *warnings,
                               struct strings *refusals, struct error *err);

struct job_field;

/* For other files in the same style: adds one item of a `block` that `schema` describes to `into`.
 */
MUST_USE int jobspec_read_item(const struct job_field *schema, const struct hcl_item *block,
                               struct hcl_item *item, json_t *into, struct strings *warnings,
                               struct error *err);
