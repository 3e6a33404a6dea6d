#include "cli/agent/table.h"

#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/agent/plugin_block.h"
#include "gateway/api/proxies.h"
#include "gateway/audit/archive/s3.h"
#include "model/check.h"
#include "model/node.h"
#include "net/address.h"

const char default_settings[] =
    "region = \"global\"\n"
    "datacenter = \"dc1\"\n"
    "bind_addr = \"0.0.0.0\"\n"
    "log_level = \"info\"\n"
    "toolbox = \"/bin/busybox\"\n"
    "ports { http = 4646, rpc = 4647 }\n"
    "tls { verify_server_hostname = true }\n"
    "server { heartbeat_grace = \"90s\", job_gc_threshold = \"4h\" }\n"
    "server { max_staleness = \"60s\" }\n"
    "limits { max_unauthenticated_conns = 2048 }\n"
    "limits { https_handshake_timeout = \"10s\", rpc_handshake_timeout = \"5s\" }\n"
    "sessions { resume_grace = \"2m\", detach_grace = \"1h\" }\n"
    "sessions { max_per_token = 1024, max_per_node = 2048 }\n"
    "sessions { history = \"720h\", history_count = 100000 }\n"
    "recording { terminals = true, on_failure = \"end\" }\n"
    "recording { retention = \"720h\", max_size_mb = 10240 }\n"
    "access_requests { max_duration = \"8h\" }\n"
    "client { gc_interval = \"1m\", gc_max_allocs = 50 }\n"
    "client { gc_disk_usage_threshold = 80, gc_inode_usage_threshold = 70 }\n"
    "plugin \"exec\" { config { enabled = true } }\n"
    "client { host_volume_plugin_timeout = \"60s\" }\n"
    "client { node_pool = \"default\" }\n";

const char dev_settings[] = "bind_addr = \"127.0.0.1\"\n"
                            "server { enabled = true }\n"
                            "client { enabled = true }\n"
                            "plugin \"raw_exec\" { config { enabled = true } }\n";

/* Nomad may have the usual RPC port of this machine. */
const char gateway_settings[] = "bind_addr = \"127.0.0.1\"\n"
                                "ports { rpc = 0 }\n"
                                "server { enabled = true }\n"
                                "client { enabled = false }\n";

int log_level_parse(const char *text, enum log_level *level, struct error *err) {
    static const struct {
        const char *name;
        enum log_level level;
    } levels[] = {
        {"trace", LOG_DEBUG}, {"debug", LOG_DEBUG}, {"info", LOG_INFO},
        {"warn", LOG_WARN},   {"error", LOG_ERROR}, {"off", LOG_OFF},
    };
    for (size_t i = 0; i < ARRAY_SIZE(levels); i++)
        if (strcasecmp(text, levels[i].name) == 0) {
            *level = levels[i].level;
            return 0;
        }
    return error_set(err, ERR_INVALID, "\"%s\" is not one of debug, info, warn, error, off", text);
}

static int check_log_level(const char *text, struct error *err) {
    enum log_level level;
    return log_level_parse(text, &level, err);
}

static int check_port(const char *text, struct error *err) {
    int64_t port;
    return text_to_int(text, 0, UINT16_MAX, &port)
               ? 0
               : error_set(err, ERR_INVALID, "%s is not a port from 0 to 65535", text);
}

static int check_not_negative(const char *text, struct error *err) {
    return *text == '-' ? error_set(err, ERR_INVALID, "must not be negative") : 0;
}

static int check_not_zero(const char *text, struct error *err) {
    return text_equal(text, "0") ? error_set(err, ERR_INVALID, "must be more than 0") : 0;
}

static int check_positive(const char *text, struct error *err) {
    return check_not_negative(text, err) < 0 ? -1 : check_not_zero(text, err);
}

static int check_megabytes(const char *text, struct error *err) {
    int64_t count, most = INT64_MAX / (int64_t)MIB;
    return text_to_int(text, 1, most, &count)
               ? 0
               : error_set(err, ERR_INVALID, "must be from 1 to %jd", (intmax_t)most);
}

