#include "base/clock.h"
#include "cli/agent/plan.h"
#include "tests/unit/unit.h"

#define SERVER "data_dir = \"/d\"\nserver { enabled = true }\n"
#define REGION(name, body) "remote_region \"" name "\" { servers = [\"n:1\"], " body " }\n"
#define GATEWAY SERVER REGION("global", "kind = \"nomad\"")
#define ETCD(body) "store \"etcd\" { endpoints = [\"http://e:1\"], " body " }\n"
#define ACLS "acl { enabled = true }\n"
#define TLS(body) "tls { ca_file = \"a\", cert_file = \"c\", key_file = \"k\", " body " }\n"

static struct error err;
static struct settings settings;
static struct agent_plan plan;

static int forget(void **state) {
    settings_deinit(&settings);
    return 0;
}

static int merge(const char *text) {
    return settings_merge_text(&settings, "f", span_of_text(text), &err);
}

static int plan_from(const char *text) {
    settings_deinit(&settings);
    settings_init(&settings, false);
    return merge(text) < 0 ? -1 : agent_plan_make(&plan, &settings, &err);
}

static void test_later_settings_replace_values_and_add_to_collections(void **state) {
    settings_init(&settings, true);
    assert_int_equal(merge("region = \"a\"\nports { http = 1 }\n"
                           "client { servers = [\"x\"], meta { a = 1, b = 1 } }"),
                     0);
    assert_int_equal(merge("{\"region\": \"b\", \"server\": [{\"enabled\": false}], \"client\": "
                           "{\"servers\": [\"x\", \"y\"], \"meta\": {\"b\": \"2\"}}}"),
                     0);
    assert_string_equal(settings.region, "b");
    assert_int_equal(settings.http.port, 1);
    assert_int_equal(settings.rpc.port, 4647);
    assert_false(settings.server.enabled);
    assert_true(settings.raw_exec.enabled);
    assert_int_equal(settings.server.heartbeat_grace_ns, 90 * SECOND_NS);
    assert_int_equal(settings.client.servers.count, 2);
    assert_string_equal(string_map_get(&settings.client.meta, "a"), "1");
    assert_string_equal(string_map_get(&settings.client.meta, "b"), "2");

    assert_int_equal(settings_set(&settings, "client.servers", "z", &err), 0);
    assert_int_equal(settings.client.servers.count, 1);
    assert_int_equal(settings_set(&settings, "client.meta", "a=x=y", &err), 0);
    assert_string_equal(string_map_get(&settings.client.meta, "a"), "x=y");
}

static void test_unused_nomad_setting_warns_once(void **state) {
    settings_init(&settings, false);
    for (int i = 0; i < 2; i++)
        assert_int_equal(merge("consul { a = 1, b = 2 }\nserver { bootstrap_expect = 1 }\n"
                               "plugin \"docker\" { config { enabled = true } }"),
                         0);
    assert_int_equal(settings.warnings.count, 2);
    assert_contains(string_map_get(&settings.warnings, "server.bootstrap_expect"), "f:2:10: ");
    assert_false(settings.raw_exec.enabled);
}

static void test_plugin_blocks_merge_by_file_name(void **state) {
    settings_init(&settings, false);
    assert_int_equal(merge("plugin \"p\" { args = [\"old\"], config { a = 1, b = 1 } }\n"
                           "plugin \"p\" { args = [\"-v\", \"x\", \"-v\"] }\n"
                           "plugin \"p\" { config { b = 2, gc { on = true } } }\n"
                           "plugin \"bare\" {}"),
                     0);
    assert_int_equal(settings.plugins.count, 2);
    const struct plugin_block *plugin = settings.plugins.items[0],
                              *bare = settings.plugins.items[1];
    AUTO_FREE char *args = strings_join(&plugin->args, " ");
    assert_string_equal(args, "-v x -v");
    AUTO_FREE char *config = json_dumps(plugin->config, JSON_COMPACT);
    assert_string_equal(config, "{\"a\":1,\"b\":2,\"gc\":[{\"on\":true}]}");
    assert_null(bare->config);
}

static void test_malformed_plugin_block_is_left_out_with_a_warning(void **state) {
    settings_init(&settings, false);
    assert_int_equal(merge("plugin \"../sh\" {}\nplugin \"p\" { confg {} }"), 0);
    assert_int_equal(settings.plugins.count, 0);
    assert_contains(string_map_get(&settings.warnings, "plugin.../sh"), "a file in plugin_dir");
    assert_contains(string_map_get(&settings.warnings, "plugin.p"), "did you mean \"config\"?");
}

