/* A reader for HCL, and for its JSON form, as settings, jobs and policies use it. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

#define HCL_MAX_BYTES MIB

struct hcl_position {
    const char *file;
    int line, column;
};

/* An attribute (`name = value`) or a block (`name "label" { ... }`). A file is a block with no
 * name. */
struct hcl_item {
    char *name;
    struct hcl_position position;
    json_t *value;         /* NULL for a block */
    struct strings labels; /* of a block */
    struct vec body;       /* of a block: its items, in order */
};

/* Reads HCL, or JSON if the text starts with '{'. "${...}" in a string is kept as it is written.
 * `filename` must outlive the result. Errors start with "file:line:column: ". */
MUST_USE struct hcl_item *hcl_parse(const char *filename, struct span text, struct error *err);
void hcl_free(struct hcl_item *item);
void hcl_freep(struct hcl_item **item);

/* JSON, and `name = { ... }`, do not say what is a block: the reader of a format knows. Adds to
 * `blocks` the blocks that `item` stands for, each with exactly `label_count` labels and a body.
 * They belong to the file; clear only the vector. */
MUST_USE int hcl_blocks(struct hcl_item *item, size_t label_count, struct vec *blocks,
                        struct error *err);

/* An ERR_INVALID that starts with the item's position. Returns -1. */
PRINTF(3) int hcl_error(const struct hcl_item *item, struct error *err, const char *format, ...);
