/* The commands of records that are known by a name and have a description. */
#pragma once

#include "cli/core/api.h"
#include "cli/core/output.h"

struct named_kind {
    const char *noun, *if_none;
    const char *list_path, *item_path, *write_path; /* formats; `item_path` takes the name */
    const struct column *fields;
};

extern const struct flag description_flags[];

/* Each returns a command's result. The name is the first argument. */
int named_apply(const struct named_kind *kind, const struct api *api,
                const struct invocation *invocation, struct error *err);
int named_list(const struct named_kind *kind, const struct api *api,
               const struct invocation *invocation, struct error *err);
int named_show(const struct named_kind *kind, const struct api *api,
               const struct invocation *invocation, struct error *err);
int named_delete(const struct named_kind *kind, const struct api *api,
                 const struct invocation *invocation, struct error *err);
/* Stores the whole `record`, with the -description if one is given. */
int named_write(const struct named_kind *kind, const struct api *api,
                const struct invocation *invocation, json_t *record, struct error *err);
