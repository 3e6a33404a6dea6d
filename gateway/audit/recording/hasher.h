/* Names each finished recording's hash in the audit log. The hash is of the export, because that is
 * what an auditor can get, and it is the same whichever servers hold the parts. The server that
 * stored a session's end does it. Until it has, <data_dir>/unhashed/<session ID> reminds it. */
#pragma once

#include "gateway/core/server.h"

struct hasher *hasher_start(struct server *server);
/* Before the audit log and the recordings are closed. */
void hasher_stop(struct hasher *hasher);
