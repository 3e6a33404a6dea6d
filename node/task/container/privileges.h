#pragma once

#include "node/task/user.h"

/* Becomes the user for good, with no capability, no way to gain one, and the seccomp filter. */
MUST_USE int privileges_drop(const struct user *user, struct error *err);
