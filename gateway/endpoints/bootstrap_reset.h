/* The file by which whoever can write to a server's data_dir allows one more ACL bootstrap. */
#pragma once

#include "gateway/config.h"

/* Fails, with Nomad's words, unless the file holds `reset_index`. */
MUST_USE int bootstrap_reset_check(const struct server_config *config, int64_t reset_index,
                                   struct error *err);
/* A used file must go: a restore numbers the records anew, and its index could match again. */
void bootstrap_reset_remove(const struct server_config *config);
