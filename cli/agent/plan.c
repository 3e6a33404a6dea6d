#include "cli/agent/plan.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/agent/table.h"
#include "model/check.h"
#include "model/node.h"

static const struct region_settings *find_region(const struct settings *settings,
                                                 const char *name) {
    VEC_EACH (const struct region_settings, region, &settings->regions)
        if (text_equal(region->remote.name, name))
            return region;
    return NULL;
}

bool settings_make_gateway(const struct settings *settings) {
    const struct region_settings *own = find_region(settings, settings->region);
    return own && text_equal(own->kind, "nomad");
}

/* A gateway leaves judging callers to Nomad. */
static bool lacks_acls(const struct settings *settings) {
    return !settings->acl_enabled && !settings_make_gateway(settings);
}

static int listen_address(const struct settings *settings, const struct listener_settings *listener,
                          struct address *out, struct error *err) {
    const char *host = *listener->address ? listener->address : settings->bind_addr;
    return address_parse(host, (uint16_t)listener->port, out, err);
}

static int advertised_address(const struct listener_settings *listener,
                              const struct address *listened, const char *host_name,
                              struct address *out, struct error *err) {
    const char *text = *listener->advertise            ? listener->advertise
                       : address_is_wildcard(listened) ? host_name
                                                       : listened->host;
    if (address_parse(text, 0, out, err) < 0)
        return error_wrap(err, "advertise");
    if (address_is_wildcard(out))
        return error_set(err, ERR_INVALID, "advertise: nobody can connect to %s", out->host);
    return 0;
}

static int check_exposure(struct settings *settings, const char *name, bool has_tls,
                          const struct address *address, struct error *err) {
    if (address_is_loopback(address) || (has_tls && !lacks_acls(settings)))
        return 0;
    AUTO_FREE char *where = address_format(address);
    const char *lacking = has_tls ? "ACLs" : lacks_acls(settings) ? "TLS and ACLs" : "TLS";
    if (!settings->insecure)
        return error_set(err, ERR_INVALID,
                         "refusing to listen for %s on %s without %s: set tls { %s = true }%s, "
                         "or bind_addr = \"127.0.0.1\", or insecure = true",
                         name, where, lacking, name,
                         settings_make_gateway(settings) ? "" : " and acl { enabled = true }");
    AUTO_FREE char *key = xasprintf("insecure.%s", name);
    AUTO_FREE char *warning =
        xasprintf("insecure = true: %s listens on %s without %s", name, where, lacking);
    string_map_set(&settings->warnings, key, warning);
    return 0;
}

static int check_tls(struct settings *settings, struct error *err) {
    const struct tls_files *files = &settings->tls;
    bool serves_https = settings->server.enabled && settings->http.tls;
    if ((serves_https || settings->rpc.tls) && (!*files->cert_file || !*files->key_file))
        return error_set(err, ERR_INVALID, "tls needs cert_file and key_file");
    /* With no CA of its own, an agent would trust every public one. */
    if ((settings->rpc.tls || (serves_https && settings->verify_https_client)) && !*files->ca_file)
        return error_set(err, ERR_INVALID, "tls needs ca_file, to verify the other side");
    if (settings->server.enabled && settings->verify_https_client && !serves_https)
        return error_set(err, ERR_INVALID, "verify_https_client needs tls { http = true }");
    if (settings->rpc.tls && !settings->verify_server_hostname)
        string_map_set(&settings->warnings, "tls.verify_server_hostname",
                       "verify_server_hostname = false is ignored: names are always verified");
    return 0;
}

/* Warns under `key` if a link to one of `servers` could be read on the network. */
static int check_links(struct settings *settings, const struct strings *servers, bool has_tls,
                       const char *key, const char *warning, struct error *err) {
    VEC_EACH (char, server, servers) {
        struct address address;
        if (address_parse(server, DEFAULT_RPC_PORT, &address, err) < 0)
            return -1;
        if (!has_tls && !address_is_loopback(&address))
            string_map_set(&settings->warnings, key, warning);
    }
    return 0;
}

