/* orch agent: its flags, and the process around a running agent. */
#include "cli/core/command.h"

#include <openssl/crypto.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/agent/run.h"
#include "cli/agent/table.h"
#include "gateway/audit/archive/s3.h"

/* Others may pass through, because tasks can run as any user, but not list it. */
#define DATA_DIR_MODE 0711

static const struct flag flags[] = {
    {"config", FLAG_LIST, "PATH", "A settings file, or a folder of them. Later ones win."},
    {"dev", FLAG_BOOL, NULL, "Run a server and a node on loopback, and keep nothing."},
    {"sample", FLAG_BOOL, NULL, "Add a job named \"sample\" to try commands on."},
    {"nomad", FLAG_STRING, "ADDRESS,...",
     "Be a gateway to the Nomad servers at these RPC addresses."},
    {"nomad-http", FLAG_STRING, "ADDRESS,...",
     "Their HTTP addresses, if not the same hosts on port 4646."},
    {"check", FLAG_BOOL, NULL, "Check the settings and exit."},
    {"server", FLAG_BOOL, NULL, "Run a server."},
    {"client", FLAG_BOOL, NULL, "Run a node."},
    {"acl-enabled", FLAG_BOOL, NULL, "Enforce ACLs."},
    {"bind", FLAG_STRING, "ADDRESS", "The address to listen on."},
    {"data-dir", FLAG_STRING, "PATH", "Where state and tasks' files are kept."},
    {"dc", FLAG_STRING, "NAME", "The datacenter."},
    {"http-port", FLAG_STRING, "PORT", "The port to serve HTTP on. The default is 4646."},
    {"log-json", FLAG_BOOL, NULL, "Log in JSON."},
    {"log-level", FLAG_STRING, "LEVEL", "debug, info, warn, error or off."},
    {"meta", FLAG_LIST, "KEY=VALUE", "Metadata of the node."},
    {"node", FLAG_STRING, "NAME", "The agent's name."},
    {"node-class", FLAG_STRING, "NAME", "The node's class."},
    {"node-pool", FLAG_STRING, "NAME", "The node's pool."},
    {"region", FLAG_STRING, "NAME", "The region."},
    {"servers", FLAG_STRING, "ADDRESS,...", "The servers that the node links to."},
    {0},
};

