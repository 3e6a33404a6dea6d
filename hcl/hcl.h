/* A reader for HCL, and for its JSON form, as settings, jobs and policies use it. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

#define HCL_MAX_BYTES MIB
#define HCL_MAX_DEPTH 32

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
    /* The items of a block, in order. Also the members of an object, and the objects in a list. */
    struct vec body;
    bool is_json;       /* of a file */
    struct vec derived; /* private: the blocks that hcl_blocks derived from this item */
};

/* Reads HCL, or JSON if the text starts with '{'. "${...}" in a string is kept as it is written.
 * `filename` must outlive the result. Errors start with "file:line:column: ". */
MUST_USE struct hcl_item *hcl_parse(const char *filename, struct span text, struct error *err);
/* The same for HCL 2, which job files use. A name, a call or any other expression, such as `var.x`,
 * is read as the string "${var.x}", and a number's leading zeros mean nothing. */
MUST_USE struct hcl_item *hcl_parse_with_references(const char *filename, struct span text,
                                                    struct error *err);
/* One value, read in that way. Errors name `source` as the file. */
MUST_USE json_t *hcl_parse_expression(const char *source, struct span text, struct error *err);
/* The length of the bracket that starts `text`, what it holds and the bracket that closes it; 0 if
 * none does. */
size_t hcl_bracketed_length(const char *text);
/* A decimal number, which may have leading zeros. NULL for other text. */
json_t *hcl_number(struct span text);
void hcl_free(struct hcl_item *item);
void hcl_freep(struct hcl_item **item);

/* In JSON and in `name = { ... }`, a block looks like an object, so the caller says when it expects
 * blocks. Adds to `blocks` the blocks that `item` stands for, each with exactly `label_count`
 * labels and a body. They belong to the file; clear only the vector. */
MUST_USE int hcl_blocks(struct hcl_item *item, size_t label_count, struct vec *blocks,
                        struct error *err);

enum hcl_type {
    HCL_STRING,     /* a number or a bool becomes its text */
    HCL_BOOL,       /* "true" is also read */
    HCL_INT,        /* "5" is also read */
    HCL_DURATION,   /* "30s" becomes nanoseconds */
    HCL_STRINGS,    /* a list */
    HCL_STRING_MAP, /* a block or an object */
    HCL_OBJECT,     /* a block or an object; as in Nomad, blocks inside become lists of objects */
};

/* The item's value as that type: a new reference. */
MUST_USE json_t *hcl_value(struct hcl_item *item, enum hcl_type type, struct error *err);
/* A string, number or bool as text, to free. NULL for anything else. */
char *hcl_scalar_text(const json_t *value);

/* "file:line:column: message", to free. */
PRINTF(2) char *hcl_message(const struct hcl_item *item, const char *format, ...);
/* An ERR_INVALID that starts with the item's position. Returns -1. */
PRINTF(3) int hcl_error(const struct hcl_item *item, struct error *err, const char *format, ...);
