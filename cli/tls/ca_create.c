#include "base/id.h"
#include "cli/core/commands.h"
#include "cli/tls/identity.h"

#define DEFAULT_DAYS 1825

static int create(const struct invocation *invocation, struct error *err) {
    /* Each CA gets a unique name, so that an old and a new CA can be trusted side by side. */
    AUTO_FREE char *id = id_new();
    AUTO_FREE char *name = xasprintf("orch CA %s", id);
    struct identity_request request = {.common_name = flag_string(invocation, "common-name", name),
                                       .days = DEFAULT_DAYS};
    CLEANUP(identity_deinit) struct identity ca = {0};
    if (flag_int(invocation, "days", 1, MAX_DAYS, &request.days, err) < 0 ||
        identity_make(&ca, &request, err) < 0)
        return -1;
    return identity_save(&ca, CA_STEM, err);
}

const struct command tls_ca_create_command = {
    .name = "tls ca create",
    .summary = "Create a certificate authority.",
    .details = "Writes " CA_STEM ".pem, which every agent and user needs, and\n" CA_STEM
               "-key.pem. Whoever has that key can pose as a server: keep it off\nthe agents.\n",
    .flags =
        (const struct flag[]){
            {"days", FLAG_STRING, "N", "How long it is valid. The default is 1825."},
            {"common-name", FLAG_STRING, "NAME", "Its name."},
            {0},
        },
    .run = create,
};
