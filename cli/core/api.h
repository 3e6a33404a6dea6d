/* The CLI's client for an agent's HTTP API. */
#pragma once

#include <jansson.h>

#include "cli/core/command.h"
#include "cli/core/saved_login.h"
#include "http/location.h"
#include "net/tls.h"

#define API_TIMEOUT_MS 60000

/* From flags, else ORCH_* variables, else their NOMAD_* twins. Strings that are not set are "". */
struct api {
    struct location agent;   /* with no target; its credentials may be from ORCH_HTTP_AUTH */
    char *socket_path;       /* of a unix:// address, or NULL */
    struct api_tls *tls;     /* shared by copies */
    const char *server_name; /* NULL for the address's host */
    char *path_prefix;       /* of an address such as https://host/orch; no slash at its end */
    const char *token, *region, *namespace, *filter;
    struct saved_login *login; /* where `token` is from, if no flag or variable gives one */
    /* Set only on a copy that is made for particular requests. */
    const char *csi_secrets; /* "k=v,k2=v2"; may be NULL */
    int extra_timeout_ms;
    const struct location *routed_like; /* goes to a proxy only if that would; may be NULL */
};

MUST_USE int api_init(struct api *api, const struct invocation *invocation, struct error *err);
void api_deinit(struct api *api);
/* The variable that gives a token, or NULL. */
const char *api_token_variable(void);

/* The agent's address for a message, with no password. To free. */
char *api_name(const struct api *api);
/* Where `orch login` keeps this agent's token; see saved_login_path. */
char *api_login_path(const struct api *api);

enum api_peer {
    PEER_AGENT,
    PEER_PROXY,    /* may also have a certificate of one of the system's CAs */
    PEER_STRANGER, /* is not shown the client certificate */
    PEER_KINDS,
};

/* Made on first use, and owned by `api`. */
MUST_USE SSL_CTX *api_tls_for(const struct api *api, enum api_peer peer, struct error *err);
/* A request's target, to free: `path` may have a query, to which region, namespace and filter are
 * added. */
char *api_target(const struct api *api, const char *path);
