/* The CLI's client for an agent's HTTP API. */
#pragma once

#include <jansson.h>

#include "cli/command.h"
#include "http/client.h"

/* From flags, else ORCH_* variables, else their NOMAD_* twins. Strings that are not set are "". */
struct api {
    struct address address;
    SSL_CTX *tls;            /* NULL for http:// */
    const char *server_name; /* NULL for the address's host */
    char *path_prefix;       /* of an address such as https://host/orch; no slash at its end */
    const char *token, *region, *namespace;
};

MUST_USE int api_init(struct api *api, const struct invocation *invocation, struct error *err);
void api_deinit(struct api *api);
