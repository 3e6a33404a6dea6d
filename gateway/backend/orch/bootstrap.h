/* Who may bootstrap the ACLs, and the file in data_dir that allows it once more. */
#pragma once

#include "gateway/core/endpoint.h"

/* Passes the operator: on the server's machine, or with the secret that the server was given. */
MUST_USE int bootstrap_check_caller(const struct call *call, const char *secret, struct error *err);
/* Fails, with Nomad's words, unless the file holds `reset_index`. */
MUST_USE int bootstrap_reset_check(const struct server_config *config, int64_t reset_index,
                                   struct error *err);
/* A used file must go: a restore numbers the records anew, and its index could match again. */
void bootstrap_reset_remove(const struct server_config *config);
