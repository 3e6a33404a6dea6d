/* Finding the volumes that a command line means. */
#pragma once

#include "cli/volume/type.h"

/* Ends with NULL. */
extern const struct volume_type *const volume_types[];

MUST_USE const struct volume_type *volume_type_named(const char *name, struct error *err);
/* The type of an entry from volume_list or volume_find. */
const struct volume_type *volume_type_of(const json_t *entry);
/* Gives a volume that is not a host volume its "Type", so that its JSON is a spec file. */
void volume_mark(json_t *volume, const struct volume_type *type);

/* The type that the flags ask for, or NULL for any. */
MUST_USE int volume_type_of_flags(const struct invocation *invocation,
                                  const struct volume_type **type, struct error *err);
/* Here and in volume_find, a NULL `type` means all types. A type that the token may not list, or
 * that the filter does not fit, is then skipped, unless every type fails. */
MUST_USE json_t *volume_list(const struct api *api, const struct invocation *invocation,
                             const struct volume_type *type, const char *prefix, struct error *err);
/* The entry that the first argument names, or else the one whose ID starts with it. */
MUST_USE json_t *volume_find(const struct api *api, const struct invocation *invocation,
                             const struct volume_type *type, struct error *err);

/* The ID of the node that `given` is the start of, to free. */
MUST_USE char *volume_node_id(const struct api *api, const char *given, struct error *err);
