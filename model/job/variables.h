/* A job file's variables and locals, and the "${...}" that refer to them or call file(). */
#pragma once

#include "hcl/hcl.h"

#define VARIABLE_PREFIX "NOMAD_VAR_"

/* What a job file gets from outside. Each source of variables overrules those before it. */
struct job_inputs {
    struct string_map environment; /* by the variable's name, without VARIABLE_PREFIX */
    struct vec files;              /* of hcl_item: those of -var-file */
    struct string_map flags;       /* -var */
    /* Appends a file of bounded size, for file(). NULL where a job file may read none. */
    int (*read_file)(const char *path, struct buf *out, struct error *err);
};

void job_inputs_clear(struct job_inputs *inputs);

/* Starts zeroed. */
struct scope {
    const struct job_inputs *inputs;
    json_t *variables, *locals; /* by name; a local is expanded at each use */
    bool is_constant; /* nothing is evaluated: a "${...}" stays for the node, or is an error */
    size_t expanded_bytes;
};

/* Reads the file's `variable`, `variables` and `locals` blocks. `inputs` must outlive the scope. */
MUST_USE int scope_load(struct scope *scope, struct hcl_item *file, const struct job_inputs *inputs,
                        struct strings *warnings, struct error *err);
void scope_deinit(struct scope *scope);
/* Replaces var.x, local.x and file(...) in the item and in all that it holds. Other references,
 * such as ${NOMAD_TASK_DIR}, stay for the node. */
MUST_USE int scope_expand(struct scope *scope, struct hcl_item *item, struct error *err);
