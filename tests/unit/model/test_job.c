#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "model/job/jobspec.h"
#include "model/job/refusals.h"
#include "model/namespace.h"
#include "model/node.h"
#include "tests/unit/unit.h"

#define AUTO_JOB CLEANUP(job_freep)
#define TASK(body) "task \"t\" {\ndriver = \"raw_exec\"\n" body "\n}\n"
#define JOB(body) "job \"j\" {\n" body "}\n"
#define GROUP(body) JOB("group \"g\" {\n" body "}\n")
/* In the API's form; ' stands for ". */
#define API_JOB(task_members)                                                                      \
    "{'ID': 'j', 'TaskGroups': [{'Name': 'g', 'Tasks': [{'Name': 't', 'Driver': "                  \
    "'d', " task_members "}]}]}"

static struct error err;
static struct strings warnings, refusals;
static struct job_inputs inputs;

static int forget(void **state) {
    strings_clear(&warnings);
    strings_clear(&refusals);
    job_inputs_clear(&inputs);
    return 0;
}

static struct job *try_load(const char *source) {
    AUTO_FREE char *text = xstrdup(source);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    strings_clear(&refusals);
    json_auto_t *json = jobspec_parse("f", span_of_text(text), &inputs, &warnings, &refusals, &err);
    return json ? job_admit(json, "default", "global", &warnings, &err) : NULL;
}

static struct job *load(const char *text) {
    struct job *job = try_load(text);
    if (!job)
        fail_msg("%s: %s", text, err.message);
    return job;
}

static const struct task *first_task(const struct job *job) {
    return group_task(job->groups.items[0], "t");
}

static void assert_all_refused(const char *const (*cases)[2], size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (try_load(cases[i][0]))
            fail_msg("accepted: %s", cases[i][0]);
        assert_contains(err.message, cases[i][1]);
    }
}

static void test_keys_and_numbers_become_text_and_a_shells_argument_stays(void **state) {
    AUTO_JOB struct job *job = load("variables { k = 'K' }\n" JOB(
        TASK("env = { '${var.k}' = 'v', L = '${1}', S = 0.00001, B = -1.5e23, H = 2.5 }")));
    const char *const expected[][2] = {{"K", "v"},
                                       {"L", "${1}"},
                                       {"S", "0.00001"},
                                       {"B", "-150000000000000000000000"},
                                       {"H", "2.5"}};
    for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
        assert_string_equal(string_map_get(&first_task(job)->env, expected[i][0]), expected[i][1]);
}

static void test_flag_may_hold_references_for_the_node(void **state) {
    string_map_set(&inputs.flags, "m", "{ A = \"${NOMAD_TASK_DIR}/x\", B = \"${node.class}\" }");
    AUTO_JOB struct job *job =
        load("variable 'm' { type = map(string) }\n" JOB(TASK("env = var.m")));
    assert_string_equal(string_map_get(&first_task(job)->env, "A"), "${NOMAD_TASK_DIR}/x");
    assert_string_equal(string_map_get(&first_task(job)->env, "B"), "${node.class}");
}

static void test_network_of_a_task_has_no_mode_but_host(void **state) {
    AUTO_JOB struct job *job = load(JOB(TASK("resources {\nnetwork { mode = 'host' }\n}")));
    assert_non_null(first_task(job));
    assert_null(try_load(JOB(TASK("resources {\nnetwork { mode = 'none' }\n}"))));
    assert_contains(err.message, "network mode \"none\" is not supported");
}

static void test_job_gets_every_default(void **state) {
    AUTO_JOB struct job *job = load(JOB(TASK("")));
    assert_string_equal(job->name, "j");
    assert_string_equal(job->namespace, "default");
    assert_string_equal(job->region, "global");
    assert_string_equal(job->node_pool, "default");
    assert_string_equal(job->datacenters.items[0], "*");
    assert_int_equal(job->kind, JOB_SERVICE);
    assert_int_equal(job_group(job, "t")->count, 1);
    assert_int_equal(first_task(job)->resources->memory_mb, 300);
    assert_int_equal(first_task(job)->restart->attempts, 2);
    assert_int_equal(first_task(job)->kill_timeout_ns, 5 * SECOND_NS);
    assert_int_equal(warnings.count, 0);
}

