/* What the commands of tokens, roles, auth methods and binding rules share. */
#pragma once

#include "cli/core/output.h"

/* A flag whose text becomes a member. A table of them ends with a zeroed row. */
struct text_flag {
    const char *flag, *key;
    bool is_required; /* for a new record */
};

/* Sets the members whose flags are given. */
void apply_text_flags(json_t *record, const struct invocation *invocation,
                      const struct text_flag *flags);
MUST_USE int require_text_flags(const struct invocation *invocation, const struct text_flag *flags,
                                struct error *err);
/* Fails unless the command line has one of the command's own flags that changes something. */
MUST_USE int require_a_change(const struct invocation *invocation, struct error *err);

/* Appends {key: value} for each of `values` that `links` lacks. */
void add_links(json_t *links, const char *key, const struct strings *values);
/* Unless -json is given, replaces the links under `key` with their names, in a record or in each of
 * a list. Returns `result`, which may be NULL. */
json_t *with_link_names(const struct invocation *invocation, json_t *result, const char *key);