static int check_capacity(const char *text, struct error *err) {
    int64_t amount;
    return text_to_int(text, 0, INT32_MAX, &amount)
               ? 0
               : error_set(err, ERR_INVALID, "must be from 0 to %d", INT32_MAX);
}

static int check_percent(const char *text, struct error *err) {
    int64_t percent;
    return text_to_int(text, 0, 100, &percent)
               ? 0
               : error_set(err, ERR_INVALID, "must be from 0 to 100");
}

static int check_grant_time(const char *text, struct error *err) {
    int64_t duration_ns;
    return text_to_int(text, SECOND_NS, 365 * DAY_NS, &duration_ns)
               ? 0
               : error_set(err, ERR_INVALID, "must be from 1s to 8760h");
}

static int check_on_failure(const char *text, struct error *err) {
    if (text_equal(text, "end") || text_equal(text, "continue"))
        return 0;
    return error_set(err, ERR_INVALID, "\"%s\" is not one of end, continue", text);
}

static int check_address(const char *text, struct error *err) {
    struct address address;
    if (strstr(text, "{{"))
        return error_set(err, ERR_INVALID, "{{ templates }} are not supported; write the address");
    return address_parse(text, 0, &address, err);
}

static int check_host(const char *text, struct error *err) {
    struct address address;
    if (check_address(text, err) < 0 || address_parse(text, 0, &address, err) < 0)
        return -1;
    return address.port ? error_set(err, ERR_INVALID, "the port belongs in ports { ... }") : 0;
}

static bool is_url_without_path(const char *text) {
    const char *host = text_after(text, "https://");
    host = host ? host : text_after(text, "http://");
    struct error ignored;
    return host && check_address(host, &ignored) == 0;
}

/* The text is not quoted, because a URL may hold a password. */
static int check_endpoint(const char *text, struct error *err) {
    return is_url_without_path(text)
               ? 0
               : error_set(err, ERR_INVALID, "expected URLs like https://etcd.example:2379");
}

/* The text is a secret. */
static int check_webhook(const char *text, struct error *err) {
    const char *rest = text_after(text, "https://") ?: text_after(text, "http://");
    if (!*text || (rest && strcspn(rest, "/?#") && !strpbrk(rest, " \t\r\n")))
        return 0;
    return error_set(err, ERR_INVALID, "expected a URL like https://chat.example.com/hooks/KEY");
}

/* Browsers send an origin with no path, so one that has any would never match. */
static int check_origin(const char *text, struct error *err) {
    if (is_url_without_path(text))
        return 0;
    return error_set(err, ERR_INVALID, "\"%s\" is not an origin like https://ops.example.com",
                     text);
}

static int check_agent_name(const char *text, struct error *err) {
    return check_text("the name", text, MAX_NAME_BYTES, err);
}

/* A region's name is one DNS label of the names in certificates. */
static int check_region(const char *text, struct error *err) {
    return check_identifier("name", text, "-_", err);
}

static int check_datacenter(const char *text, struct error *err) {
    return check_name("the name", text, "*", err);
}

static int check_pool(const char *text, struct error *err) {
    if (text_equal(text, "all"))
        return error_set(err, ERR_INVALID, "\"all\" stands for every pool, so no node can join it");
    return check_identifier("name", text, "-_", err);
}

static int check_region_kind(const char *text, struct error *err) {
    if (text_equal(text, "orch") || text_equal(text, "nomad"))
        return 0;
    return error_set(err, ERR_INVALID, "\"%s\" is not one of orch, nomad", text);
}

static int check_http_server(const char *text, struct error *err) {
    return check_address(http_server_authority(text), err);
}

static int check_http_conns(const char *text, struct error *err) {
    int64_t count;
    return text_to_int(text, 10, INT32_MAX, &count)
               ? 0
               : error_set(err, ERR_INVALID, "%s is not 10 or more", text);
}

static int check_shim(const char *text, struct error *err) {
    if (text_equal(text, "true") || text_equal(text, "false") || text_equal(text, "required"))
        return 0;
    return error_set(err, ERR_INVALID, "\"%s\" is not one of true, false, \"required\"", text);
}

