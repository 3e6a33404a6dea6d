/* A provider's claims, as an auth method's mappings show them to binding rules. */
#pragma once

#include "auth/auth_method.h"

/* Returns {"value": {NAME: text}, "list": {NAME: [text]}}, without the claims that are absent. */
MUST_USE json_t *claims_map(const struct auth_method_config *config, const json_t *claims,
                            struct error *err);
