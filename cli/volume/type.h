/* What differs between the types of volume. The commands find a type by its row in find.c. */
#pragma once

#include "cli/core/api.h"
#include "cli/core/output.h"
#include "cli/core/spec.h"

struct volume_type {
    const char *name; /* as in -type, a spec file and the routes */
    const char *title;
    const char *handle_key; /* the member by which people know a volume */
    const struct spec_format *spec;
    const struct column *columns, *fields;
    /* Sends a spec to "create" or "register", and returns the volume as it is stored. */
    json_t *(*submit)(const struct api *api, const char *verb, json_t *spec, bool *is_update,
                      struct error *err);
    /* Says that it was `done`: "created", "registered" or "updated". */
    void (*announce)(const json_t *volume, const char *done);
    /* Waits until the volume can be used, and returns it. NULL if `submit` does. */
    json_t *(*await)(const struct api *api, const char *id, struct error *err);
    /* Adds the members that only `columns` and `fields` use. */
    void (*describe)(json_t *volume);
    /* What follows a volume's fields and allocations; may be NULL. */
    void (*print_more)(const struct invocation *invocation, const json_t *volume);
    json_t *(*delete)(const struct api *api, const struct invocation *invocation, const char *id,
                      struct error *err);
};

extern const struct volume_type host_volumes, csi_volumes;
extern const struct spec_format host_volume_spec, csi_volume_spec;