static int check_store(const char *text, struct error *err) {
    if (text_equal(text, "etcd"))
        return 0;
    return error_set(err, ERR_INVALID,
                     "\"%s\" is unknown: write \"etcd\", or leave the block out for SQLite", text);
}

int check_absolute(const char *text, struct error *err) {
    return *text == '/' ? 0 : error_set(err, ERR_INVALID, "\"%s\" is not an absolute path", text);
}

/* Servers wait little longer than this for a node's answer. */
static int check_plugin_timeout(const char *text, struct error *err) {
    int64_t timeout_ns;
    return text_to_int(text, 1000000000, 60000000000, &timeout_ns)
               ? 0
               : error_set(err, ERR_INVALID, "must be from 1s to 60s");
}

static int check_volume_name(const char *text, struct error *err) {
    return check_name("the name", text, "", err);
}

static void *open_volume(struct settings *settings, const char *label) {
    VEC_EACH (struct static_volume, volume, &settings->client.volumes.statics)
        if (text_equal(volume->name, label))
            return volume;
    struct static_volume *volume = record_new(&static_volume_type);
    text_replace(&volume->name, label);
    vec_push(&settings->client.volumes.statics, volume);
    return volume;
}

static void *open_store(struct settings *settings, const char *label) {
    settings->uses_etcd = true;
    return &settings->etcd;
}

static void *open_region(struct settings *settings, const char *label) {
    return settings_region(settings, label);
}

static void *open_plugin(struct settings *settings, const char *label) {
    if (text_equal(label, "exec"))
        return &settings->exec;
    return text_equal(label, "raw_exec") ? &settings->raw_exec : NULL;
}

#define VALUE_IN(owner, key, member, ...)                                                          \
    { .name = (key), .offset = offsetof(struct owner, member), .type = __VA_ARGS__ }
#define VALUE(...) VALUE_IN(settings, __VA_ARGS__)

const struct setting etcd_rows[] = {
    VALUE_IN(etcd_config, "endpoints", endpoints, HCL_STRINGS, .check = check_endpoint),
    VALUE_IN(etcd_config, "prefix", prefix, HCL_STRING),
    VALUE_IN(etcd_config, "ca_file", tls.ca_file, HCL_STRING),
    VALUE_IN(etcd_config, "cert_file", tls.cert_file, HCL_STRING),
    VALUE_IN(etcd_config, "key_file", tls.key_file, HCL_STRING),
    {0},
};

const struct setting region_rows[] = {
    VALUE_IN(region_settings, "servers", remote.servers, HCL_STRINGS, .check = check_address),
    VALUE_IN(region_settings, "kind", kind, HCL_STRING, .check = check_region_kind),
    VALUE_IN(region_settings, "tls", remote.allows_tls, HCL_BOOL),
    VALUE_IN(region_settings, "ca_file", remote.tls.ca_file, HCL_STRING),
    VALUE_IN(region_settings, "cert_file", remote.tls.cert_file, HCL_STRING),
    VALUE_IN(region_settings, "key_file", remote.tls.key_file, HCL_STRING),
    VALUE_IN(region_settings, "tls_server_name", remote.tls_server_name, HCL_STRING),
    VALUE_IN(region_settings, "shim", shim, HCL_STRING, .check = check_shim),
    VALUE_IN(region_settings, "token_file", remote.token_file, HCL_STRING),
    VALUE_IN(region_settings, "person_methods", remote.person_methods, HCL_STRINGS),
    VALUE_IN(region_settings, "http", remote.passes_http, HCL_BOOL),
    VALUE_IN(region_settings, "http_servers", remote.http_servers, HCL_STRINGS,
             .check = check_http_server),
    VALUE_IN(region_settings, "http_max_conns_per_client", remote.http_max_conns, HCL_INT,
             .check = check_http_conns),
    {0},
};

static const struct setting ports[] = {
    VALUE("http", http.port, HCL_INT, .check = check_port),
    VALUE("rpc", rpc.port, HCL_INT, .check = check_port),
    {0},
};

