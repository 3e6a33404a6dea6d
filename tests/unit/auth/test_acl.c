#include "auth/acl.h"
#include "tests/unit/unit.h"

#define RULE(kind, label, body) kind " \"" label "\" {\n" body "\n}\n"
#define POLICY(name) "policy = \"" name "\"\n"
#define CAPS(name) "capabilities = [\"" name "\"]\n"
#define NS(label, name) RULE("namespace", label, POLICY(name))
#define NS_WITH(label, body) RULE("namespace", label, body)
#define VOLUME(label, name) RULE("host_volume", label, POLICY(name))
#define EXEC(lists) "allow_exec = [" lists "]\n"
#define ORCH(name) "orch_capabilities = [\"" name "\"]\n"
#define JOBS(pattern) "orch_jobs = [\"" pattern "\"]\n"
#define BLOCK(kind, name) kind " {\n" POLICY(name) "}\n"

struct question {
    enum capability capability;
    const char *name;
};

struct example {
    const char *policies[3];
    struct question allowed[4], refused[4];
};

static int add(struct acl *acl, const char *rules, struct error *err) {
    return acl_add_policy(acl, &(struct policy){.name = "p", .rules = (char *)rules}, err);
}

static struct acl *acl_of(const char *const *policies, size_t count, bool backwards) {
    struct acl *acl = acl_new(false);
    struct error err;
    for (size_t i = 0; i < count; i++) {
        const char *rules = policies[backwards ? count - 1 - i : i];
        if (rules && add(acl, rules, &err) < 0)
            fail_msg("%s", err.message);
    }
    return acl;
}

static void expect(const struct acl *acl, const struct question *questions, bool answer,
                   size_t example) {
    for (const struct question *each = questions; each->name; each++)
        if (acl_allows(acl, each->capability, each->name) != answer)
            fail_msg("example %zu: capability %d on \"%s\" should be %s", example + 1,
                     each->capability, each->name, answer ? "allowed" : "refused");
}

/* The order of policies never matters, so each example is tried both ways. */
static void check(const struct example *examples, size_t count) {
    for (size_t i = 0; i < 2 * count; i++) {
        const struct example *each = &examples[i / 2];
        CLEANUP(acl_freep)
        struct acl *acl = acl_of(each->policies, ARRAY_SIZE(each->policies), i % 2);
        expect(acl, each->allowed, true, i / 2);
        expect(acl, each->refused, false, i / 2);
    }
}

static void test_rules_with_one_label_add_up_unless_one_denies(void **state) {
    static const struct example examples[] = {
        {{NS("prod", "read")},
         .allowed = {{CAP_LIST_JOBS, "prod"}, {CAP_LIST_JOBS, "*"}},
         .refused = {{CAP_SUBMIT_JOB, "prod"}, {CAP_LIST_JOBS, "dev"}, {CAP_SUBMIT_JOB, "*"}}},
        {{NS_WITH("prod", POLICY("read") CAPS("submit-job"))},
         .allowed = {{CAP_SUBMIT_JOB, "prod"}, {CAP_READ_JOB, "prod"}}},
        {{NS("prod", "read"), NS_WITH("prod", CAPS("submit-job"))},
         .allowed = {{CAP_SUBMIT_JOB, "prod"}, {CAP_READ_JOB, "prod"}}},
        {{NS_WITH("prod", POLICY("write") CAPS("deny"))}, .refused = {{CAP_LIST_JOBS, "prod"}}},
        {{NS("prod", "write"), NS("prod", "deny")},
         .refused = {{CAP_LIST_JOBS, "prod"},
                     {CAP_LIST_JOBS, "*"},
                     {CAP_ANY_IN_NAMESPACE, "prod"}}},
        {{NS("PROD", "read")}, .refused = {{CAP_LIST_JOBS, "prod"}}},
        {{NS("prod", "scale")},
         .allowed = {{CAP_SCALE_JOB, "prod"}, {CAP_ANY_IN_NAMESPACE, "prod"}},
         .refused = {{CAP_LIST_JOBS, "prod"}, {CAP_ANY_IN_NAMESPACE, "dev"}}},
    };
    check(examples, ARRAY_SIZE(examples));
}