static void test_task_inherits_each_restart_field_that_it_leaves_out(void **state) {
    AUTO_JOB struct job *job = load(
        JOB("type = 'batch'\n group 'g' {\n"
            "restart { mode = 'delay', attempts = 7 }\n" TASK("restart { attempts = 0 }") "}"));
    const struct restart_policy *restart = first_task(job)->restart;
    assert_int_equal(restart->attempts, 0);
    assert_int_equal(restart->mode, RESTART_DELAY);
    assert_int_equal(restart->interval_ns, 24 * HOUR_NS);
}

static void test_job_is_the_same_in_every_form(void **state) {
    static const char *const forms[] = {
        API_JOB("'env': {'A': '1'}, 'Templates': [], 'Vault': null, 'Leader': false"),
        "{'Job': " API_JOB("'Env': {'A': '1'}, 'LogConfig': {'MaxFiles': null},") "}",
        "{'job': {'j': {'group': {'g': {'task': {'t': {'driver': 'd', 'env': [{'A': 1}]}}}}}}}",
        GROUP("task t { driver = 'd', env = { A = 1 } }"),
    };
    AUTO_JOB struct job *first = load(GROUP("task 't' {\n driver = 'd'\n env { A = '1' }\n}"));
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        AUTO_JOB struct job *job = load(forms[i]);
        assert_true(job_same_spec(first, job));
    }
    assert_int_equal(warnings.count, 0);
}

static void test_job_that_is_read_back_is_admitted_unchanged(void **state) {
    AUTO_JOB struct job *job = load(JOB(TASK("config { command = 'x' }")));
    job->version = job->submit_time_ns = job->stamp.modify_index = 9;
    json_auto_t *json = record_encode(&job_type, job);
    AUTO_JOB struct job *again = job_admit(json, "other", "other", &warnings, &err);
    assert_int_equal(again->version, 0);
    assert_int_equal(warnings.count, 0);
    assert_true(job_same_spec(job, again));
    json_set_text(first_task(again)->config, "command", "y");
    assert_false(job_same_spec(job, again));
}

#define PLUGIN(body) JOB(TASK("csi_plugin {\n" body "\n}"))
#define CSI_VOLUME(alias, body) "volume '" alias "' {\n type = 'csi'\n" body "\n}\n"
#define MODES(access) "attachment_mode = 'file-system', access_mode = '" access "'\n"
#define WRITER MODES("single-node-writer")
#define USER(body) GROUP(CSI_VOLUME("v", body) TASK(""))

static void test_csi_plugin_gets_its_defaults_in_both_forms(void **state) {
    AUTO_JOB struct job *job =
        load(GROUP("task 't' {\n driver = 'd'\n csi_plugin { id = 'a.b', type = 'node' }\n}"));
    const struct csi_plugin *plugin = first_task(job)->csi_plugin;
    assert_int_equal(plugin->kind, CSI_NODE);
    assert_string_equal(plugin->mount_dir, "/csi");
    assert_string_equal(plugin->staging_dir, "/local/csi");
    assert_int_equal(plugin->health_timeout_ns, 30 * SECOND_NS);
    AUTO_JOB struct job *sent = load(API_JOB(
        "'CSIPluginConfig': {'ID': 'a.b', 'Type': 'node', 'MountDir': '', 'HealthTimeout': 0}"));
    assert_true(job_same_spec(job, sent));
}

static void test_csi_volume_keeps_its_mount_options(void **state) {
    AUTO_JOB struct job *job = load(USER("source = 's', " MODES(
        "multi-node-multi-writer") "mount_options { fs_type = 'xfs', mount_flags = ['a', 'b'] }"));
    const struct volume_request *request = job_group(job, "g")->volumes.items[0];
    assert_string_equal(request->mount_options->fs_type, "xfs");
    assert_string_equal(request->mount_options->flags.items[1], "b");
}