static int plan_region(struct region_settings *region, struct settings *settings,
                       struct error *err) {
    struct remote_region *remote = &region->remote;
    remote->is_nomad = text_equal(region->kind, "nomad");
    if (!remote->servers.count)
        return error_set(err, ERR_INVALID, "needs servers = [\"HOST:4647\"]");
    if (!remote->is_nomad && text_equal(remote->name, settings->region))
        return error_set(
            err, ERR_INVALID,
            "that is this agent's own region; for a gateway to Nomad, set kind = \"nomad\"");
    if (!remote->is_nomad && (*region->shim || *remote->token_file ||
                              remote->person_methods.count || remote->http_servers.count))
        return error_set(err, ERR_INVALID, "%s is only for a region of kind = \"nomad\"",
                         *region->shim                  ? "shim"
                         : *remote->token_file          ? "token_file"
                         : remote->person_methods.count ? "person_methods"
                                                        : "http_servers");
    remote->shim = text_equal(region->shim, "false")      ? SHIM_OFF
                   : text_equal(region->shim, "required") ? SHIM_REQUIRED
                                                          : SHIM_PREFERRED;
    bool has_ca = *remote->tls.ca_file;
    if (has_ca != !!*remote->tls.cert_file || has_ca != !!*remote->tls.key_file)
        return error_set(err, ERR_INVALID, "needs all of ca_file, cert_file and key_file, or none");
    if (!remote->allows_tls && (has_ca || *remote->tls_server_name))
        return error_set(err, ERR_INVALID, "tls = false contradicts %s",
                         has_ca ? "ca_file" : "tls_server_name");
    bool has_tls = has_ca || (settings->rpc.tls && remote->allows_tls);
    if (*remote->tls_server_name && !has_tls)
        return error_set(err, ERR_INVALID, "tls_server_name needs TLS: set ca_file, or tls.rpc");
    AUTO_FREE char *key = xasprintf("remote_region.%s", remote->name);
    AUTO_FREE char *warning = xasprintf(
        "the link to region %s has no TLS: whoever can intercept it can read tokens and sessions",
        remote->name);
    if (!remote->passes_http && remote->http_servers.count)
        return error_set(err, ERR_INVALID, "http = false contradicts http_servers");
    CLEANUP(strings_clear) struct strings plain = {0};
    VEC_EACH (char, server, &remote->http_servers) {
        if (text_after(server, "https://") && !has_tls)
            return error_set(err, ERR_INVALID, "%s needs TLS: set ca_file, or tls.rpc", server);
        if (text_after(server, "http://") || !has_tls)
            strings_add(&plain, http_server_authority(server));
    }
    if (check_links(settings, &plain, false, key, warning, err) < 0)
        return -1;
    return check_links(settings, &remote->servers, has_tls, key, warning, err);
}

static int plan_regions(struct settings *settings, struct error *err) {
    VEC_EACH (struct region_settings, region, &settings->regions)
        if (plan_region(region, settings, err) < 0)
            return error_wrap(err, "remote_region \"%s\"", region->remote.name);
    if (settings_make_gateway(settings) && settings->client.enabled)
        return error_set(err, ERR_INVALID,
                         "a gateway to Nomad has no node: set client { enabled = false }");
    const char *name = settings->server.authoritative_region;
    const struct region_settings *authority = find_region(settings, name);
    if (*name && !text_equal(name, settings->region) && (!authority || authority->remote.is_nomad))
        return error_set(err, ERR_INVALID,
                         "authoritative_region: \"%s\" is neither this region nor a remote_region "
                         "of kind \"orch\"",
                         name);
    return 0;
}

static int check_etcd(const struct etcd_config *etcd, struct error *err) {
    if (!etcd->endpoints.count)
        return error_set(err, ERR_INVALID, "needs endpoints = [\"https://HOST:2379\"]");
    if (!*etcd->tls.cert_file != !*etcd->tls.key_file)
        return error_set(err, ERR_INVALID, "needs both cert_file and key_file, or neither");
    VEC_EACH (char, endpoint, &etcd->endpoints)
        if ((*etcd->tls.ca_file || *etcd->tls.cert_file) && !text_after(endpoint, "https://"))
            return error_set(err, ERR_INVALID, "has certificates, but %s is not https", endpoint);
    return 0;
}

static bool has_nomads_ca(const struct settings *settings) {
    const struct remote_region *nomad = &find_region(settings, settings->region)->remote;
    return *nomad->tls.ca_file ? text_equal(nomad->tls.ca_file, settings->tls.ca_file)
                               : nomad->allows_tls && settings->rpc.tls;
}

/* These only warn, because a server may be alone on its etcd. */
static void check_links_between_servers(struct settings *settings,
                                        const struct server_config *config) {
    if (address_is_loopback(&config->rpc) && !address_is_loopback(&config->http))
        string_map_set(&settings->warnings, "addresses.rpc",
                       "RPC listens on loopback, so servers on other machines that share this etcd "
                       "cannot reach this one's sessions and recordings: set tls { rpc = true }, "
                       "and leave addresses.rpc out");
    if (config->tls_rpc && config->has_nomads_ca)
        string_map_set(&settings->warnings, "tls.ca_file",
                       "Nomad's CA also serves the links between gateways, for which each would "
                       "need a Nomad server's identity: give tls { } a CA of orch's own, and "
                       "remote_region Nomad's ca_file, or tls = false if Nomad has no TLS");
}

