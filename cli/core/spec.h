/* The files that commands are given.
 *
 * A spec file holds one named object, in HCL or JSON, read as the blocks of a job file are. A
 * member may also be spelled as the API does. Errors start with "file:line:column: ". */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "model/job/schema.h"

struct spec_format {
    const char *noun;
    const struct job_field *schema;
    /* Called when each top-level item has been added to `spec`, to check or convert it. */
    int (*finish_item)(const struct hcl_item *item, json_t *spec, struct error *err);
    bool is_known_by_id; /* it needs an id, instead of a name */
};

/* `path` must outlive the result; "-" is standard input. */
MUST_USE struct hcl_item *spec_load(const char *path, struct error *err);
/* The object in the API's form. Warnings are printed. */
MUST_USE json_t *spec_read(const struct spec_format *format, struct hcl_item *file,
                           struct error *err);

/* What errors call the file at `path`. */
const char *input_name(const char *path);
/* Appends a text file without its byte-order mark; "-" is standard input. */
MUST_USE int input_read(const char *path, struct buf *out, struct error *err);
