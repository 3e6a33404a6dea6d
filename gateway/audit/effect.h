/* Decides which calls are audited. What is not known to be harmless counts as a change. */
#pragma once

#include "gateway/core/endpoint.h"

enum effect {
    EFFECT_NONE,   /* not audited as a call */
    EFFECT_READ,   /* of logs, files or variables */
    EFFECT_CHANGE, /* waits until its line is on disk */
    EFFECT_STOP,   /* a change that only revokes or stops, and waits for nothing */
};

enum effect effect_of_row(const struct endpoint *row);
/* Of a request to Nomad's HTTP API, by its clean path. */
enum effect effect_of_request(const char *method, const char *path);
