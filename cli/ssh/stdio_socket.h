/* Standard input and output as one socket, since libssh takes no pair of pipes. */
#pragma once

#include "base/error.h"

/* Returns a non-blocking socket, or -1. Two threads copy to and from it until the process ends. It
 * reads as ended once either of the standard descriptors has ended. */
MUST_USE int stdio_socket_open(struct error *err);
