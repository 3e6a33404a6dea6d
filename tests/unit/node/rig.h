/* A real runner in a temporary folder. The test program is its own task supervisor. */
#pragma once

#include "tests/unit/unit.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "node/alloc/runner.h"
#include "node/task/supervisor/main.h"

#define SHUTDOWN_WAIT_MS 30000
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Runs the loop until the condition holds. */
#define WAIT_UNTIL(condition)                                                                      \
    for (uint64_t deadline_ = uv_hrtime() / MILLISECOND_NS + SHUTDOWN_WAIT_MS; !(condition);       \
         rig_turn(deadline_, #condition))

static struct {
    char directory[32];
    struct node_config config;
    struct string_map meta;
    struct runner *runner;
    struct strings ids;
    int changes;
} rig;

static inline void rig_ignore(void *ctx) {
}

static inline void rig_turn(uint64_t deadline_ms, const char *condition) {
    if (uv_hrtime() / MILLISECOND_NS > deadline_ms)
        fail_msg("waited in vain for %s", condition);
    struct timer tick = {0};
    timer_start(&tick, 10, rig_ignore, NULL);
    uv_run(uv_default_loop(), UV_RUN_ONCE);
    timer_stop(&tick);
}

static inline void rig_on_change(void *ctx, const struct alloc *alloc) {
    rig.changes++;
}

static inline void rig_open(void) {
    struct error err;
    rig.runner = runner_open(&rig.config, rig_on_change, NULL, &err);
    if (!rig.runner)
        fail_msg("%s", err.message);
}

static inline void rig_on_closed(void *ctx) {
    rig.runner = NULL;
}

static inline void rig_close(bool stop_tasks) {
    runner_close(rig.runner, stop_tasks, rig_on_closed, NULL);
    WAIT_UNTIL(!rig.runner);
}

static inline int rig_setup(void **state) {
    log_configure(LOG_OFF, false);
    text_copy(rig.directory, sizeof(rig.directory), "/tmp/orch-runner-XXXXXX");
    assert_non_null(mkdtemp(rig.directory));
    assert_int_equal(chmod(rig.directory, 0711), 0);
    string_map_set(&rig.meta, "rack", "r7");
    rig.config = (struct node_config){.name = "n1",
                                      .volumes = {.dir = "", .plugin_dir = ""},
                                      .region = "global",
                                      .datacenter = "dc1",
                                      .pool = "default",
                                      .class = "",
                                      .network_interface = "",
                                      .data_dir = rig.directory,
                                      .meta = &rig.meta,
                                      .raw_exec_enabled = true,
                                      .exec.runc_path = ""};
    rig_open();
    return 0;
}

static inline int rig_teardown(void **state) {
    if (rig.runner)
        rig_close(true);
    loop_step();
    strings_clear(&rig.ids);
    string_map_clear(&rig.meta);
    struct error err;
    return directory_remove(rig.directory, &err);
}

/* A task named "main" that runs a script and is not restarted. `fields` is JSON, with ' for ". */
static inline json_t *task_of(const char *script, const char *fields) {
    json_t *task = json_pack("{ss ss s{ss s[ss]} s{si ss ss}}", "Name", "main", "Driver",
                             "raw_exec", "Config", "command", "sh", "args", "-c", script,
                             "RestartPolicy", "Attempts", 0, "Interval", "1h", "Mode", "fail");
    AUTO_FREE char *text = xasprintf("{%s}", fields);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_auto_t *more = json_loads(text, 0, NULL);
    assert_int_equal(json_object_update_recursive(task, more), 0);
    return task;
}

/* Takes over `tasks`, and returns the allocation's ID. */
static inline const char *start_group(const char *kind, json_t *tasks, const char *previous_id) {
    json_auto_t *json = json_pack("{ss ss ss s[{ss so}]}", "ID", "web", "Region", "global", "Type",
                                  kind, "TaskGroups", "Name", "group", "Tasks", tasks);
    struct error err;
    CLEANUP(job_freep) struct job *job = record_decode(&job_type, json, &err);
    assert_non_null(job);
    char *id = id_new();
    strings_adopt(&rig.ids, id);
    CLEANUP(alloc_freep) struct alloc *alloc = record_new(&alloc_type);
    text_replace(&alloc->id, id);
    text_replace(&alloc->job_id, id); /* a node runs each slot of a batch job only once */
    text_replace(&alloc->group, "group");
    text_replace(&alloc->previous_id, previous_id);
    runner_start_alloc(rig.runner, alloc, job);
    return id;
}

static inline const char *start_task(const char *kind, const char *script, const char *fields) {
    return start_group(kind, json_pack("[o]", task_of(script, fields)), "");
}

static inline enum client_status status_of(const char *id) {
    return runner_alloc(rig.runner, id)->status;
}

/* A zombie counts as dead: an orphan is reaped only when init gets round to it. */
static inline bool is_alive(pid_t pid) {
    AUTO_FREE char *path = xasprintf("/proc/%d/stat", pid);
    AUTO_BUF struct buf text = {0};
    struct error err;
    return file_read(path, 4 * KIB, &text, &err) == 0 && !strstr(buf_text(&text), ") Z ");
}

static inline bool is_supervisor(int argc, char **argv) {
    return argc > 1 && text_equal(argv[1], "supervise");
}
