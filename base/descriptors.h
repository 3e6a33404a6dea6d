/* The process's file descriptors. The last few are kept from new work, so that what runs can still
 * write its files and make its links again. */
#pragma once

#include "base/error.h"

#define DESCRIPTORS_KEPT_FROM_WORK 64
/* The difference is for links between agents, and for telling callers why they are refused. */
#define DESCRIPTORS_KEPT_FROM_CONNECTIONS 32

size_t descriptors_limit(void);
/* Fails with ERR_FULL unless `kept` are free. `who` starts the message. */
MUST_USE int descriptors_check(size_t kept, const char *who, struct error *err);
