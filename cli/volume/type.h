/* What differs between the types of volume. The commands find a type by its row in command.c. */
#pragma once

#include "cli/api.h"
#include "cli/output.h"
#include "cli/spec.h"

struct volume_type {
    const char *name; /* as in -type, a spec file and the routes */
    const struct spec_format *spec;
    const struct column *columns, *fields;
    /* Sends a spec to "create" or "register", and returns the volume as it is stored. */
    json_t *(*submit)(const struct api *api, const char *verb, json_t *spec, struct error *err);
    /* Waits until the volume can be used, and returns it. */
    json_t *(*await)(const struct api *api, const char *id, struct error *err);
    /* Adds the members that only `columns` and `fields` use. */
    void (*describe)(json_t *volume);
};

extern const struct volume_type host_volumes;
extern const struct spec_format host_volume_spec;
