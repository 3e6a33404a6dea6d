/* What a caller's connection proves about them, whatever token they bring. */
#pragma once

#include "gateway/core/config.h"
#include "net/channel.h"

/* Each includes those before it. */
enum origin_trust {
    ORIGIN_UNKNOWN,
    ORIGIN_CERTIFIED,  /* has a verified client certificate */
    ORIGIN_SUDO_USER,  /* on this machine, and started the agent with sudo */
    ORIGIN_AGENT_USER, /* on this machine, and is root or the agent's own user */
};

struct origin {
    enum origin_trust trust;
    char name[160]; /* "user 1000 on host1" or "certificate 3F:..."; empty if neither is known */
};

/* `link` is an accepted link. */
struct origin origin_of_link(const struct channel *link, const struct server_config *config);

/* Decides whether a caller may come in where no ACLs would judge them. `is_nomad` is for a Nomad
 * region, and `lends_certificate` if the link to it has TLS. The error says how to get in. */
MUST_USE int origin_check_without_acls(const struct origin *origin,
                                       const struct server_config *config, bool is_nomad,
                                       bool lends_certificate, struct error *err);