static void test_only_the_closest_rule_counts(void **state) {
    static const struct example examples[] = {
        {{NS("*", "deny"), NS("prod", "read")},
         .allowed = {{CAP_LIST_JOBS, "prod"}, {CAP_LIST_JOBS, "*"}},
         .refused = {{CAP_LIST_JOBS, "dev"}}},
        {{NS("*", "write"), NS("prod", "read")},
         .allowed = {{CAP_SUBMIT_JOB, "dev"}},
         .refused = {{CAP_SUBMIT_JOB, "prod"}}},
        {{NS("*", "write"), NS_WITH("prod", "")},
         .refused = {{CAP_LIST_JOBS, "prod"}, {CAP_ANY_IN_NAMESPACE, "prod"}}},
        {{NS("*", "write"), NS("prod-*", "deny")},
         .allowed = {{CAP_LIST_JOBS, "prod"}},
         .refused = {{CAP_LIST_JOBS, "prod-api"}}},
        {{NS("*", "deny"), NS("prod-*", "read")}, .allowed = {{CAP_LIST_JOBS, "prod-api"}}},
        {{NS("prod*", "read")}, .allowed = {{CAP_LIST_JOBS, "prod"}}},
        {{NS("prod*", "deny"), NS("prod", "read")}, .allowed = {{CAP_LIST_JOBS, "prod"}}},
        {{NS("p*d*i", "read")},
         .allowed = {{CAP_LIST_JOBS, "prod-api"}},
         .refused = {{CAP_LIST_JOBS, "prod-web"}}},
        {{NS("prod-*", "deny"), NS("*-api", "read")}, .refused = {{CAP_LIST_JOBS, "prod-api"}}},
        {{NS("a*", "read"), NS("*b", "deny")}, .allowed = {{CAP_LIST_JOBS, "ab"}}},
        {{NS("a*", "deny"), NS("*b", "read")}, .refused = {{CAP_LIST_JOBS, "ab"}}},
    };
    check(examples, ARRAY_SIZE(examples));
}

static void test_blocks_without_a_label_merge_and_deny_wins(void **state) {
    static const struct example examples[] = {
        {{BLOCK("node", "read"), BLOCK("node", "write")},
         .allowed = {{CAP_NODE_READ, ""}, {CAP_NODE_WRITE, "ignored"}},
         .refused = {{CAP_AGENT_READ, ""}, {CAP_ANY_IN_NAMESPACE, "*"}}},
        {{BLOCK("node", "write"), BLOCK("node", "deny")}, .refused = {{CAP_NODE_READ, ""}}},
        {{NS("*", "write")}, .refused = {{CAP_NODE_READ, "*"}, {CAP_MANAGEMENT, "*"}}},
        {{BLOCK("plugin", "list")},
         .allowed = {{CAP_PLUGIN_LIST, ""}},
         .refused = {{CAP_PLUGIN_READ, ""}}},
        {{BLOCK("plugin", "write")}, .allowed = {{CAP_PLUGIN_LIST, ""}, {CAP_PLUGIN_READ, ""}}},
        {{BLOCK("agent", "write") BLOCK("operator", "read") BLOCK("quota", "read")},
         .allowed = {{CAP_AGENT_READ, ""}, {CAP_OPERATOR_READ, ""}, {CAP_QUOTA_READ, ""}},
         .refused = {{CAP_OPERATOR_WRITE, ""}, {CAP_QUOTA_WRITE, ""}}},
        {{"operator {\n" CAPS("snapshot-save") "}"},
         .allowed = {{CAP_SNAPSHOT_SAVE, ""}},
         .refused = {{CAP_OPERATOR_READ, ""}, {CAP_KEYRING_READ, ""}, {CAP_MANAGEMENT, ""}}},
    };
    check(examples, ARRAY_SIZE(examples));
}

