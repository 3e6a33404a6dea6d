#pragma once

#include "base/text.h"
#include "base/vec.h"
#include "model/exec/session.h"
#include "net/address.h"
#include "net/tls.h"
#include "rpc/pool.h"
#include "store/view.h"

struct remote_region {
    char *name;
    struct strings servers; /* RPC addresses */
    bool is_nomad;
    bool allows_tls;       /* false for plain links, even if the agent's other ones have TLS */
    struct tls_files tls;  /* with an empty ca_file, links are like the agent's other ones */
    char *tls_server_name; /* empty for server.<name>.nomad */
    enum shim_policy shim;
    char *token_file; /* or empty */
    struct strings person_methods;
    bool passes_http;
    struct strings http_servers; /* may start with "http://"; empty for the hosts of `servers` */
    int64_t http_max_conns;      /* that each Nomad server takes from one address */
};

/* An entry of `http_servers` without its scheme. */
static inline const char *http_server_authority(const char *text) {
    return text_after(text, "http://") ?: text_after(text, "https://") ?: text;
}

struct recording_config {
    bool terminals, pipes, input;
    bool ends_session_on_failure;
    int64_t retention_ns, max_bytes; /* for this server's disk */
    const char *archive_url;         /* NULL for none */
};

struct connection_limits {
    int64_t http_per_client, unauthenticated;    /* 0 for no limit */
    int64_t http_handshake_ns, rpc_handshake_ns; /* 0 for 30 s */
};

/* Of the live sessions that one server keeps; 0 for no limit. */
struct session_limits {
    int64_t per_token, per_node;
};

struct access_request_config {
    int64_t max_duration_ns;
    char *webhook_url; /* a secret; or empty */
};

/* Borrowed from the agent's settings, which outlive the server. No string is NULL. */
#define AUDIT_TO_STDOUT "/dev/stdout"

struct server_config {
    const char *name, *region, *datacenter;
    struct store_config store;
    struct address http, rpc;                     /* to listen on; port 0 picks a free one */
    struct address http_advertise, rpc_advertise; /* port 0 for the one listened on */
    const struct tls_files *tls;
    bool tls_http, tls_rpc, verify_https_client;
    bool acl_enabled;
    bool insecure;                    /* where nothing would judge a caller, admits everybody */
    uid_t sudo_uid;                   /* of whoever started the agent with sudo; else 0 */
    const char *bootstrap_token_file; /* or empty */
    const struct strings *allowed_origins; /* such as "https://ops.example.com" */
    const struct strings *allowed_hosts;   /* further names for Host, when ACLs are off */
    struct connection_limits connection_limits;
    int64_t heartbeat_grace_ns;       /* a node with no link for this long is down */
    bool is_gateway;                  /* its own region is a Nomad cluster */
    bool has_nomads_ca;               /* `tls` trusts the CA of that cluster */
    int64_t max_staleness_ns;         /* for how long it serves while the store is unreachable */
    struct vec remote_regions;        /* may include this region, if that is Nomad's */
    const char *authoritative_region; /* of global tokens; empty for none */
    int64_t gc_threshold_ns;          /* finished work is forgotten after this long */
    const struct strings *trusted_proxies;
    const char *audit_file; /* absolute; or AUDIT_TO_STDOUT */
    struct session_terms session_terms;
    struct session_limits session_limits;
    int64_t session_history_ns, session_history_count; /* of ended sessions */
    struct recording_config recording;
    struct access_request_config access_requests;
};
