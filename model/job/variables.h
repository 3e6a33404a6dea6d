/* A job file's variables and locals, and the "${...}" that refer to them. */
#pragma once

#include "hcl/hcl.h"

/* Starts zeroed. */
struct scope {
    json_t *variables, *locals; /* by name; a local is expanded at each use */
    size_t expanded_bytes;
};

/* Reads the file's `variable`, `variables` and `locals` blocks. `given` overrules the defaults. */
MUST_USE int scope_load(struct scope *scope, struct hcl_item *file, const struct string_map *given,
                        struct error *err);
void scope_deinit(struct scope *scope);
/* Replaces var.x and local.x in the item and in all that it holds. Other references, such as
 * ${NOMAD_TASK_DIR}, stay for the node. */
MUST_USE int scope_expand(struct scope *scope, struct hcl_item *item, struct error *err);
