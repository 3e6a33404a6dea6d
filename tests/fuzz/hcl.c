/* One text, read as a job file and as an agent's settings. What follows a line "# -var-file" is
 * the job's file of variables. */
#include "base/text.h"
#include "cli/agent/plan.h"
#include "model/job/constraint.h"
#include "model/job/job.h"
#include "model/job/jobspec.h"
#include "node/task/env.h"
#include "rpc/pack.h"
#include "tests/fuzz/fuzz.h"

static void check_position(const struct error *err) {
    check_error(err);
    assert(text_after(err->message, "file:"));
}

/* What was admitted is stored as JSON and sent to nodes as msgpack. */
static void check_round_trip(const struct job *job) {
    struct error err;
    json_auto_t *stored = record_encode(&job_type, job);
    AUTO_FREE char *text = json_dumps(stored, 0);
    assert(text);
    AUTO_BUF struct buf packed = {0};
    pack_value(&packed, stored);
    json_auto_t *sent = unpack_whole(buf_span(&packed), MIB, &err);
    assert(sent);
    CLEANUP(job_freep) struct job *loaded = record_decode(&job_type, sent, &err);
    assert(loaded && job_same_spec(job, loaded));
}

static void expand_task(const struct placement *placement) {
    CLEANUP(task_dir_deinit) struct task_dir dir;
    CLEANUP(task_env_clear) struct task_env env = {0};
    struct error err;
    task_dir_init(&dir, "/alloc", placement->task->name);
    if (task_env_build(&env, placement, &dir, &err) < 0)
        check_error(&err);
    free(constraints_first_unmet(&placement->task->constraints, placement->node));
}

/* Constraints and ${...} references are read only once there is a node. */
static void place(const struct job *job) {
    CLEANUP(node_freep) struct node *node = record_new(&node_type);
    CLEANUP(alloc_freep) struct alloc *alloc = record_new(&alloc_type);
    string_map_set(&node->attributes, "kernel.version", "6.1.0-rc1");
    string_map_set(&node->meta, "a", "a,1.5");
    free(constraints_first_unmet(&job->constraints, node));
    VEC_EACH (const struct group, group, &job->groups) {
        free(constraints_first_unmet(&group->constraints, node));
        VEC_EACH (const struct task, task, &group->tasks)
            expand_task(
                &(struct placement){node, job, alloc, group, .task = task, .address = "127.0.0.1"});
    }
}

static void read_job(struct span text, const struct job_inputs *inputs) {
    CLEANUP(strings_clear) struct strings refusals = {0};
    CLEANUP(strings_clear) struct strings warnings = {0};
    struct error err;
    json_auto_t *json = jobspec_parse("file", text, inputs, &warnings, &refusals, &err);
    if (!json) {
        check_position(&err);
        return;
    }
    CLEANUP(job_freep) struct job *job = job_admit(json, "default", "global", &warnings, &err);
    if (!job) {
        check_error(&err);
        return;
    }
    check_round_trip(job);
    place(job);
}

static void read_settings(struct span text) {
    CLEANUP(settings_deinit) struct settings settings;
    struct agent_plan plan;
    struct error err;
    settings_init(&settings, false);
    if (settings_merge_text(&settings, "file", text, &err) < 0)
        check_position(&err);
    else if (agent_plan_make(&plan, &settings, &err) < 0)
        check_error(&err);
}

/* Cuts the file of variables off the text. */
static void take_variable_file(struct span *text, struct job_inputs *inputs) {
    static const char opening[] = "\n# -var-file\n";
    const uint8_t *start = memmem(text->data, text->len, opening, strlen(opening));
    if (!start)
        return;
    struct span variables = *text;
    *text = span_take(&variables, (size_t)(start - text->data));
    struct error err;
    struct hcl_item *file = hcl_parse_with_references("file", variables, &err);
    if (file)
        vec_push(&inputs->files, file);
    else
        check_position(&err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span text = span_of(data, size), rest = text;
    CLEANUP(job_inputs_clear) struct job_inputs inputs = {0};
    AUTO_FREE char *first_line = text_of(take_line(&rest));
    const char *value = text_after(first_line, "# -var given=");
    if (value)
        string_map_set(&inputs.flags, "given", value);
    take_variable_file(&text, &inputs);
    read_job(text, &inputs);
    read_settings(text);
    return 0;
}
