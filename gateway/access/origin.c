#include "gateway/access/origin.h"

#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "auth/role.h"
#include "net/link.h"

#define LOCAL_USERS "root, the agent's own user and whoever started it with sudo, on its machine"

struct origin origin_of_link(const struct channel *link, const struct server_config *config) {
    struct origin origin = {0};
    AUTO_FREE char *fingerprint = link_peer_fingerprint(link);
    uid_t uid;
    if (fingerprint) {
        origin.trust = ORIGIN_CERTIFIED;
        snprintf(origin.name, sizeof(origin.name), "certificate %s", fingerprint);
    }
    if (!link_local_user(link, &uid))
        return origin;
    struct utsname machine;
    uname(&machine);
    snprintf(origin.name, sizeof(origin.name), "user %u on %s", uid, machine.nodename);
    if (uid == 0 || uid == geteuid())
        origin.trust = ORIGIN_AGENT_USER;
    else if (uid == config->sudo_uid)
        origin.trust = ORIGIN_SUDO_USER;
    return origin;
}

/* One of Nomad's own CA would open Nomad itself anyway. */
int origin_check_certificate(const struct channel *link, const struct server_config *config,
                             struct error *err) {
    CLEANUP(strings_clear) struct strings names = {0};
    if (!config->is_gateway || config->has_nomads_ca || !link_peer_names(link, &names) ||
        !names_are_only_a_nodes(&names))
        return 0;
    return error_set(err, ERR_DENIED, ONLY_A_COMPANION ". Callers need a cli certificate");
}

int origin_check_without_acls(const struct origin *origin, const struct server_config *config,
                              struct error *err) {
    if (origin->trust >= ORIGIN_SUDO_USER || config->insecure)
        return 0;
    return error_set(err, ERR_DENIED,
                     "Permission denied: ACLs are off, so the agent admits only " LOCAL_USERS
                     ", with no proxy between. Set acl { enabled = true }, or insecure = true to "
                     "admit everybody");
}

int origin_check_for_gateway(const struct origin *origin, const struct server_config *config,
                             bool lends_certificate, struct error *err) {
    /* A setting that lets a port go without TLS must not also give away Nomad's certificate. */
    if (origin->trust >= ORIGIN_CERTIFIED || (config->insecure && !lends_certificate))
        return 0;
    return error_set(err, ERR_DENIED,
                     "Permission denied: Nomad's ACLs are off, so the gateway admits only "
                     "callers with a verified client certificate, and " LOCAL_USERS
                     ". Turn Nomad's ACLs on, or set tls { verify_https_client = true }");
}
