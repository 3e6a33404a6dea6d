/* The language of templates, and the syntax of one that sets variables. No I/O. Errors name a line,
 * and quote none of the text but the names of functions. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

#define MAX_TEMPLATE_BYTES (4 * MIB) /* of the text, and of the result */

struct template_scope {
    const char *left, *right;                            /* the delimiters; empty for {{ and }} */
    const char *(*look_up)(void *ctx, const char *name); /* for `env`; NULL stands for "" */
    void *ctx;
};

/* Of Go's text/template: text, comments, trim markers, a string, and `env` with a string. Appends
 * the result to `out`. Anything else is refused by name. */
MUST_USE int template_render(const char *text, const struct template_scope *scope, struct buf *out,
                             struct error *err);
/* Adds the variables of lines such as `export KEY="value" # comment`, as Nomad reads them. */
MUST_USE int env_file_parse(const char *text, struct string_map *variables, struct error *err);