static void test_pools_volumes_and_node_exec_need_their_own_grant(void **state) {
    static const struct example examples[] = {
        {{RULE("node_pool", "def*", POLICY("read"))},
         .allowed = {{CAP_NODE_POOL_READ, "default"}},
         .refused = {{CAP_NODE_POOL_READ, "all"}, {CAP_NODE_POOL_WRITE, "default"}}},
        {{RULE("node_pool", "a_b", POLICY("write"))},
         .allowed = {{CAP_NODE_POOL_READ, "a_b"}, {CAP_NODE_POOL_DELETE, "a_b"}}},
        {{NS("default", "write")},
         .allowed = {{CAP_ALLOC_EXEC, "default"}},
         .refused = {{CAP_MOUNT_READONLY, "default"}, {CAP_ALLOC_NODE_EXEC, "default"}}},
        {{NS_WITH("default", POLICY("write") CAPS("alloc-node-exec"))},
         .allowed = {{CAP_ALLOC_EXEC, "default"}, {CAP_ALLOC_NODE_EXEC, "default"}}},
        {{NS("default", "write"), VOLUME("da*", "read")},
         .allowed = {{CAP_MOUNT_READONLY, "data"}},
         .refused = {{CAP_MOUNT_READWRITE, "data"}}},
        {{NS("default", "write"), VOLUME("*", "write"), VOLUME("data", "deny")},
         .allowed = {{CAP_MOUNT_READWRITE, "logs"}},
         .refused = {{CAP_MOUNT_READONLY, "data"}}},
        {{NS("default", "write"), RULE("host_volume", "data", CAPS("mount-readwrite"))},
         .allowed = {{CAP_MOUNT_READONLY, "data"}}},
        {{NS_WITH("a", CAPS("host-volume-write"))},
         .allowed = {{CAP_HOST_VOLUME_READ, "a"}, {CAP_HOST_VOLUME_DELETE, "a"}}},
        {{NS_WITH("a", CAPS("host-volume-register"))},
         .allowed = {{CAP_HOST_VOLUME_READ, "a"}, {CAP_HOST_VOLUME_CREATE, "a"}},
         .refused = {{CAP_HOST_VOLUME_DELETE, "a"}}},
    };
    check(examples, ARRAY_SIZE(examples));
}

static void test_a_policy_reads_the_same_in_every_spelling(void **state) {
    static const char *const spellings[] = {
        "{\"namespace\": {\"a\": {\"policy\": \"read\"}}, \"node\": {\"policy\": \"read\"}}",
        ("{\"namespace\": [{\"a\": [{\"policy\": \"read\", \"capabilities\": null}]}],"
         " \"node\": [{\"policy\": \"read\"}]}"),
        ("\xef\xbb\xbf# note\r\nnamespace a {\r\n\tcapabilities = [\"read-job\",]\r\n}\r\n"
         "node = { policy = \"read\" }"),
        "Namespace \"a\" { Policy = \"read\" }\nNode { Policy = \"read\" }",
        NS_WITH("a", POLICY("read") "variables {\n" RULE("path", "x/*", CAPS("destroy")) "}")
            BLOCK("node", "read"),
    };
    for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
        check(&(struct example){{spellings[i]},
                                .allowed = {{CAP_READ_JOB, "a"}, {CAP_NODE_READ, ""}},
                                .refused = {{CAP_SUBMIT_JOB, "a"}, {CAP_READ_JOB, "b"}}},
              1);
}

static size_t count_granted(const char *rules, const char *name) {
    CLEANUP(acl_freep) struct acl *acl = acl_of(&rules, 1, false);
    size_t count = 0;
    for (enum capability each = 0; each < CAP_COUNT; each++)
        count += each != CAP_ANY_IN_NAMESPACE && acl_allows(acl, each, name);
    return count;
}

static void test_a_shorthand_grants_exactly_its_capabilities(void **state) {
#define SCALING "\"read-job-scaling\", \"list-scaling-policies\", \"read-scaling-policy\", "
#define READING                                                                                    \
    SCALING "\"list-jobs\", \"parse-job\", \"read-job\", \"csi-list-volume\", "                    \
            "\"csi-read-volume\", \"host-volume-read\", "
#define WRITING                                                                                    \
    READING "\"submit-job\", \"dispatch-job\", \"scale-job\", \"read-logs\", \"read-fs\", "        \
            "\"alloc-exec\", \"alloc-lifecycle\", \"csi-mount-volume\", \"csi-write-volume\", "    \
            "\"submit-recommendation\", \"host-volume-create\""
#define SPELT_OUT(name, list) NS(name, name), NS_WITH(name, "capabilities = [" list "]"), name
    static const struct {
        const char *shorthand, *spelt_out, *label;
        size_t count;
    } cases[] = {
        {SPELT_OUT("read", READING), 9},
        {SPELT_OUT("write", WRITING), 20},
        {SPELT_OUT("scale", SCALING "\"scale-job\""), 4},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *both = xasprintf("%s%s", cases[i].shorthand, cases[i].spelt_out);
        assert_int_equal(count_granted(cases[i].shorthand, cases[i].label), cases[i].count);
        assert_int_equal(count_granted(cases[i].spelt_out, cases[i].label), cases[i].count);
        assert_int_equal(count_granted(both, cases[i].label), cases[i].count);
    }
    assert_int_equal(count_granted(NS_WITH("a", CAPS("sentinel-override")), "a"), 1);
    assert_int_equal(count_granted(NS_WITH("a", CAPS("csi-register-plugin")), "a"), 1);
}