static void test_bad_csi_block_is_refused(void **state) {
    static const char *const cases[][2] = {
        {PLUGIN("id = 'p'"), "type must be controller, node or monolith"},
        {PLUGIN("id = 'p', type = 'both'"), "monolith"},
        {PLUGIN("type = 'node'"), "id is missing"},
        {PLUGIN("id = 'a/b', type = 'node'"), "invalid id"},
        {PLUGIN("id = '..', type = 'node'"), "must not start with"},
        {PLUGIN("id = 'p', type = 'node', mount_dir = 'csi'"), "must be an absolute path"},
        {PLUGIN("id = 'p', type = 'node', stage_publish_base_dir = '/a/..'"), "must not hold"},
        {PLUGIN("id = 'p', type = 'node', mount_dir = '/local/csi'"), "must differ"},
        {USER("source = 's', access_mode = 'single-node-writer'"), "attachment_mode must be"},
        {USER("source = 's', attachment_mode = 'file-system'"), "access_mode must be"},
        {USER("source = 's', " MODES("multi-node-reader-only")), "needs read_only"},
        {USER("source = 'a/b', " WRITER), "must not contain '/'"},
        {USER("source = 's', " WRITER "mount_options { mount_flags = ['[REDACTED]'] }"),
         "give the real ones"},
        {GROUP(CSI_VOLUME("v", WRITER "source = 's'") CSI_VOLUME("w", WRITER "source = 's'")
                   TASK("")),
         "the same source"},
        {GROUP(CSI_VOLUME("v", WRITER "source = 's[1]'")
                   CSI_VOLUME("w", WRITER "source = 's', per_alloc = true") TASK("")),
         "the same source"},
        {GROUP("volume 'v' {\n type = 'host', source = 's'\n mount_options { fs_type = 'x' "
               "}\n}\n" TASK("")),
         "only for type"},
    };
    assert_all_refused(cases, ARRAY_SIZE(cases));
}

static void test_what_is_not_carried_out_gives_one_warning(void **state) {
    record_free(&job_type, load(JOB("spread { weight = f(1) + 2 }\n" TASK(""))));
    record_free(&job_type, load(API_JOB("'Affinities': [{}], 'Colour': 1")));
    AUTO_FREE char *all = strings_join(&warnings, "\n");
    assert_string_equal(
        all, "f:2:1: \"spread\" is ignored: orch does not carry it out\n"
             "group \"g\": task \"t\": \"affinity\" is ignored: orch does not carry it out\n"
             "group \"g\": task \"t\": unknown field \"Colour\" is ignored");
}

static void test_what_would_change_the_outcome_is_refused_by_name(void **state) {
    static const char *const cases[][2] = {
        {GROUP("vault {}" TASK("")), "f:3:1: \"vault\" is not supported"},
        {API_JOB("'secrets': [{}]"), "group \"g\": task \"t\": \"secret\" is not supported"},
        {API_JOB("'Vault': {'Policies': null}"), "\"vault\" is not supported"},
        {API_JOB("'Leader': true"), "\"leader\" is not supported"},
    };
    assert_all_refused(cases, ARRAY_SIZE(cases));
}

static void test_invalid_job_is_refused_with_the_cause(void **state) {
    static const char *const cases[][2] = {
        {"", "f:1:1: a job file holds exactly one block"},
        {JOB("") JOB(""), "f:3:1: a job file holds exactly one block"},
        {"jobs 'j' {}", "did you mean \"job\"?"},
        {JOB(""), "the number of groups must be from 1"},
        {GROUP("cont = 2\n"),
         "f:3:1: \"cont\" does not belong in a group block; did you mean \"count\"?"},
        {GROUP("count = 1\ncount = 2\n"), "f:4:1: \"count\" is given twice"},
        {GROUP("count = 'two'\n"), "f:3:1: \"count\" must be a whole number"},
        {GROUP("count = -1\n" TASK("")), "group \"g\": count must be from 0"},
        {GROUP(TASK("") TASK("")), "two tasks are named \"t\""},
        {GROUP("task '../x' {}"), "must not contain '/'"},
        {GROUP("task '..' {}"), "must not start with '.'"},
        {GROUP("task 'alloc' {}"), "or be \"alloc\""},
        {GROUP("task 'a\\nb' {}"), "cannot be printed"},
        {GROUP("task 't' {}"), "task \"t\": driver is missing"},
        {JOB("type = batch\n" TASK("")), "not one of service, batch, system"},
        {JOB("type = 'cron'\n" TASK("")), "not one of service, batch, system"},
        {JOB("namespace = '*'\n" TASK("")), "invalid namespace"},
        {JOB("id = 'a b'\n" TASK("")), "must not contain ' '"},
        {JOB("type = 'system'\ngroup 'g' {\ncount = 2\n" TASK("") "}"), "once on each node"},
        {JOB(TASK("kill_signal = 'SIGNOPE'")), "is not a signal"},
        {JOB(TASK("kill_timeout = 5")), "must be a duration"},
        {JOB(TASK("env { 'A=B' = 1 }")), "must not contain '='"},
        {JOB(TASK("env { A = [] }")), "\"A\" in \"env\" must be a string"},
        {API_JOB("'RestartPolicy': 3"), "RestartPolicy: must be an object"},
        {JOB(TASK("config { a = [[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]] }")), "nested more than 16"},
        {GROUP("network { mode = 'bridge' }\n" TASK("")), "mode \"bridge\" is not supported"},
        {JOB(TASK("service { port = 'p' }")), "no port labelled \"p\""},
        {GROUP("service { check { type = 'script' } }\n" TASK("")), "needs a task"},
        {JOB(TASK("service { check { type = 'tcp', interval = '1ms' } }")), "from 100ms"},
        {JOB(TASK("logs { max_files = 0 }")), "max_files must be from 1"},
        {JOB(TASK("constraint { attribute = 'a', regexp = '(' }")), "invalid regexp"},
        {JOB(TASK("constraint { attribute = 'a', version = 'new' }")), "is not a condition"},
        {JOB(TASK("constraint { attribute = '${node.x}' }")), "nothing that a node has"},
        {API_JOB("'Config': 3"), "config must be an object"},
        {"{'ID': 'j', 'TaskGroups': [null, 1]}", "TaskGroups: item 1: must be an object"},
    };
    assert_all_refused(cases, ARRAY_SIZE(cases));
}