static uid_t sudo_uid(void) {
    int64_t uid;
    const char *text = getenv("SUDO_UID");
    return geteuid() == 0 && text && text_to_int(text, 0, UINT32_MAX, &uid) ? (uid_t)uid : 0;
}

static int plan_server(struct server_config *config, struct settings *settings,
                       const char *host_name, struct error *err) {
    AUTO_FREE char *usual_audit_file = xasprintf("%s/audit.log", settings->data_dir);
    if (!*settings->audit_file)
        text_replace(&settings->audit_file, usual_audit_file);
    *config = (struct server_config){
        .name = settings->name,
        .region = settings->region,
        .datacenter = settings->datacenter,
        .store = {settings->data_dir, settings->uses_etcd ? &settings->etcd : NULL},
        .tls = &settings->tls,
        .tls_http = settings->http.tls,
        .tls_rpc = settings->rpc.tls,
        .verify_https_client = settings->verify_https_client,
        .acl_enabled = settings->acl_enabled,
        .insecure = settings->insecure,
        .sudo_uid = sudo_uid(),
        .bootstrap_token_file = settings->bootstrap_token_file,
        .allowed_origins = &settings->allowed_origins,
        .allowed_hosts = &settings->allowed_hosts,
        .connection_limits = settings->limits,
        .heartbeat_grace_ns = settings->server.heartbeat_grace_ns,
        .gc_threshold_ns = settings->server.gc_threshold_ns,
        .max_staleness_ns = settings->server.max_staleness_ns,
        .is_gateway = settings_make_gateway(settings),
        .has_nomads_ca = settings_make_gateway(settings) && has_nomads_ca(settings),
        .remote_regions = settings->regions,
        .authoritative_region = settings->server.authoritative_region,
        .trusted_proxies = &settings->trusted_proxies,
        .audit_file = settings->audit_file,
        .access_requests = settings->access_requests,
        .session_terms = settings->sessions.terms,
        .session_limits = settings->sessions.limits,
        .session_history_ns = settings->sessions.history_ns,
        .session_history_count = settings->sessions.history_count,
        .recording = {.terminals = settings->recording.terminals,
                      .pipes = settings->recording.pipes,
                      .input = settings->recording.input,
                      .ends_session_on_failure = text_equal(settings->recording.on_failure, "end"),
                      .retention_ns = settings->recording.retention_ns,
                      .max_bytes = settings->recording.max_size_mb * (int64_t)MIB,
                      .archive_url = *settings->recording.archive_url
                                         ? settings->recording.archive_url
                                         : NULL},
    };
    if (settings->uses_etcd && check_etcd(&settings->etcd, err) < 0)
        return error_wrap(err, "store \"etcd\"");
    if (plan_regions(settings, err) < 0)
        return -1;
    if (lacks_acls(settings))
        string_map_set(&settings->warnings, "acl",
                       settings->insecure
                           ? "ACLs are off: anyone who can connect can run commands on every node"
                           : "ACLs are off: only root and this agent's user are admitted");
    if (listen_address(settings, &settings->http, &config->http, err) < 0 ||
        listen_address(settings, &settings->rpc, &config->rpc, err) < 0 ||
        check_exposure(settings, "http", config->tls_http, &config->http, err) < 0 ||
        check_exposure(settings, "rpc", config->tls_rpc, &config->rpc, err) < 0 ||
        advertised_address(&settings->http, &config->http, host_name, &config->http_advertise,
                           err) < 0)
        return -1;
    if (settings->uses_etcd)
        check_links_between_servers(settings, config);
    return advertised_address(&settings->rpc, &config->rpc, host_name, &config->rpc_advertise, err);
}

static int check_drivers(const struct settings *settings, struct error *err) {
    const struct plugin_settings *raw = &settings->raw_exec;
    if (*raw->runc_path || *raw->init_path || raw->rootfs.count)
        return error_set(
            err, ERR_INVALID,
            "runc_path, init_path and rootfs belong in plugin \"exec\", not \"raw_exec\"");
    const struct string_map *binds = &settings->client.chroot_env;
    for (size_t i = 0; i < binds->count; i++)
        if (check_absolute(binds->pairs[i].key, err) < 0 ||
            check_absolute(binds->pairs[i].value, err) < 0)
            return error_wrap(err, "client.chroot_env");
    return 0;
}

static void default_beneath(char **path, const char *data_dir, const char *name) {
    AUTO_FREE char *usual = xasprintf("%s/%s", data_dir, name);
    if (!**path)
        text_replace(path, usual);
}