static void test_management_holds_everything_and_no_policy_nothing(void **state) {
    CLEANUP(acl_freep) struct acl *all = acl_new(true);
    CLEANUP(acl_freep) struct acl *none = acl_new(false);
    for (enum capability each = 0; each < CAP_COUNT; each++) {
        assert_int_equal(acl_allows(all, each, "a"), each != CAP_NONE);
        assert_false(acl_allows(none, each, "*"));
    }
}

static void test_allow_exec_grants_just_its_argument_lists(void **state) {
    static const char *const policies[] = {
        NS_WITH("a", EXEC("[\"dump\", \"app\"], [\"tail\", \"-n\", \"*\", \"*.log\"],")),
        "{\"namespace\": {\"a\": {\"allow_exec\": [[\"ls\", \"-l\", \"**\"]]}}}",
        NS_WITH("*", EXEC("[\"date\"]")) NS_WITH("shut", EXEC("[\"id\"]")) NS("all", "write"),
        NS("shut", "deny") NS_WITH("none", EXEC("")),
    };
    static const struct {
        const char *namespace, *argv[6];
        bool allowed;
    } cases[] = {
        {"a", {"dump", "app"}, true},
        {"a", {"dump"}, false},
        {"a", {"dump", "app", ""}, false},
        {"a", {"dump app"}, false},
        {"a", {"/bin/dump", "app"}, false},
        {"a", {"Dump", "app"}, false},
        {"a", {NULL}, false},
        {"a", {"tail", "-n", "5", "*.log"}, true},
        {"a", {"tail", "-n", "", "*.log"}, true},
        {"a", {"tail", "-n", "5", "a.log"}, false},
        {"a", {"tail", "-n", "-f", "*.log"}, false},
        {"a", {"tail", "-n", "*.log"}, false},
        {"a", {"tail", "-n", "5", "6", "*.log"}, false},
        {"a", {"ls", "-l"}, true},
        {"a", {"ls", "-l", "x", "y-z"}, true},
        {"a", {"ls", "-l", "x", "-"}, false},
        {"a", {"ls", "-l", "--", "x"}, false},
        {"a", {"ls"}, false},
        {"a", {"date"}, false},
        {"other", {"date"}, true},
        {"other", {"dump", "app"}, false},
        {"all", {"date"}, false},
        {"none", {"date"}, false},
        {"shut", {"id"}, false},
        {"*", {"id"}, false},
        {"*", {"dump", "app"}, true},
    };
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        CLEANUP(acl_freep) struct acl *acl = acl_of(policies, ARRAY_SIZE(policies), i % 2);
        CLEANUP(strings_clear) struct strings argv = {0};
        for (const char *const *word = cases[i / 2].argv; *word; word++)
            strings_add(&argv, *word);
        if (acl_allows_command(acl, cases[i / 2].namespace, "web", &argv) != cases[i / 2].allowed)
            fail_msg("case %zu", i / 2 + 1);
        assert_true(acl_allows(acl, CAP_ANY_IN_NAMESPACE, "a"));
        assert_false(acl_allows(acl, CAP_ALLOC_EXEC, "a"));
        assert_false(acl_allows(acl, CAP_ANY_IN_NAMESPACE, "shut"));
        assert_false(acl_allows(acl, CAP_ANY_IN_NAMESPACE, "none"));
    }
}