static void test_variables_are_expanded_and_other_references_kept(void **state) {
    string_map_set(&inputs.flags, "n", "3");
    string_map_set(&inputs.flags, "dcs", "[\"a\", \"b\"]");
    string_map_set(&inputs.flags, "word", "${var.n}");
    AUTO_JOB struct job *job =
        load(JOB("datacenters = var.dcs\n group 'g' {\n count = var.n\n" TASK(
            "env = local.env\n meta { m = local.env.B }") "}") "variable 'n' { type = number }\n"
                                                               "variable 'dcs' { type = "
                                                               "list(string) }\n"
                                                               "variables { word = 'x' }\n"
                                                               "locals {\n env = { A = '${local.b} "
                                                               "${node.class} $${var.n} %%{', B = "
                                                               "var.word }\n"
                                                               " b = 'n=${ var.n }'\n}");
    assert_int_equal(job->datacenters.count, 2);
    assert_int_equal(job_group(job, "g")->count, 3);
    assert_string_equal(string_map_get(&first_task(job)->env, "A"),
                        "n=3 ${node.class} ${var.n} %{");
    assert_string_equal(string_map_get(&first_task(job)->meta, "m"), "${var.n}");
}

static void test_other_expressions_are_refused_with_their_position(void **state) {
    static const char *const cases[][2] = {
        {JOB("name = upper('x')\n"), "f:2:1: the function upper() is not supported"},
        {JOB("name = '${A:-b}'\n"), "write $${ for a literal ${"},
        {JOB("name = '%{if x}'\n"), "f:2:1: directives"},
        {JOB("priority = 1 + 2\n"), "f:2:1: only a name such as var.x"},
        {JOB("datacenters = [for x in var.l : x]\n"), "f:2:1: only a name such as var.x"},
        {JOB("name = file('/etc/passwd')\n"), "f:2:1: file() is not available here"},
        {JOB("name = var.l[1]\n") "variables { l = [0] }", "var.l[1] is not defined"},
        {JOB("name = var.nmae\n") "variables { name = 1 }", "did you mean \"name\"?"},
        {JOB("name = 'a${var.l}'\n") "variables { l = [] }", "cannot be part of a string"},
        {JOB("name = local.a\n") "locals { a = local.a }", "refers to itself"},
        {"variable 'v' {}" JOB(""), "f:1:1: variable \"v\" has no default"},
        {JOB("group '${var.x}' {}"), "cannot hold ${...}"},
    };
    assert_all_refused(cases, ARRAY_SIZE(cases));
    string_map_set(&inputs.flags, "x", "1");
    assert_null(try_load(JOB(TASK(""))));
    assert_contains(err.message, "-var sets \"x\", which the job does not declare");
}

