/* The task that a host name means. The first session that starts picks the allocation, and all
 * later ones go there. */
#pragma once

#include "cli/core/api.h"

#define DEFAULT_HOST_SUFFIX "orch"
// clang-format off
#define HOST_SUFFIX_FLAG \
    {"suffix", FLAG_STRING, "NAME", "What host names end with, after a dot; by default orch."}
// clang-format on

struct destination {
    struct api api; /* a shallow copy, with the host name's namespace and region */
    struct string_map parts;
    json_t *fields;     /* that every start frame has */
    const void *picker; /* whose start is picking the allocation */
    bool is_picked, may_be_allocation;
};

/* Takes the host name from the command's argument. May ask the agent, and blocks then. Deinit it
 * even on failure. */
MUST_USE int destination_init(struct destination *destination, const struct api *api,
                              const struct invocation *invocation, struct error *err);
void destination_deinit(struct destination *destination);

/* New fields for a start frame of `who`. NULL while another's start is picking the allocation. */
json_t *destination_claim(struct destination *destination, const void *who);
/* With the fields of a started frame. */
void destination_settle(struct destination *destination, const json_t *started);
/* The session of `who` is over; `err` may be NULL. True if it never started and should claim again,
 * because the name has another meaning. */
bool destination_release(struct destination *destination, const void *who, const struct error *err);