static void test_a_faulty_policy_names_its_fault_and_grants_nothing(void **state) {
    static const char *const cases[][2] = {
        {"namespace {\n" POLICY("read") "}", "like namespace \"NAME\""},
        {NS("a_b", "read"), "a namespace label is"},
        {NS("", "read"), "a namespace label is"},
        {NS("a", "list"), "p:5:1: \"list\" is not a namespace policy"},
        {BLOCK("node", "list"), "\"list\" is not a node policy"},
        {BLOCK("node", ""), "\"\" is not a node policy"},
        {"node {}", "needs a policy"},
        {"node {\n" CAPS("deny") "}", "not \"capabilities\""},
        {NS_WITH("a", CAPS("fly")), "\"fly\" is not a namespace capability"},
        {NS_WITH("a", CAPS("mount-readonly")), "is not a namespace capability"},
        {NS_WITH("a", "capabilities = \"deny\""), "a list of strings"},
        {NS_WITH("a", "capabilities = [1]"), "a list of strings"},
        {NS_WITH("a", "policy {}"), "must be a string"},
        {NS_WITH("a", "polcy = \"deny\""), "not \"polcy\""},
        {NS_WITH("a", POLICY("write") "Policy = \"read\""), "twice"},
        {NS_WITH("a", "allow_exec = \"ls\""), "a list of lists of strings"},
        {NS_WITH("a", "allow_exec {}"), "a list of lists of strings"},
        {NS_WITH("a", EXEC("\"ls\"")), "a list of lists of strings"},
        {NS_WITH("a", EXEC("[\"ls\", 1]")), "a list of lists of strings"},
        {NS_WITH("a", EXEC("[\"ls\"], []")), "command 2 of allow_exec must have 1 to 64"},
        {NS_WITH("a", EXEC("[\"**\"]")), "must name its program"},
        {NS_WITH("a", EXEC("[\"/bin/*\"]")), "must name its program"},
        {NS_WITH("a", EXEC("[\"ls\", \"**\", \"x\"]")), "must come last"},
        {NS_WITH("a", EXEC("[\"ls\", \"**\\u0000x\"]")), "p:5:"},
        {NS_WITH("a", EXEC("") "Allow_Exec = []"), "twice"},
        {RULE("host_volume", "a", EXEC("")), "not \"allow_exec\""},
        {RULE("host_volume", "a", JOBS("web")), "not \"orch_jobs\""},
        {JOBS("web"), "\"orch_jobs\" is not one of namespace, "},
        {BLOCK("nodes", "deny"), "\"nodes\" is not one of namespace, "},
        {"namespace \"a\" {", "p:4:"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(acl_freep) struct acl *acl = acl_new(false);
        AUTO_FREE char *rules = xasprintf("node {\npolicy = \"read\"\n}\n%s", cases[i][0]);
        struct error err;
        assert_int_equal(add(acl, rules, &err), -1);
        assert_int_equal(err.code, ERR_INVALID);
        assert_contains(err.message, cases[i][1]);
        assert_false(acl_allows(acl, CAP_NODE_READ, ""));
    }
}

static void test_a_stored_policy_needs_a_plain_name_and_a_rule(void **state) {
    struct policy policy = {.name = "ops-1", .description = "", .rules = NS("a", "read")};
    struct error err;
    assert_int_equal(policy_validate(&policy, &err), 0);
    policy.rules = "# nothing\n";
    assert_int_equal(policy_validate(&policy, &err), -1);
    assert_contains(err.message, "no rules");
    policy.name = "a/b";
    assert_int_equal(policy_validate(&policy, &err), -1);
    assert_contains(err.message, "name");
}

/* orch's own attributes, and policies that Nomad holds. */

static struct acl *nomad_acl_of(const char *const *policies, size_t count, bool backwards) {
    struct acl *acl = acl_new(false);
    for (size_t i = 0; i < count; i++) {
        char *rules = (char *)policies[backwards ? count - 1 - i : i];
        if (rules)
            acl_add_nomad_policy(acl, &(struct policy){.name = "p", .rules = rules});
    }
    return acl;
}

static bool may_list(const struct acl *acl, const char *namespace, const char *job_id) {
    return acl_allows_command(acl, namespace, job_id, &(struct strings){(char *[]){"ls", NULL}, 1});
}

#define EXEC_AND_LS ORCH("alloc-exec") EXEC("[\"ls\"]")

static void test_orchs_rights_hold_in_the_jobs_of_their_own_block(void **state) {
    static const struct job_case {
        const char *policies[2], *namespace, *job_id;
        bool allowed;
    } cases[] = {
        {{NS_WITH("a", EXEC_AND_LS)}, "a", "web", true},
        {{NS_WITH("a", EXEC_AND_LS)}, "b", "web", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "a", "web", true},
        {{NS_WITH("a", JOBS("web") EXEC_AND_LS)}, "a", "web-1", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "a", "Web", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "a", "web/periodic-1", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "a", "", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "a", "*", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "*", ANY_JOB, true},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web"))}, "*", "db", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web/*"))}, "a", "web/periodic-1", true},
        {{NS_WITH("a", EXEC_AND_LS JOBS("web-*"))}, "a", "old-web-1", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("w?b"))}, "a", "web", false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("db\", \"web"))}, "a", "web", true},
        {{NS_WITH("a", EXEC_AND_LS JOBS(""))}, "a", "web", false},
        {{NS_WITH("a", EXEC_AND_LS "orch_jobs = []")}, "a", "web", false},
        {{NS_WITH("a", EXEC_AND_LS "orch_jobs = []")}, "a", ANY_JOB, false},
        {{NS_WITH("a", EXEC_AND_LS "ORCH_Jobs = [\"db\"]")}, "a", "web", false},
        /* No block lends another its jobs, or narrows it. */
        {{NS_WITH("a", EXEC_AND_LS JOBS("db")), NS_WITH("a", ORCH("session-read") JOBS("web"))},
         "a",
         "web",
         false},
        {{NS_WITH("a", EXEC_AND_LS JOBS("db")) NS_WITH("a", ORCH("session-read"))},
         "a",
         "web",
         false},
        {{NS_WITH("a", EXEC_AND_LS), NS_WITH("a", JOBS("db"))}, "a", "web", true},
        {{NS_WITH("a", EXEC_AND_LS JOBS("db")), NS_WITH("a", EXEC_AND_LS JOBS("web"))},
         "a",
         "web",
         true},
        /* Only the closest label counts, and a deny holds in every job. */
        {{NS_WITH("*", EXEC_AND_LS), NS("a", "read")}, "a", "web", false},
        {{NS_WITH("*", EXEC_AND_LS), NS("a", "read")}, "b", "web", true},
        {{NS("*", "deny"), NS_WITH("a", EXEC_AND_LS)}, "a", "web", true},
        {{NS("*", "write"), NS_WITH("a", EXEC_AND_LS JOBS("db"))}, "a", "web", false},
        {{NS_WITH("a", EXEC_AND_LS), NS("a", "deny")}, "*", ANY_JOB, false},
        {{NS_WITH("a", EXEC_AND_LS), NS_WITH("a", CAPS("deny") JOBS("db"))}, "a", "web", false},
    };
    for (size_t i = 0; i < 4 * ARRAY_SIZE(cases); i++) {
        const struct job_case *each = &cases[i / 4];
        CLEANUP(acl_freep)
        struct acl *acl = (i & 2 ? nomad_acl_of : acl_of)(each->policies, 2, i & 1);
        assert_string_equal(acl_fault(acl), "");
        assert_false(acl_allows(acl, CAP_ALLOC_EXEC, "a"));
        if (acl_allows_in_job(acl, CAP_ALLOC_EXEC, each->namespace, each->job_id) !=
                each->allowed ||
            may_list(acl, each->namespace, each->job_id) != each->allowed)
            fail_msg("case %zu", i / 4 + 1);
    }
}

