/* One text, read as a job file and as an agent's settings. */
#include "base/text.h"
#include "cli/agent/plan.h"
#include "model/job.h"
#include "model/jobspec.h"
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

static void read_job(struct span text, const struct string_map *variables) {
    CLEANUP(strings_clear) struct strings warnings = {0};
    struct error err;
    json_auto_t *json = jobspec_parse("file", text, variables, &warnings, &err);
    if (!json) {
        check_position(&err);
        return;
    }
    CLEANUP(job_freep) struct job *job = job_admit(json, "default", "global", &warnings, &err);
    if (job)
        check_round_trip(job);
    else
        check_error(&err);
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span text = span_of(data, size), rest = text;
    CLEANUP(string_map_clear) struct string_map variables = {0};
    AUTO_FREE char *first_line = text_of(take_line(&rest));
    const char *value = text_after(first_line, "# -var given=");
    if (value)
        string_map_set(&variables, "given", value);
    read_job(text, &variables);
    read_settings(text);
    return 0;
}
