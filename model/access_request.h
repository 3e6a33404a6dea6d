/* A person's request for exec in one job, and the answer to it. */
#pragma once

#include "model/stamp.h"

enum access_request_state {
    REQUEST_PENDING,
    REQUEST_APPROVED,
    REQUEST_DENIED,
    REQUEST_REVOKED,
    REQUEST_EXPIRED,
};

struct access_request {
    struct stamp stamp;
    char *id, *region, *namespace, *job_id;
    char *person, *person_name, *accessor_id; /* who asks */
    char *reason;
    int64_t duration_ns;
    enum access_request_state state;
    int64_t create_time_ns;
    int64_t expiration_time_ns; /* set when it is approved */
};

DECLARE_RECORD(access_request)

static inline bool access_request_is_in_force(const struct access_request *request,
                                              int64_t now_ns) {
    return request->state == REQUEST_APPROVED && now_ns < request->expiration_time_ns;
}