static void test_orchs_rights_can_be_written_in_json(void **state) {
    const char *rules = "{\"namespace\": {\"a\": {\r\"orch_jobs\": [\"web\"],"
                        " \"orch_capabilities\": [\"alloc-exec\"]}}}";
    for (int is_nomads = 0; is_nomads < 2; is_nomads++) {
        CLEANUP(acl_freep) struct acl *acl = (is_nomads ? nomad_acl_of : acl_of)(&rules, 1, false);
        assert_true(acl_allows_in_job(acl, CAP_ALLOC_EXEC, "a", "web"));
        assert_false(acl_allows_in_job(acl, CAP_ALLOC_EXEC, "a", "db"));
    }
}

static void test_orch_jobs_does_not_narrow_what_nomad_grants(void **state) {
    const char *rules = NS_WITH("a", CAPS("alloc-exec") JOBS("db"));
    CLEANUP(acl_freep) struct acl *acl = acl_of(&rules, 1, false);
    assert_true(acl_allows_in_job(acl, CAP_ALLOC_EXEC, "a", "web"));
}

static void test_orch_capabilities_takes_ten_rights_and_each_grants_itself(void **state) {
    CLEANUP(strings_clear) struct strings taken = {0};
    for (enum capability named = 0; named < CAP_COUNT; named++) {
        const char *name = capability_rows[named].name;
        AUTO_FREE char *rules = xasprintf(NS_WITH("a", ORCH("%s")), name ?: "deny");
        CLEANUP(acl_freep) struct acl *acl = acl_new(false);
        struct error err;
        if (add(acl, rules, &err) < 0)
            continue;
        strings_add(&taken, name);
        for (enum capability each = 0; each < CAP_COUNT; each++) {
            bool is_any = each == CAP_ANY_IN_NAMESPACE;
            assert_int_equal(acl_allows(acl, each, "a"), is_any);
            assert_int_equal(acl_allows_in_job(acl, each, "a", "web"),
                             is_any || each == named ||
                                 (named == CAP_SESSION_JOIN && each == CAP_SESSION_WATCH));
        }
    }
    AUTO_FREE char *list = strings_join(&taken, " ");
    assert_string_equal(list, "alloc-exec alloc-node-exec alloc-exec-as alloc-port-forward "
                              "alloc-reverse-forward "
                              "session-read session-watch session-join session-kill "
                              "access-request access-approve");
}

