/* A user's write to a volume: waits for earlier operations on it, records the intent, and answers
 * with the outcome that the worker (gateway/storage/host/worker.h) of any server writes. */
#pragma once

#include "gateway/core/endpoint.h"
#include "gateway/storage/host/intent.h"

/* Enough for a plugin's create that hangs, and for undoing it. */
#define VOLUME_REQUEST_TIMEOUT_MS 150000

/* Takes `spec`, in whose namespace the caller's rights have been checked, and answers the call. */
void volume_request(struct call *call, enum volume_verb verb, struct host_volume *spec,
                    bool is_forced);
