/* What a caller's connection proves about them, whatever token they bring. */
#pragma once

#include "gateway/core/config.h"
#include "gateway/core/principal.h"
#include "net/channel.h"

#define ONLY_A_COMPANION                                                                           \
    "Permission denied: to a gateway, a client certificate is only a companion's"

/* `link` is an accepted link. */
struct origin origin_of_link(const struct channel *link, const struct server_config *config);
/* Refuses an HTTPS caller who shows the certificate of any region's companion. */
MUST_USE int origin_check_certificate(const struct channel *link,
                                      const struct server_config *config, struct error *err);

/* These decide whether a caller may come in where no ACLs would judge them, and say how to get in.
 */
MUST_USE int origin_check_without_acls(const struct origin *origin,
                                       const struct server_config *config, struct error *err);
/* `lends_certificate` if the gateway's link to Nomad has TLS. */
MUST_USE int origin_check_for_gateway(const struct origin *origin,
                                      const struct server_config *config, bool lends_certificate,
                                      struct error *err);