static void test_a_faulty_attribute_is_refused_or_in_nomad_voids_orchs_rights(void **state) {
    static const char *const cases[][2] = {
        {NS_WITH("b", "orch_job = [\"db\"]"), "\"orch_job\" is neither"},
        {NS_WITH("b", "orch-jobs = [\"db\"]"), "orch-jobs"},
        {NS_WITH("b", "orch_jobs = \"db\""), "orch_jobs must be a list of strings"},
        {NS_WITH("b", "orch_jobs = [[\"db\"]]"), "orch_jobs must be a list of strings"},
        {NS_WITH("b", "orch_jobs = null"), "orch_jobs must be a list of strings"},
        {NS_WITH("b", "orch_jobs {}"), "orch_jobs must be a list of strings"},
        {NS_WITH("b", JOBS("db") JOBS("web")), "orch_jobs is set twice"},
        {NS_WITH("b", "orch_capabilities = \"alloc-exec\""), "must be a list of strings"},
        {NS_WITH("b", ORCH("read-logs")), "not \"read-logs\""},
        {NS_WITH("b", ORCH("deny")), "not \"deny\""},
        {NS_WITH("b", EXEC("[]")), "allow_exec must have"},
        {NS_WITH("b", "variables {\n" JOBS("db") "}"), "orch_jobs belongs"},
        {RULE("host_volume", "b", JOBS("db")), "orch_jobs"},
        {JOBS("db"), "orch_jobs"},
    };
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *rules = xasprintf("%s%s", cases[i / 2][0], NS("c", "write"));
        const char *policies[] = {NS_WITH("a", POLICY("read") EXEC_AND_LS), rules};
        CLEANUP(acl_freep) struct acl *acl = nomad_acl_of(policies, 2, i % 2);
        assert_contains(acl_fault(acl), cases[i / 2][1]);
        assert_true(acl_is_complete(acl));
        assert_true(acl_allows(acl, CAP_READ_JOB, "a"));
        assert_true(acl_allows_in_job(acl, CAP_ALLOC_EXEC, "c", "web"));
        assert_false(acl_allows_in_job(acl, CAP_ALLOC_EXEC, "a", ANY_JOB));
        assert_false(may_list(acl, "*", ANY_JOB));
        struct error err;
        assert_int_equal(add(acl, rules, &err), -1);
    }
}

static void test_orch_jobs_has_a_limit(void **state) {
    AUTO_BUF struct buf names = {0};
    for (int count = 1; count <= 257; count++) {
        buf_printf(&names, "\"job-%d\",", count);
        AUTO_FREE char *rules = xasprintf(NS_WITH("a", "orch_jobs = [%s]"), buf_text(&names));
        CLEANUP(acl_freep) struct acl *acl = acl_new(false);
        struct error err;
        assert_int_equal(add(acl, rules, &err), count <= 256 ? 0 : -1);
    }
}

