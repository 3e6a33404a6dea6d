#include "auth/capability.h"

#include <stddef.h>

#define CAPABILITY_ROW(constant, ...) [constant] = {__VA_ARGS__},

const struct capability_row capability_rows[CAP_COUNT] = {CAPABILITIES(CAPABILITY_ROW)};