static const struct setting addresses[] = {
    VALUE("http", http.address, HCL_STRING, .check = check_host),
    VALUE("rpc", rpc.address, HCL_STRING, .check = check_host),
    {0},
};

static const struct setting advertise[] = {
    VALUE("http", http.advertise, HCL_STRING, .check = check_address),
    VALUE("rpc", rpc.advertise, HCL_STRING, .check = check_address),
    {0},
};

static const struct setting acl[] = {
    VALUE("enabled", acl_enabled, HCL_BOOL),
    VALUE("bootstrap_token_file", bootstrap_token_file, HCL_STRING),
    {0},
};

static const struct setting tls[] = {
    VALUE("http", http.tls, HCL_BOOL),
    VALUE("rpc", rpc.tls, HCL_BOOL),
    VALUE("verify_server_hostname", verify_server_hostname, HCL_BOOL),
    VALUE("verify_https_client", verify_https_client, HCL_BOOL),
    VALUE("ca_file", tls.ca_file, HCL_STRING),
    VALUE("cert_file", tls.cert_file, HCL_STRING),
    VALUE("key_file", tls.key_file, HCL_STRING),
    {0},
};

static const struct setting limits[] = {
    VALUE("http_max_conns_per_client", limits.http_per_client, HCL_INT,
          .check = check_not_negative),
    VALUE("max_unauthenticated_conns", limits.unauthenticated, HCL_INT,
          .check = check_not_negative),
    VALUE("https_handshake_timeout", limits.http_handshake_ns, HCL_DURATION),
    VALUE("rpc_handshake_timeout", limits.rpc_handshake_ns, HCL_DURATION),
    {0},
};

static const struct setting server[] = {
    VALUE("enabled", server.enabled, HCL_BOOL),
    VALUE("heartbeat_grace", server.heartbeat_grace_ns, HCL_DURATION, .check = check_not_zero),
    VALUE("job_gc_threshold", server.gc_threshold_ns, HCL_DURATION, .check = check_not_zero),
    VALUE("max_staleness", server.max_staleness_ns, HCL_DURATION, .check = check_not_zero),
    VALUE("authoritative_region", server.authoritative_region, HCL_STRING, .check = check_region),
    {0},
};

static const struct setting sessions[] = {
    VALUE("resume_grace", sessions.terms.resume_grace_ns, HCL_DURATION),
    VALUE("detach_grace", sessions.terms.detach_grace_ns, HCL_DURATION),
    VALUE("idle_timeout", sessions.terms.idle_timeout_ns, HCL_DURATION),
    VALUE("max_duration", sessions.terms.max_duration_ns, HCL_DURATION),
    VALUE("max_per_token", sessions.limits.per_token, HCL_INT, .check = check_not_negative),
    VALUE("max_per_node", sessions.limits.per_node, HCL_INT, .check = check_not_negative),
    VALUE("history", sessions.history_ns, HCL_DURATION, .check = check_not_zero),
    VALUE("history_count", sessions.history_count, HCL_INT, .check = check_positive),
    {0},
};

static const struct setting archive[] = {
    VALUE("url", recording.archive_url, HCL_STRING, .check = bucket_check_url),
    {0},
};

static const struct setting recording[] = {
    VALUE("terminals", recording.terminals, HCL_BOOL),
    VALUE("pipes", recording.pipes, HCL_BOOL),
    VALUE("input", recording.input, HCL_BOOL),
    VALUE("on_failure", recording.on_failure, HCL_STRING, .check = check_on_failure),
    VALUE("retention", recording.retention_ns, HCL_DURATION, .check = check_not_zero),
    VALUE("max_size_mb", recording.max_size_mb, HCL_INT, .check = check_megabytes),
    {"archive", .body = archive},
    {0},
};

static const struct setting access_requests[] = {
    VALUE("max_duration", access_requests.max_duration_ns, HCL_DURATION, .check = check_grant_time),
    VALUE("webhook_url", access_requests.webhook_url, HCL_STRING, .check = check_webhook),
    {0},
};