static int plan_volumes(struct volume_settings *volumes, const char *data_dir, struct error *err) {
    default_beneath(&volumes->dir, data_dir, "host_volumes");
    default_beneath(&volumes->plugin_dir, data_dir, "host_volume_plugins");
    VEC_EACH (const struct static_volume, volume, &volumes->statics)
        if (!*volume->path)
            return error_set(err, ERR_INVALID, "host_volume \"%s\" needs a path", volume->name);
    return 0;
}

static int plan_node(struct node_config *config, struct settings *settings, struct error *err) {
    if (plan_volumes(&settings->client.volumes, settings->data_dir, err) < 0)
        return -1;
    default_beneath(&settings->plugin_dir, settings->data_dir, "plugins");
    if (strstr(settings->client.network_interface, "{{")) {
        string_map_set(
            &settings->warnings, "client.network_interface",
            "\"client.network_interface\" is ignored: {{ templates }} are not supported, "
            "so tasks' ports are on loopback; write the interface's name");
        text_replace(&settings->client.network_interface, "");
    }
    *config = (struct node_config){
        .name = settings->name,
        .region = settings->region,
        .datacenter = settings->datacenter,
        .pool = settings->client.pool,
        .class = settings->client.class,
        .data_dir = settings->data_dir,
        .meta = &settings->client.meta,
        .servers = &settings->client.servers,
        .tls = settings->rpc.tls ? &settings->tls : NULL,
        .raw_exec_enabled = settings->raw_exec.enabled,
        .exec.enabled = settings->exec.enabled,
        .exec.runc_path = settings->exec.runc_path,
        .exec.init_path = settings->exec.init_path,
        .exec.rootfs = &settings->exec.rootfs,
        .exec.chroot_env = &settings->client.chroot_env,
        .exec.settings_files = &settings->files,
        .toolbox = settings->toolbox,
        .plugin_dir = settings->plugin_dir,
        .plugins = settings->plugins,
        .network_interface = settings->client.network_interface,
        .capacity = settings->client.capacity,
        .gc = settings->client.gc,
        .volumes = settings->client.volumes,
        .disable_remote_exec = settings->client.disable_remote_exec,
    };
    if (check_drivers(settings, err) < 0)
        return -1;
    if (!settings->server.enabled && !config->servers->count)
        return error_set(err, ERR_INVALID, "a node needs client { servers = [\"HOST:4647\"] }");
    if (check_links(settings, config->servers, config->tls, "client.servers",
                    "the link to the servers has no TLS: whoever can intercept it can run "
                    "commands on this node",
                    err) < 0)
        return -1;
    return check_map("client.meta", config->meta, err);
}

bool settings_make_companion(const struct settings *settings) {
    return settings->companion.servers.count || *settings->companion.nomad_data_dir;
}

static int plan_companion(struct companion_config *config, struct settings *settings,
                          struct error *err) {
    *config = (struct companion_config){settings->region, settings->companion.nomad_data_dir,
                                        settings->toolbox, &settings->companion.servers,
                                        settings->rpc.tls ? &settings->tls : NULL};
    if (settings->server.enabled || settings->client.enabled)
        return error_set(err, ERR_INVALID,
                         "a companion is an agent of its own, with no server and no node");
    if (!config->servers->count || !*config->nomad_data_dir)
        return error_set(err, ERR_INVALID,
                         "a companion needs servers = [\"HOST:4647\"] and nomad_data_dir");
    if (check_tls(settings, err) < 0)
        return -1;
    return check_links(settings, config->servers, config->tls, "companion.servers",
                       "the link to the gateways has no TLS: whoever can intercept it can read and "
                       "take over sessions",
                       err);
}

int agent_plan_make(struct agent_plan *plan, struct settings *settings, struct error *err) {
    if (settings_make_companion(settings))
        return plan_companion(&plan->companion, settings, err);
    if (!settings->server.enabled && !settings->client.enabled)
        return error_set(err, ERR_INVALID,
                         "nothing to run: set server { enabled = true } or "
                         "client { enabled = true } in a -config file, or try -dev");
    if (!*settings->data_dir)
        return error_set(err, ERR_INVALID, "data_dir is not set");
    struct utsname system;
    uname(&system);
    if (!*settings->name)
        text_replace(&settings->name, system.nodename);
    if (check_tls(settings, err) < 0)
        return -1;
    if (settings->server.enabled && plan_server(&plan->server, settings, system.nodename, err) < 0)
        return -1;
    return settings->client.enabled ? plan_node(&plan->node, settings, err) : 0;
}
