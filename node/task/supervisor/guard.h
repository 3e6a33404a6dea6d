/* The parent of a supervisor whose task runs on the host, where no container holds its processes
 * together. If the supervisor is killed, the guard inherits them all and kills them. */
#pragma once

#include "base/error.h"

/* Forks, and returns only in the child, which goes on as the supervisor. `title` is the
 * argument "supervise", which the guard overwrites. */
MUST_USE int guard_start(char *title, struct error *err);