static const struct setting companion[] = {
    VALUE("servers", companion.servers, HCL_STRINGS, .check = check_address),
    VALUE("nomad_data_dir", companion.nomad_data_dir, HCL_STRING, .check = check_absolute),
    {0},
};

static const struct setting audit[] = {
    VALUE("file", audit_file, HCL_STRING),
    {0},
};

static const struct setting server_join[] = {
    VALUE("retry_join", client.servers, HCL_STRINGS, .check = check_address),
    {0},
};

static const struct setting host_volume[] = {
    VALUE_IN(static_volume, "path", path, HCL_STRING, .check = check_absolute),
    VALUE_IN(static_volume, "read_only", read_only, HCL_BOOL),
    {0},
};

static const struct setting reserved[] = {
    VALUE("cpu", client.capacity.reserved_cpu_mhz, HCL_INT, .check = check_capacity),
    VALUE("memory", client.capacity.reserved_memory_mb, HCL_INT, .check = check_capacity),
    {0},
};

static const struct setting client[] = {
    VALUE("enabled", client.enabled, HCL_BOOL),
    VALUE("servers", client.servers, HCL_STRINGS, .check = check_address),
    VALUE("node_pool", client.pool, HCL_STRING, .check = check_pool),
    VALUE("node_class", client.class, HCL_STRING, .check = check_agent_name),
    VALUE("meta", client.meta, HCL_STRING_MAP),
    VALUE("network_interface", client.network_interface, HCL_STRING),
    VALUE("cpu_total_compute", client.capacity.cpu_mhz, HCL_INT, .check = check_capacity),
    VALUE("memory_total_mb", client.capacity.memory_mb, HCL_INT, .check = check_capacity),
    {"reserved", .body = reserved, .unused = "cores disk reserved_ports"},
    VALUE("chroot_env", client.chroot_env, HCL_STRING_MAP),
    VALUE("gc_interval", client.gc.interval_ns, HCL_DURATION, .check = check_not_zero),
    VALUE("gc_max_allocs", client.gc.max_allocs, HCL_INT, .check = check_positive),
    VALUE("gc_disk_usage_threshold", client.gc.disk_percent, HCL_INT, .check = check_percent),
    VALUE("gc_inode_usage_threshold", client.gc.inodes_percent, HCL_INT, .check = check_percent),
    VALUE("disable_remote_exec", client.disable_remote_exec, HCL_BOOL),
    VALUE("host_volumes_dir", client.volumes.dir, HCL_STRING, .check = check_absolute),
    VALUE("host_volume_plugin_dir", client.volumes.plugin_dir, HCL_STRING, .check = check_absolute),
    VALUE("host_volume_plugin_timeout", client.volumes.plugin_timeout_ns, HCL_DURATION,
          .check = check_plugin_timeout),
    VALUE("allowed_volume_paths", client.volumes.allowed_paths, HCL_STRINGS,
          .check = check_absolute),
    {"host_volume", .body = host_volume, .check = check_volume_name, .open = open_volume},
    {"server_join", .body = server_join, .unused = "retry_interval retry_max start_join"},
    {0},
};

const struct setting plugin_rows[] = {
    VALUE_IN(plugin_settings, "enabled", enabled, HCL_BOOL),
    VALUE_IN(plugin_settings, "runc_path", runc_path, HCL_STRING, .check = check_absolute),
    VALUE_IN(plugin_settings, "init_path", init_path, HCL_STRING, .check = check_absolute),
    VALUE_IN(plugin_settings, "rootfs", rootfs, HCL_STRINGS, .check = check_absolute),
    {0},
};

static const struct setting plugin[] = {
    {"config", .body = plugin_rows,
     .unused = "allow_caps default_ipc_mode default_pid_mode no_cgroups no_pivot_root"},
    {0},
};

