/* The CLI's client for an agent's HTTP API. */
#pragma once

#include <jansson.h>

#include "cli/core/command.h"
#include "cli/core/saved_login.h"
#include "http/client.h"

#define API_TIMEOUT_MS 60000

/* From flags, else ORCH_* variables, else their NOMAD_* twins. Strings that are not set are "". */
struct api {
    struct address address;
    SSL_CTX *tls;            /* NULL for http:// */
    const char *server_name; /* NULL for the address's host */
    char *path_prefix;       /* of an address such as https://host/orch; no slash at its end */
    const char *token, *region, *namespace, *filter;
    struct saved_login *login; /* where `token` is from, if no flag or variable gives one */
    /* Set only on a copy that is made for particular requests. */
    const char *csi_secrets; /* "k=v,k2=v2"; may be NULL */
    int extra_timeout_ms;
};

MUST_USE int api_init(struct api *api, const struct invocation *invocation, struct error *err);
void api_deinit(struct api *api);
/* The variable that gives a token, or NULL. */
const char *api_token_variable(void);

/* Fills in the address, the TLS settings and the token's header. The caller clears the headers. */
void api_prepare(const struct api *api, struct http_fetch_request *request);
/* A request's target, to free: `path` may have a query, to which region, namespace and filter are
 * added. */
char *api_target(const struct api *api, const char *path);
/* Each sets `err` to what went wrong and what to do about it, and returns -1. The first is for a
 * request that got no response, the second for an error response. */
int api_connection_error(const struct api *api, const struct error *cause, struct error *err);
int api_response_error(const struct api *api, const struct http_response *response,
                       struct error *err);
