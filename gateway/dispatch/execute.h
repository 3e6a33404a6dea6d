/* Runs a row's handler on this server's view. Each run judges the caller and looks up the row's
 * object anew: a read runs again when a blocking query wakes, and a write after a conflict. */
#pragma once

#include "gateway/core/endpoint.h"

/* Ends with call_answer, at once or later. */
void execute_on_view(struct call *call);