static void test_bad_settings_are_refused_with_the_cause(void **state) {
    static const char *const cases[][2] = {
        {"acl {\n  enable = true\n}",
         "f:2:3: unknown setting \"acl.enable\"; did you mean \"enabled\"?"},
        {"{\n\"datadir\": 1}", "f:2:1: unknown setting \"datadir\"; did you mean \"data_dir\"?"},
        {"acl = true", "f:1:1: expected a block like acl { ... }"},
        {"acl { enabled = \"yes\" }", "must be true or false"},
        {"ports { http = 65536 }", "f:1:9: ports.http: 65536 is not a port"},
        {"bind_addr = \"127.0.0.1:80\"", "the port belongs in ports"},
        {"bind_addr = \"{{ GetPrivateIP }}\"", "templates }} are not supported"},
        {"log_level = \"loud\"", "not one of debug"},
        {"region = \"a.b\"", "region: invalid name"},
        {"allowed_origins = [\"https://a/\"]", "is not an origin"},
        {"client { servers = \"a\" }", "must be a list of strings"},
        {"server { heartbeat_grace = \"0s\" }", "must be more than 0"},
        {"trusted_proxies = [\"lb.example\"]", "is not an IP address or a block"},
        {"trusted_proxies = [\"10.0.0.0/33\"]", "is not an IP address or a block"},
        {"sessions { resume_grace = 5 }", "must be a duration"},
        {"sessions { history_count = -1 }", "must not be negative"},
        {"recording { on_failure = \"stop\" }", "not one of end, continue"},
        {"recording { max_size_mb = 9000000000000000 }", "must be from 1 to"},
        {"store \"etdc\" {}", "f:1:1: store: \"etdc\" is unknown"},
        {"store \"etcd\" { endpoints = [\"e:1\"] }", "expected URLs like"},
        {SERVER "store \"etcd\" {}", "needs endpoints"},
        {SERVER ETCD("cert_file = \"c\""), "both cert_file and key_file"},
        {SERVER ETCD("ca_file = \"a\""), "http://e:1 is not https"},
        {REGION("a.b", ""), "remote_region: invalid name"},
        {REGION("west", "kind = \"k8s\""), "not one of orch, nomad"},
        {SERVER "remote_region \"west\" {}", "remote_region \"west\": needs servers"},
        {REGION("west", "shim = \"always\""), "not one of true, false, \"required\""},
        {SERVER REGION("west", "shim = true"), "shim is only for a region of kind"},
        {SERVER REGION("west", "token_file = \"t\""), "token_file is only for a region of kind"},
        {SERVER REGION("west", "tls = false, tls_server_name = \"n\""), "tls = false contradicts"},
        {SERVER REGION("global", ""), "this agent's own region"},
        {SERVER REGION("west", "ca_file = \"a\""), "needs all of ca_file"},
        {SERVER "authoritative_region = \"west\"", "neither this region nor"},
        {GATEWAY "client { enabled = true }", "has no node"},
        {GATEWAY, "without TLS: set tls { http = true }, or"},
        {"", "nothing to run"},
        {"server { enabled = true }", "data_dir is not set"},
        {"data_dir = \"/d\"\nclient { enabled = true }", "a node needs client { servers"},
        {SERVER "tls { http = true }", "needs cert_file and key_file"},
        {SERVER TLS("rpc = true, ca_file = \"\""), "needs ca_file"},
        {SERVER TLS("verify_https_client = true"), "needs tls { http = true }"},
        {SERVER, "refusing to listen for http on 0.0.0.0:4646 without TLS and ACLs"},
        {SERVER ACLS, "without TLS:"},
        {SERVER TLS("http = true, rpc = true"), "without ACLs:"},
        {SERVER ACLS TLS("http = true"), "refusing to listen for rpc"},
        {SERVER "bind_addr = \"::1\"\naddresses { rpc = \"::\" }", "for rpc on [::]:4647"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        if (plan_from(cases[i][0]) == 0)
            fail_msg("accepted: %s", cases[i][0]);
        assert_contains(err.message, cases[i][1]);
    }
}

static void test_server_may_listen_widely_when_secure_or_told_to(void **state) {
    assert_int_equal(plan_from(SERVER ACLS TLS(
                         "http = true, rpc = true") "advertise { rpc = \"s1.example:99\" }"),
                     0);
    assert_int_equal(settings.warnings.count, 0);
    assert_string_equal(plan.server.rpc_advertise.host, "s1.example");
    assert_int_equal(plan.server.rpc_advertise.port, 99);
    assert_false(address_is_wildcard(&plan.server.http_advertise));

    assert_int_equal(plan_from(SERVER "insecure = true"), 0);
    assert_contains(string_map_get(&settings.warnings, "insecure.http"), "without TLS and ACLs");
    assert_contains(string_map_get(&settings.warnings, "acl"), "ACLs are off");
}

static void test_blocks_of_one_region_merge(void **state) {
    assert_int_equal(
        plan_from(SERVER "insecure = true\n" REGION("west", "") REGION(
            "old", "kind = \"nomad\"") "remote_region \"west\" { servers = [\"m\"] }\nserver { "
                                       "authoritative_region = \"west\" }"),
        0);
    assert_int_equal(plan.server.remote_regions.count, 2);
    const struct remote_region *west = plan.server.remote_regions.items[0];
    const struct remote_region *old = plan.server.remote_regions.items[1];
    assert_int_equal(west->servers.count, 2);
    assert_false(west->is_nomad);
    assert_true(old->is_nomad);
    assert_string_equal(plan.server.authoritative_region, "west");
    assert_int_equal(plan.server.max_staleness_ns, 60 * SECOND_NS);
    assert_contains(string_map_get(&settings.warnings, "remote_region.west"), "has no TLS");
}

static enum shim_policy shim_policy_from(const char *text) {
    assert_int_equal(plan_from(text), 0);
    return ((const struct remote_region *)plan.server.remote_regions.items[0])->shim;
}

static void test_shim_is_preferred_unless_the_region_says_otherwise(void **state) {
#define LOCAL_GATEWAY GATEWAY "bind_addr = \"127.0.0.1\"\n"
    assert_int_equal(shim_policy_from(LOCAL_GATEWAY), SHIM_PREFERRED);
    assert_int_equal(shim_policy_from(LOCAL_GATEWAY REGION("global", "shim = true")),
                     SHIM_PREFERRED);
    assert_int_equal(shim_policy_from(LOCAL_GATEWAY REGION("global", "shim = false")), SHIM_OFF);
    assert_int_equal(shim_policy_from(LOCAL_GATEWAY REGION("global", "shim = \"required\"")),
                     SHIM_REQUIRED);
}

static void test_gateways_on_etcd_are_warned_of_unusable_links(void **state) {
#define SHARED GATEWAY ETCD("") TLS("http = true")
#define OWN_CA "ca_file = \"n\", cert_file = \"c\", key_file = \"k\""
    assert_int_equal(plan_from(SHARED "addresses { rpc = \"127.0.0.1\" }"), 0);
    assert_contains(string_map_get(&settings.warnings, "addresses.rpc"), "cannot reach this one");
    assert_int_equal(plan_from(SHARED TLS("rpc = true")), 0);
    assert_contains(string_map_get(&settings.warnings, "tls.ca_file"), "a Nomad server's identity");
    assert_int_equal(plan_from(SHARED TLS("rpc = true") REGION("global", OWN_CA)), 0);
    assert_int_equal(settings.warnings.count, 0);
}

static void test_gateway_needs_no_acls_of_its_own(void **state) {
    assert_int_equal(plan_from(GATEWAY TLS("http = true, rpc = true")), 0);
    assert_int_equal(settings.warnings.count, 0);
}

static void test_sessions_are_audited_and_terminals_recorded_by_default(void **state) {
    assert_int_equal(plan_from(SERVER "insecure = true"), 0);
    assert_string_equal(plan.server.audit_file, "/d/audit.log");
    assert_int_equal(plan.server.session_terms.resume_grace_ns, 2 * MINUTE_NS);
    assert_int_equal(plan.server.session_terms.detach_grace_ns, HOUR_NS);
    assert_int_equal(plan.server.session_terms.idle_timeout_ns, 0);
    assert_int_equal(plan.server.session_limits.per_token, 1024);
    assert_int_equal(plan.server.session_limits.per_node, 2048);
    assert_int_equal(plan.server.connection_limits.unauthenticated, 2048);
    assert_int_equal(plan.server.session_history_count, 100000);
    assert_true(plan.server.recording.terminals && plan.server.recording.ends_session_on_failure);
    assert_false(plan.server.recording.pipes || plan.server.recording.input);
    assert_int_equal(plan.server.recording.max_bytes, 10240 * MIB);

    assert_int_equal(plan_from(SERVER "insecure = true\nsessions { resume_grace = 0 }\n"
                                      "recording { on_failure = \"continue\" }"),
                     0);
    assert_int_equal(plan.server.session_terms.resume_grace_ns, 0);
    assert_false(plan.server.recording.ends_session_on_failure);
}

static void test_audit_block_of_nomad_only_warns(void **state) {
    assert_int_equal(plan_from(SERVER
                               "insecure = true\naudit {\n enabled = true\n"
                               "sink \"a\" { path = \"/x\" }\nfilter \"f\" { type = \"t\" }\n}"),
                     0);
    assert_contains(string_map_get(&settings.warnings, "audit.sink"), "is ignored");
    assert_string_equal(plan.server.audit_file, "/d/audit.log");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_later_settings_replace_values_and_add_to_collections,
                                  forget),
        cmocka_unit_test_teardown(test_unused_nomad_setting_warns_once, forget),
        cmocka_unit_test_teardown(test_plugin_blocks_merge_by_file_name, forget),
        cmocka_unit_test_teardown(test_malformed_plugin_block_is_left_out_with_a_warning, forget),
        cmocka_unit_test_teardown(test_bad_settings_are_refused_with_the_cause, forget),
        cmocka_unit_test_teardown(test_server_may_listen_widely_when_secure_or_told_to, forget),
        cmocka_unit_test_teardown(test_blocks_of_one_region_merge, forget),
        cmocka_unit_test_teardown(test_gateways_on_etcd_are_warned_of_unusable_links, forget),
        cmocka_unit_test_teardown(test_shim_is_preferred_unless_the_region_says_otherwise, forget),
        cmocka_unit_test_teardown(test_gateway_needs_no_acls_of_its_own, forget),
        cmocka_unit_test_teardown(test_sessions_are_audited_and_terminals_recorded_by_default,
                                  forget),
        cmocka_unit_test_teardown(test_audit_block_of_nomad_only_warns, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