static void test_names_that_only_nomad_knows_are_skipped(void **state) {
    static const char *const extras[] = {
        NS_WITH("a", CAPS("fly")),
        NS_WITH("a", "owner = \"ops\"\nnotes {\n" POLICY("deny") "}"),
        NS_WITH("a", "orchestrator = \"nomad\""),
        NS_WITH("a", "variables {\n" RULE("path", "*", CAPS("deny")) "}"),
        "operator {\n" CAPS("fly") "}",
        BLOCK("sentinel", "read"),
        "# nothing",
        "",
    };
    for (size_t i = 0; i < ARRAY_SIZE(extras); i++) {
        const char *policies[] = {NS_WITH("a", EXEC_AND_LS), extras[i]};
        CLEANUP(acl_freep) struct acl *acl = nomad_acl_of(policies, 2, false);
        assert_string_equal(acl_fault(acl), "");
        for (enum capability each = 0; each < CAP_COUNT; each++)
            assert_int_equal(acl_allows_in_job(acl, each, "a", "web"),
                             each == CAP_ALLOC_EXEC || each == CAP_ANY_IN_NAMESPACE);
    }
}

static void test_with_a_policy_lacking_nothing_is_allowed(void **state) {
    static const char *const cases[][2] = {
        {NULL, "no answer"}, /* it could not be fetched */
        {NS_WITH("b", "mask = 0xff"), "p:2:8: "},
        {"# Nomad reads on\r" NS("b", "read"), "carriage return"},
        {"{\"namespace\": {\"b\": {\"notes\": {\"policy\": \"deny\"}}}}", "only objects"},
        {"{\"namespace\": {\"b\": {\"allow_exec\": [[\"ls\"]]}}}", "misreads allow_exec in JSON"},
        {NS("b", "future"), "\"future\" is not a namespace policy"},
    };
    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        const char *policies[] = {NS_WITH("a", POLICY("write") EXEC_AND_LS) BLOCK("node", "write"),
                                  cases[i / 2][0]};
        CLEANUP(acl_freep) struct acl *acl = nomad_acl_of(policies, 2, i % 2);
        if (!policies[1])
            acl_lack_policy(acl, "no answer");
        assert_false(acl_is_complete(acl));
        assert_contains(acl_fault(acl), cases[i / 2][1]);
        for (enum capability each = 0; each < CAP_COUNT; each++)
            assert_false(acl_allows_in_job(acl, each, "a", "web") ||
                         acl_allows_in_job(acl, each, "*", ANY_JOB));
        assert_false(may_list(acl, "*", ANY_JOB));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rules_with_one_label_add_up_unless_one_denies),
        cmocka_unit_test(test_only_the_closest_rule_counts),
        cmocka_unit_test(test_blocks_without_a_label_merge_and_deny_wins),
        cmocka_unit_test(test_pools_volumes_and_node_exec_need_their_own_grant),
        cmocka_unit_test(test_a_policy_reads_the_same_in_every_spelling),
        cmocka_unit_test(test_a_shorthand_grants_exactly_its_capabilities),
        cmocka_unit_test(test_management_holds_everything_and_no_policy_nothing),
        cmocka_unit_test(test_allow_exec_grants_just_its_argument_lists),
        cmocka_unit_test(test_a_faulty_policy_names_its_fault_and_grants_nothing),
        cmocka_unit_test(test_a_stored_policy_needs_a_plain_name_and_a_rule),
        cmocka_unit_test(test_orchs_rights_hold_in_the_jobs_of_their_own_block),
        cmocka_unit_test(test_orchs_rights_can_be_written_in_json),
        cmocka_unit_test(test_orch_jobs_does_not_narrow_what_nomad_grants),
        cmocka_unit_test(test_orch_capabilities_takes_ten_rights_and_each_grants_itself),
        cmocka_unit_test(test_a_faulty_attribute_is_refused_or_in_nomad_voids_orchs_rights),
        cmocka_unit_test(test_orch_jobs_has_a_limit),
        cmocka_unit_test(test_names_that_only_nomad_knows_are_skipped),
        cmocka_unit_test(test_with_a_policy_lacking_nothing_is_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