static void test_variable_is_converted_to_its_type(void **state) {
    static const char *const cases[][3] = {
        {"string", "1.50", "\"1.5\""},
        {"number", "'007'", "7"},
        {"number", "022", "22"},
        {"bool", "'1'", "true"},
        {"string", "null", "null"},
        {"set(string)", "['b', 'a', 'b', 1]", "[\"1\",\"a\",\"b\"]"},
        {"set(number)", "[10, 9, '9']", "[9,10]"},
        {"map(list(bool))", "{ a = ['false'] }", "{\"a\":[false]}"},
        {"tuple([string, number])", "[1, '2']", "[\"1\",2]"},
        {"object({\n a = string\n})", "{ a = 1, b = 2 }", "{\"a\":\"1\"}"},
        {"number", "'1 2'", "must be of type number"},
        {"bool", "1", "must be of type bool"},
        {"string", "[]", "must be of type string"},
        {"list(number)", "[1, 'x']", "item 2: must be of type number"},
        {"list(string)", "'a'", "must be of type list"},
        {"tuple([bool])", "[]", "must be a list of 1 items"},
        {"object({ a = bool })", "{}", "\"a\" is missing"},
        {"list", "[]", "a type is string, number"},
        {"list(text)", "[]", "a type is string, number"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *text = xasprintf(
            "variable 'v' {\n type = %s\n default = %s\n}\n" JOB(TASK("config { v = var.v }")),
            cases[i][0], cases[i][1]);
        AUTO_JOB struct job *job = try_load(text);
        AUTO_FREE char *value = job ? json_dumps(json_object_get(first_task(job)->config, "v"),
                                                 JSON_ENCODE_ANY | JSON_COMPACT)
                                    : NULL;
        if (job)
            assert_string_equal(value, cases[i][2]);
        else
            assert_contains(err.message, cases[i][2]);
    }
}

static void test_bad_variable_file_is_refused_with_its_position(void **state) {
    static const char *const cases[][2] = {
        {"n = \"x\"", "vars:1:1: n: must be of type number"},
        {"n = 1\nn = 2", "vars:2:1: \"n\" is given twice"},
        {"n = three", "vars:1:1: n: text needs double quotes"},
        {"m = 1", "vars:1:1: -var-file sets \"m\", which the job does not declare"},
        {"variable \"n\" {}", "vars:1:1: a -var-file holds only lines like"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        job_inputs_clear(&inputs);
        vec_push(&inputs.files, hcl_parse_with_references("vars", span_of_text(cases[i][0]), &err));
        assert_null(try_load("variables { n = 1 }\n" JOB(TASK(""))));
        assert_contains(err.message, cases[i][1]);
    }
}

static void test_refusal_names_each_cause_once_and_counts_the_rest(void **state) {
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, "{'ID': 'j', 'ParameterizedJob': {'Payload': ''}, 'TaskGroups': [");
    for (int i = 0; i < 2 * MAX_REFUSALS; i++)
        buf_printf(&text, "{'Name': 'g%d', 'Tasks': [{'Name': 't', 'Leader': true}]},", i);
    buf_printf(&text, "]}");
    assert_null(try_load(buf_text(&text)));
    assert_string_equal(err.message,
                        "\"parameterized\" is not supported; group \"g0\": task \"t\": "
                        "\"leader\" is not supported; and at least 98 more");
}

static void test_ports_of_a_task_become_its_groups_and_stay_so(void **state) {
    AUTO_JOB struct job *job =
        load(JOB(TASK("resources { network { port 'web' { static = 80 } } }\n"
                      "service { port = 'web', check { type = 'tcp' } }")));
    const struct group *group = job->groups.items[0];
    assert_int_equal(port_labelled(&group_network(group)->reserved_ports, "t.web")->value, 80);
    const struct service *service = first_task(job)->services.items[0];
    assert_string_equal(((struct check *)service->checks.items[0])->port_label, "t.web");
    json_auto_t *json = record_encode(&job_type, job);
    AUTO_JOB struct job *again = job_admit(json, "", "", &warnings, &err);
    assert_true(job_same_spec(job, again));
    assert_null(try_load(API_JOB("'Resources': {'Networks': [{'DynamicPorts': 1}]}")));
    assert_contains(err.message, "lists of ports");
}

static void test_batch_job_warns_of_its_update_block(void **state) {
    AUTO_JOB struct job *job = load(JOB("type = 'batch'\n update { max_parallel = 2 }\n" TASK("")));
    assert_null(job_group(job, "t")->update);
    assert_int_equal(warnings.count, 1);
    assert_contains(warnings.items[0], "a batch job is not rolled out");
}

static void test_locals_that_double_are_cut_off(void **state) {
    AUTO_BUF struct buf text = {0};
    buf_printf(&text, JOB("name = local.l50\n") "locals { l0 = ''\n");
    for (int i = 0; i < 50; i++)
        buf_printf(&text, "l%d = '${local.l%d}${local.l%d}'\n", i + 1, i, i);
    buf_printf(&text, "}");
    assert_null(try_load(buf_text(&text)));
    assert_contains(err.message, "variables expand to more than");
}

static void test_node_is_validated_and_answers_references(void **state) {
    AUTO_FREE char *id = id_new();
    json_auto_t *json =
        json_pack("{ss ss ss ss s{ss} s{s{sb sb} s{sb}}}", "ID", id, "Name", "n1", "Datacenter",
                  "dc1", "NodePool", "default", "Meta", "rack", "r1", "Drivers", "good", "Detected",
                  1, "Healthy", 1, "sick", "Detected", 1);
    CLEANUP(node_freep) struct node *node = record_decode(&node_type, json, &err);
    assert_int_equal(node_validate(node, &err), 0);
    assert_null(node_driver_obstacle(node, "good"));
    AUTO_FREE char *obstacle = node_driver_obstacle(node, "sick");
    assert_string_equal(obstacle, "missing driver sick");
    assert_string_equal(node_lookup(node, "node.unique.name"), "n1");
    assert_string_equal(node_lookup(node, "meta.rack"), "r1");
    assert_null(node_lookup(node, "attr.rack"));
    text_replace(&node->name, "\x1b[2J");
    assert_int_equal(node_validate(node, &err), -1);
    assert_contains(err.message, "node name \"\\x1b[2J\"");
}

static void test_namespace_name_is_letters_digits_and_dashes(void **state) {
    CLEANUP(namespace_freep) struct namespace *namespace = record_new(&namespace_type);
    static const char *const names[] = {"Team-7", "", "*", "a/b", "a_b"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        text_replace(&namespace->name, names[i]);
        assert_int_equal(namespace_validate(namespace, &err), i ? -1 : 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_job_gets_every_default, forget),
        cmocka_unit_test_teardown(test_keys_and_numbers_become_text_and_a_shells_argument_stays,
                                  forget),
        cmocka_unit_test_teardown(test_flag_may_hold_references_for_the_node, forget),
        cmocka_unit_test_teardown(test_network_of_a_task_has_no_mode_but_host, forget),
        cmocka_unit_test_teardown(test_csi_plugin_gets_its_defaults_in_both_forms, forget),
        cmocka_unit_test_teardown(test_csi_volume_keeps_its_mount_options, forget),
        cmocka_unit_test_teardown(test_bad_csi_block_is_refused, forget),
        cmocka_unit_test_teardown(test_task_inherits_each_restart_field_that_it_leaves_out, forget),
        cmocka_unit_test_teardown(test_job_is_the_same_in_every_form, forget),
        cmocka_unit_test_teardown(test_job_that_is_read_back_is_admitted_unchanged, forget),
        cmocka_unit_test_teardown(test_what_is_not_carried_out_gives_one_warning, forget),
        cmocka_unit_test_teardown(test_what_would_change_the_outcome_is_refused_by_name, forget),
        cmocka_unit_test_teardown(test_invalid_job_is_refused_with_the_cause, forget),
        cmocka_unit_test_teardown(test_variables_are_expanded_and_other_references_kept, forget),
        cmocka_unit_test_teardown(test_other_expressions_are_refused_with_their_position, forget),
        cmocka_unit_test_teardown(test_variable_is_converted_to_its_type, forget),
        cmocka_unit_test_teardown(test_bad_variable_file_is_refused_with_its_position, forget),
        cmocka_unit_test_teardown(test_refusal_names_each_cause_once_and_counts_the_rest, forget),
        cmocka_unit_test_teardown(test_ports_of_a_task_become_its_groups_and_stay_so, forget),
        cmocka_unit_test_teardown(test_batch_job_warns_of_its_update_block, forget),
        cmocka_unit_test_teardown(test_locals_that_double_are_cut_off, forget),
        cmocka_unit_test_teardown(test_node_is_validated_and_answers_references, forget),
        cmocka_unit_test_teardown(test_namespace_name_is_letters_digits_and_dashes, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
