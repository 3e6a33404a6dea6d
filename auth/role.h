/* The role that a certificate's names give its holder. A role is never a user's rights. */
#pragma once

#include "base/vec.h"

enum role {
    ROLE_NONE,
    ROLE_NODE,           /* client.<this region>.nomad */
    ROLE_SERVER,         /* server.<this region>.nomad */
    ROLE_FOREIGN_SERVER, /* server.<another region>.nomad */
};

/* `names` are the certificate's DNS names and common name. A certificate that names "global" and
 * another region belongs only to the other, since `nomad tls` adds "global" to every
 * certificate. */
enum role role_from_names(const struct strings *names, const char *region);
/* Whether they name a node of some region, and no server. */
bool names_are_only_a_nodes(const struct strings *names);
