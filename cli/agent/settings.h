/* An agent's settings: the defaults, then each file, merged in order. */
#pragma once

#include "base/log.h"
#include "gateway/core/config.h"
#include "hcl/hcl.h"
#include "node/task/node_config.h"

struct listener_settings {
    int64_t port;
    char *address;   /* empty for bind_addr */
    char *advertise; /* empty for the address listened on */
    bool tls;
};

struct region_settings {
    struct remote_region remote; /* first: the plan lends the same vector to the server */
    char *kind;
    char *shim; /* "true", "false", "required", or empty if it is not set */
};

struct plugin_settings {
    bool enabled;
    char *runc_path, *init_path; /* these three are for exec alone */
    struct strings rootfs;
};

/* No string is NULL. */
struct settings {
    char *name, *region, *datacenter, *data_dir, *bind_addr, *log_level;
    bool log_json, insecure, acl_enabled;
    char *bootstrap_token_file;
    struct listener_settings http, rpc;
    struct tls_files tls;
    bool verify_server_hostname, verify_https_client;
    struct strings allowed_origins, allowed_hosts, trusted_proxies;
    struct connection_limits limits;
    struct {
        bool enabled;
        int64_t heartbeat_grace_ns, gc_threshold_ns, max_staleness_ns;
        char *authoritative_region;
    } server;
    struct {
        struct session_terms terms;
        struct session_limits limits;
        int64_t history_ns, history_count;
    } sessions;
    struct {
        bool terminals, pipes, input;
        char *on_failure, *archive_url;
        int64_t retention_ns, max_size_mb;
    } recording;
    struct access_request_config access_requests;
    char *audit_file; /* empty for the default */
    bool uses_etcd;
    struct etcd_config etcd;
    struct vec regions;
    struct {
        bool enabled, disable_remote_exec;
        struct strings servers;
        char *pool, *class, *network_interface;
        struct capacity_settings capacity;
        struct string_map meta, chroot_env;
        struct gc_limits gc;
        struct volume_settings volumes;
    } client;
    struct {
        struct strings servers;
        char *nomad_data_dir;
    } companion;
    char *toolbox;
    struct plugin_settings exec, raw_exec;
    char *plugin_dir;     /* empty for the default */
    struct vec plugins;   /* of plugin_block */
    struct strings files; /* that the settings were read from */

    /* By setting, so that each is given once. They wait here until the log is set up. */
    struct string_map warnings;
};

#define DEFAULT_RPC_PORT 4647

/* Sets the defaults, or those of -dev. */
void settings_init(struct settings *settings, bool is_dev);
void settings_deinit(struct settings *settings);

/* The settings of the remote_region with that name, which is added if there is none. */
struct region_settings *settings_region(struct settings *settings, const char *name);

/* A later value replaces an earlier one; lists and maps grow. */
MUST_USE int settings_merge_text(struct settings *settings, const char *filename, struct span text,
                                 struct error *err);
/* A file, or a folder's *.hcl and *.json files in the order of their names. */
MUST_USE int settings_merge_path(struct settings *settings, const char *path, struct error *err);
/* One setting from a command line, by its path, such as "remote_region.west.kind". A list takes
 * "a,b" and loses what it held; a map takes "key=value". */
MUST_USE int settings_set(struct settings *settings, const char *path, const char *text,
                          struct error *err);