static const char *setting_of_flag(const char *flag) {
    static const char *const pairs[][2] = {
        {"server", "server.enabled"},
        {"client", "client.enabled"},
        {"acl-enabled", "acl.enabled"},
        {"bind", "bind_addr"},
        {"data-dir", "data_dir"},
        {"dc", "datacenter"},
        {"http-port", "ports.http"},
        {"log-json", "log_json"},
        {"log-level", "log_level"},
        {"meta", "client.meta"},
        {"node", "name"},
        {"node-class", "client.node_class"},
        {"node-pool", "client.node_pool"},
        {"region", "region"},
        {"servers", "client.servers"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
        if (text_equal(flag, pairs[i][0]))
            return pairs[i][1];
    return NULL;
}

static int apply_flag(struct settings *settings, const struct invocation *invocation,
                      const struct flag *flag, struct error *err) {
    const char *path = setting_of_flag(flag->name);
    if (!path || !flag_given(invocation, flag->name))
        return 0;
    if (flag->kind == FLAG_BOOL)
        return settings_set(settings, path,
                            flag_bool(invocation, flag->name, false) ? "true" : "false", err);
    if (flag->kind == FLAG_STRING)
        return settings_set(settings, path, flag_string(invocation, flag->name, ""), err);
    VEC_EACH (char, text, flag_list(invocation, flag->name))
        if (settings_set(settings, path, text, err) < 0)
            return -1;
    return 0;
}

/* As the XDG base directory specification has it. */
static void default_to_state_home(struct settings *settings) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    AUTO_FREE char *path = state && *state == '/' ? xasprintf("%s/orch/%s", state, settings->region)
                           : home && *home
                               ? xasprintf("%s/.local/state/orch/%s", home, settings->region)
                               : NULL;
    if (path)
        text_replace(&settings->data_dir, path);
}

/* Comes last, when the region's name is known. */
static int apply_nomad_flag(struct settings *settings, const struct invocation *invocation,
                            struct error *err) {
    if (!*settings->data_dir && !flag_bool(invocation, "dev", false))
        default_to_state_home(settings);
    /* Only the other gateways on its etcd link to a gateway, and from afar only with TLS. */
    if (!settings->uses_etcd || !settings->rpc.tls)
        text_default(&settings->rpc.address, "127.0.0.1");
    text_replace(&settings_region(settings, settings->region)->kind, "nomad");
    AUTO_FREE char *path = xasprintf("remote_region.%s.servers", settings->region);
    return settings_set(settings, path, flag_string(invocation, "nomad", ""), err);
}

static int apply_nomad_http_flag(struct settings *settings, const char *addresses,
                                 struct error *err) {
    if (!settings_make_gateway(settings))
        return error_set(err, ERR_INVALID, "it is only for a gateway: add -nomad");
    AUTO_FREE char *path = xasprintf("remote_region.%s.http_servers", settings->region);
    return settings_set(settings, path, addresses, err);
}

static int load_settings(struct settings *settings, const struct invocation *invocation,
                         struct error *err) {
    bool fronts_nomad = flag_given(invocation, "nomad");
    if (fronts_nomad &&
        settings_merge_text(settings, "-nomad", span_of_text(gateway_settings), err) < 0)
        return -1;
    VEC_EACH (char, path, flag_list(invocation, "config"))
        if (settings_merge_path(settings, path, err) < 0)
            return -1;
    for (const struct flag *flag = flags; flag->name; flag++)
        if (apply_flag(settings, invocation, flag, err) < 0)
            return error_wrap(err, "-%s", flag->name);
    if (fronts_nomad && apply_nomad_flag(settings, invocation, err) < 0)
        return error_wrap(err, "-nomad");
    if (flag_given(invocation, "nomad-http") &&
        apply_nomad_http_flag(settings, flag_string(invocation, "nomad-http", ""), err) < 0)
        return error_wrap(err, "-nomad-http");
    enum log_level level;
    if (log_level_parse(settings->log_level, &level, err) < 0)
        return -1;
    log_configure(level, settings->log_json);
    return 0;
}

static int make_temporary_data_dir(struct settings *settings, struct error *err) {
    const char *parent = getenv("TMPDIR");
    AUTO_FREE char *path = xasprintf("%s/orch-dev-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(path) || chmod(path, DATA_DIR_MODE) < 0)
        return error_errno(err, "create %s", path);
    text_replace(&settings->data_dir, path);
    return 0;
}

static int make_absolute(char **path, struct error *err) {
    if (!**path || **path == '/')
        return 0;
    AUTO_FREE char *current = getcwd(NULL, 0);
    if (!current)
        return error_errno(err, "find the current directory");
    AUTO_FREE char *absolute = xasprintf("%s/%s", current, *path);
    text_replace(path, absolute);
    return 0;
}

static void prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    descriptors_raise_limit();
}

static int run_with(struct settings *settings, const struct invocation *invocation,
                    struct error *err) {
    struct agent_plan plan = {0};
    if (make_absolute(&settings->data_dir, err) < 0 ||
        make_absolute(&settings->plugin_dir, err) < 0 ||
        make_absolute(&settings->audit_file, err) < 0 || agent_plan_make(&plan, settings, err) < 0)
        return -1;
    struct run_options options = {
        .has_server = settings->server.enabled,
        .has_node = settings->client.enabled,
        .has_companion = settings_make_companion(settings),
        .is_dev = flag_bool(invocation, "dev", false),
        .adds_sample = flag_bool(invocation, "sample", false),
    };
    if (options.adds_sample && (!options.has_server || settings_make_gateway(settings)))
        return error_set(err, ERR_INVALID,
                         "-sample needs a server that runs jobs; try -dev -sample");
    for (size_t i = 0; i < settings->warnings.count; i++)
        log_warn("%s", settings->warnings.pairs[i].value);
    if (flag_bool(invocation, "check", false))
        return 0;
    if (!options.has_companion && directory_make(settings->data_dir, DATA_DIR_MODE, err) < 0)
        return error_wrap(err, "data_dir");
    if (*settings->recording.archive_url)
        bucket_take_credentials();
    return agent_run(&plan, options, err);
}

static int run(const struct invocation *invocation, struct error *err) {
    /* Worker threads that have used OpenSSL outlive its exit handler. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
    prepare_process();
    bool is_dev = flag_bool(invocation, "dev", false);
    CLEANUP(settings_deinit) struct settings settings;
    settings_init(&settings, is_dev);
    if (load_settings(&settings, invocation, err) < 0)
        return -1;
    bool is_temporary = is_dev && !*settings.data_dir;
    if (is_temporary && make_temporary_data_dir(&settings, err) < 0)
        return -1;
    int result = run_with(&settings, invocation, err);
    struct error removal;
    if (is_temporary && directory_remove(settings.data_dir, &removal) < 0)
        log_warn("%s", removal.message);
    return result;
}

const struct command agent_command = {
    .name = "agent",
    .arguments = "",
    .summary = "Run a server, a node, both, or a companion.",
    .details = "Settings come from the defaults, then each -config in order, then the flags.\n"
               "SIGINT or SIGTERM stops the agent. Its tasks go on running, except with -dev.\n"
               "\n"
               "Examples:\n"
               "  orch agent -dev -sample\n"
               "  orch agent -nomad nomad.example:4647 -region east\n"
               "  orch agent -config /etc/orch.d\n",
    .flags = flags,
    .run = run,
};
