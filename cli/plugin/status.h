#pragma once

#include "cli/core/api.h"

/* The list's entries for the CSI plugins whose IDs start with `prefix`. */
MUST_USE json_t *list_csi_plugins(const struct api *api, const char *prefix, struct error *err);
/* The entry with that ID, or else the only one that starts with it. */
MUST_USE json_t *find_csi_plugin(const struct api *api, const char *prefix, struct error *err);
/* Adds "ControllerHealth" and "NodeHealth", such as "1 of 2", to a plugin or one of its volumes. */
void describe_csi_health(json_t *object);
