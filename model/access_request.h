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

/* Ends with NULL. */
extern const char *const access_request_state_names[];

/* How a request came into a state. The server that stored the step announces it. */
struct access_step {
    enum access_request_state state;
    int64_t time_ns, duration_ns;
    char *server_id;
    char *accessor_id, *token_name, *person, *person_name, *source; /* empty if time ran out */
    char *comment;
};

struct access_request {
    struct stamp stamp;
    char *id, *region, *namespace, *job_id;
    char *person, *person_name, *accessor_id; /* who asks */
    char *reason;
    int64_t duration_ns; /* as asked, and once it is approved, as granted */
    enum access_request_state state;
    int64_t create_time_ns;
    int64_t expiration_time_ns; /* set when it is approved */
    struct vec steps;           /* oldest first; at most three */
};

DECLARE_RECORD(access_step)
DECLARE_RECORD(access_request)

static inline bool access_request_is_in_force(const struct access_request *request,
                                              int64_t now_ns) {
    return request->state == REQUEST_APPROVED && now_ns < request->expiration_time_ns;
}

/* Nothing more will become of it. */
static inline bool access_request_is_over(const struct access_request *request) {
    return request->state > REQUEST_APPROVED;
}

/* When a request that is not over runs out. It waits for an answer as long as a grant may last. */
int64_t access_request_deadline_ns(const struct access_request *request, int64_t max_duration_ns);
/* Moves the request into the step's state, and keeps a copy of the step. */
void access_request_add_step(struct access_request *request, const struct access_step *step);
/* The step into that state, or NULL. */
const struct access_step *access_request_step(const struct access_request *request,
                                              enum access_request_state state);
/* Who took the step, for people to read, to free. Takes NULL. */
char *access_step_author(const struct access_step *step);
/* As the API shows it, without its steps. */
json_t *access_request_render(const struct access_request *request);
