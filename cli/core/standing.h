/* What the agent makes of the token in use. */
#pragma once

#include "cli/core/api.h"

/* The answer of /v1/access/self; NULL from an agent that gives none. Warns of a faulty policy. */
json_t *standing_read(const struct api *api);
/* Whether a request about the token itself failed because the token has expired or is deleted. */
bool is_dead_token_error(const struct error *err);
/* After a failure: "run orch login" and why, if the saved token is no good any more; else NULL. */
const char *standing_advice(const struct api *api);