static const struct setting top_level[] = {
    VALUE("name", name, HCL_STRING, .check = check_agent_name),
    VALUE("region", region, HCL_STRING, .check = check_region),
    VALUE("authoritative_region", server.authoritative_region, HCL_STRING, .check = check_region),
    VALUE("datacenter", datacenter, HCL_STRING, .check = check_datacenter),
    VALUE("data_dir", data_dir, HCL_STRING),
    VALUE("plugin_dir", plugin_dir, HCL_STRING),
    VALUE("bind_addr", bind_addr, HCL_STRING, .check = check_host),
    VALUE("log_level", log_level, HCL_STRING, .check = check_log_level),
    VALUE("log_json", log_json, HCL_BOOL),
    VALUE("insecure", insecure, HCL_BOOL),
    VALUE("allowed_origins", allowed_origins, HCL_STRINGS, .check = check_origin),
    VALUE("allowed_hosts", allowed_hosts, HCL_STRINGS, .check = check_address),
    VALUE("trusted_proxies", trusted_proxies, HCL_STRINGS, .check = proxy_check),
    VALUE("toolbox", toolbox, HCL_STRING, .check = check_absolute),
    {"companion", .body = companion},
    {"sessions", .body = sessions},
    {"recording", .body = recording},
    {"access_requests", .body = access_requests},
    {"audit", .body = audit, .unused = "enabled filter sink"},
    {"ports", .body = ports, .unused = "serf"},
    {"addresses", .body = addresses, .unused = "serf"},
    {"advertise", .body = advertise, .unused = "serf"},
    {"acl", .body = acl,
     .unused = "policy_ttl replication_token role_ttl token_max_expiration_ttl "
               "token_min_expiration_ttl token_ttl"},
    {"tls", .body = tls,
     .unused = "rpc_upgrade_mode tls_cipher_suites tls_min_version "
               "tls_prefer_server_cipher_suites"},
    {"limits", .body = limits, .unused = "rpc_max_conns_per_client"},
    {"server", .body = server,
     .unused = "acl_token_gc_threshold batch_eval_gc_threshold "
               "bootstrap_expect csi_plugin_gc_threshold csi_volume_claim_gc_interval "
               "csi_volume_claim_gc_threshold data_dir default_scheduler_config "
               "deploy_query_rate_limit deployment_gc_threshold enable_event_broker "
               "enabled_schedulers encrypt eval_gc_threshold event_buffer_size "
               "failover_heartbeat_ttl job_default_priority job_gc_interval job_max_priority "
               "job_max_source_size job_tracked_versions license_path max_heartbeats_per_second "
               "min_heartbeat_ttl node_gc_threshold non_voting_server num_schedulers oidc_issuer "
               "plan_rejection_tracker raft_boltdb raft_multiplier raft_protocol "
               "raft_snapshot_interval raft_snapshot_threshold raft_trailing_logs redundancy_zone "
               "rejoin_after_leave retry_interval retry_join retry_max root_key_gc_interval "
               "root_key_gc_threshold root_key_rotation_threshold search server_join start_join "
               "upgrade_version"},
    {"client", .body = client,
     .unused = "alloc_dir alloc_mounts_dir artifact bind_wildcard_default_host_network "
               "bridge_network_hairpin_mode bridge_network_name bridge_network_subnet "
               "cgroup_parent client_max_port client_min_port cni_config_dir cni_path "
               "disk_free_mb disk_total_mb drain_on_shutdown "
               "gc_parallel_destroys host_network "
               "max_dynamic_port max_kill_timeout "
               "min_dynamic_port network_speed no_host_uuid "
               "nomad_service_discovery options preferred_address_family reservable_cores "
               "state_dir template users"},
    {"plugin", .body = plugin, .unused = "args", .open = open_plugin,
     .merge_other = plugin_block_merge},
    {"store", .body = etcd_rows, .check = check_store, .open = open_store},
    {"remote_region", .body = region_rows, .check = check_region, .open = open_region},
    {0},
};

const struct setting settings_root = {
    .name = "",
    .body = top_level,
    .unused = "autopilot consul disable_anonymous_signature disable_update_check "
              "enable_debug enable_syslog http_api_response_headers keyring leave_on_interrupt "
              "leave_on_terminate log_file log_include_location log_rotate_bytes "
              "log_rotate_duration log_rotate_max_files reporting rpc sentinel "
              "syslog_facility telemetry ui vault",
};
