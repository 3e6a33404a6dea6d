/* A server of SFTP version 3, for the files that this process can reach. It blocks, so it runs in a
 * process of its own. It loads nothing and looks up no user, so that process may be in a root that
 * it does not trust. */
#pragma once

#include "base/error.h"

/* Serves until `input` ends. Relative paths and "~" start in the working directory. */
MUST_USE int sftp_serve(int input, int output, struct error *err);
