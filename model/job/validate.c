#include "model/job/validate.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/check.h"
#include "model/exec/exec.h"
#include "model/job/actions.h"
#include "model/job/artifact.h"
#include "model/job/constraint.h"
#include "model/job/periodic.h"
#include "model/job/refusals.h"
#include "model/job/template.h"
#include "model/job/volumes.h"

#define MAX_GROUPS 100
#define MAX_TASKS 100
#define MAX_ALLOCS 10000
#define MAX_DATACENTERS 100
#define MAX_LOG_FILES 1000
#define MAX_LOG_FILE_MB 100000
/* A job travels to its nodes in msgpack, whose reader takes 32 levels in all. */
#define MAX_CONFIG_DEPTH 16
#define MAX_DURATION_NS (HOUR_NS * 24 * 365)

static int check_duration(const char *what, int64_t ns, struct error *err) {
    if (ns < 0 || ns > MAX_DURATION_NS)
        return error_set(err, ERR_INVALID, "%s must be from 0s to a year", what);
    return 0;
}

static int check_restart(const struct restart_policy *restart, struct error *err) {
    if (check_range("restart attempts", restart->attempts, 0, INT32_MAX, err) < 0 ||
        check_duration("restart delay", restart->delay_ns, err) < 0 ||
        check_duration("restart interval", restart->interval_ns, err) < 0)
        return -1;
    return restart->interval_ns ? 0 : error_set(err, ERR_INVALID, "restart interval must not be 0");
}

static int check_update(const struct update_policy *update, struct error *err) {
    if (check_range("max_parallel", update->max_parallel, 0, INT32_MAX, err) < 0 ||
        check_duration("min_healthy_time", update->min_healthy_ns, err) < 0 ||
        check_duration("healthy_deadline", update->healthy_deadline_ns, err) < 0 ||
        check_duration("progress_deadline", update->progress_deadline_ns, err) < 0)
        return -1;
    if (!update->max_parallel)
        return 0;
    if (update->min_healthy_ns >= update->healthy_deadline_ns)
        return error_set(err, ERR_INVALID, "min_healthy_time must be less than healthy_deadline");
    if (update->progress_deadline_ns && update->healthy_deadline_ns >= update->progress_deadline_ns)
        return error_set(err, ERR_INVALID, "healthy_deadline must be less than progress_deadline");
    return 0;
}

/* A task's name is that of its directory, which lies beside the shared one, "alloc". */
static int check_task_name(const char *name, struct error *err) {
    if (check_name("task name", name, "/\\", err) < 0)
        return -1;
    if (*name == '.' || text_equal(name, "alloc"))
        return error_set(err, ERR_INVALID,
                         "task name \"%s\" must not start with '.' or be \"alloc\"", name);
    return 0;
}

static bool nests_within(json_t *value, int levels) {
    size_t index;
    const char *key;
    json_t *part;
    json_array_foreach (value, index, part)
        if (!levels || !nests_within(part, levels - 1))
            return false;
    json_object_foreach (value, key, part)
        if (!levels || !nests_within(part, levels - 1))
            return false;
    return true;
}

static int check_plugin_dir(const char *what, const char *path, struct error *err) {
    if (*path != '/')
        return error_set(err, ERR_INVALID, "%s must be an absolute path", what);
    AUTO_FREE char *clean = mount_destination_clean(path, err);
    return clean ? 0 : error_wrap(err, "%s", what);
}

/* The plugin's ID names a directory on the node. */
static int check_csi_plugin(const struct csi_plugin *plugin, struct error *err) {
    if (check_identifier("id", plugin->id, "-_.", err) < 0 ||
        check_plugin_dir("mount_dir", plugin->mount_dir, err) < 0 ||
        check_plugin_dir("stage_publish_base_dir", plugin->staging_dir, err) < 0)
        return -1;
    if (*plugin->id == '.')
        return error_set(err, ERR_INVALID, "id \"%s\" must not start with '.'", plugin->id);
    if (text_equal(plugin->mount_dir, plugin->staging_dir))
        return error_set(err, ERR_INVALID, "mount_dir and stage_publish_base_dir must differ");
    return check_duration("health_timeout", plugin->health_timeout_ns, err);
}

static int check_task(const struct task *task, struct error *err) {
    if (check_identifier("driver", task->driver, "-_.", err) < 0 ||
        check_text("user", task->user, MAX_NAME_BYTES, err) < 0 ||
        check_map("env", &task->env, err) < 0 || check_map("meta", &task->meta, err) < 0 ||
        check_range("cpu", task->resources->cpu_mhz, 0, INT32_MAX, err) < 0 ||
        check_range("memory", task->resources->memory_mb, 0, INT32_MAX, err) < 0 ||
        check_range("disk", task->resources->disk_mb, 0, INT32_MAX, err) < 0 ||
        check_duration("kill_timeout", task->kill_timeout_ns, err) < 0 ||
        constraints_validate(&task->constraints, err) < 0 || actions_validate(task, err) < 0)
        return -1;
    if (task->logs &&
        (check_range("max_files", task->logs->max_files, 1, MAX_LOG_FILES, err) < 0 ||
         check_range("max_file_size", task->logs->max_file_mb, 1, MAX_LOG_FILE_MB, err) < 0))
        return -1;
    if (task->csi_plugin && check_csi_plugin(task->csi_plugin, err) < 0)
        return error_wrap(err, "csi_plugin");
    if (task->config && !json_is_object(task->config))
        return error_set(err, ERR_INVALID, "config must be an object");
    if (!nests_within(task->config, MAX_CONFIG_DEPTH))
        return error_set(err, ERR_INVALID, "config is nested more than %d levels deep",
                         MAX_CONFIG_DEPTH);
    if (*task->kill_signal && !signal_from_name(task->kill_signal))
        return error_set(err, ERR_INVALID, "kill_signal \"%s\" is not a signal like SIGTERM",
                         task->kill_signal);
    return check_restart(task->restart, err);
}

static int check_group(const struct job *job, const struct group *group, struct error *err) {
    if (check_range("count", group->count, 0, MAX_ALLOCS, err) < 0 ||
        check_range("the number of tasks", (int64_t)group->tasks.count, 1, MAX_TASKS, err) < 0 ||
        check_map("meta", &group->meta, err) < 0 || check_restart(group->restart, err) < 0 ||
        constraints_validate(&group->constraints, err) < 0)
        return -1;
    if (job_is_per_node(job) && group->count > 1)
        return error_set(err, ERR_INVALID, "count must be 1: a system job runs once on each node");
    if (group->update && check_update(group->update, err) < 0)
        return error_wrap(err, "update");
    bool has_main_task = false;
    VEC_EACH (const struct task, task, &group->tasks) {
        has_main_task |= !task->lifecycle;
        if (check_task_name(task->name, err) < 0)
            return -1;
        if (group_task(group, task->name) != task)
            return error_set(err, ERR_INVALID, "two tasks are named \"%s\"", task->name);
        if (check_task(task, err) < 0)
            return error_wrap(err, "task \"%s\"", task->name);
    }
    if (!has_main_task)
        return error_set(err, ERR_INVALID, "a group needs a task that has no lifecycle block");
    VEC_EACH (const struct volume_request, request, &group->volumes)
        if (request->per_alloc && job_is_per_node(job))
            return error_set(err, ERR_INVALID, "a system job cannot have a per_alloc volume");
    if (group_volumes_validate(group, err) < 0 || network_validate(group, err) < 0)
        return -1;
    return services_validate(group, err);
}

static int check_groups(const struct job *job, struct error *err) {
    if (check_range("the number of groups", (int64_t)job->groups.count, 1, MAX_GROUPS, err) < 0)
        return -1;
    int64_t allocs = 0;
    VEC_EACH (const struct group, group, &job->groups) {
        if (check_name("group name", group->name, "", err) < 0)
            return -1;
        if (job_group(job, group->name) != group)
            return error_set(err, ERR_INVALID, "two groups are named \"%s\"", group->name);
        if (check_group(job, group, err) < 0)
            return error_wrap(err, "group \"%s\"", group->name);
        allocs += group->count;
    }
    return check_range("the sum of the groups' counts", allocs, 0, MAX_ALLOCS, err);
}

static void find_in_task(const struct group *group, const struct task *task,
                         struct strings *refusals) {
    int (*const checks[])(const struct task *, struct error *) = {artifacts_validate,
                                                                  templates_validate};
    struct error err;
    for (size_t i = 0; i < ARRAY_SIZE(checks); i++)
        if (checks[i](task, &err) < 0)
            refusals_add(refusals, "group \"%.128s\": task \"%.128s\": %s", group->name, task->name,
                         err.message);
}

void job_find_unsupported(const struct job *job, struct strings *refusals) {
    struct error err;
    if (periodic_validate(job, &err) < 0)
        refusals_add(refusals, "%s", err.message);
    VEC_EACH (const struct group, group, &job->groups) {
        if (network_check_mode(group, &err) < 0)
            refusals_add(refusals, "group \"%.128s\": %s", group->name, err.message);
        VEC_EACH (const struct task, task, &group->tasks)
            find_in_task(group, task, refusals);
    }
}

int job_validate(const struct job *job, struct error *err) {
    if (check_name("job ID", job->id, " ", err) < 0 ||
        check_name("job name", job->name, "", err) < 0 ||
        check_identifier("namespace", job->namespace, "-", err) < 0 ||
        check_name("region", job->region, "", err) < 0 ||
        check_identifier("node pool", job->node_pool, "-_", err) < 0 ||
        check_range("priority", job->priority, 1, 100, err) < 0 ||
        check_range("the number of datacenters", (int64_t)job->datacenters.count, 1,
                    MAX_DATACENTERS, err) < 0 ||
        check_map("meta", &job->meta, err) < 0 || constraints_validate(&job->constraints, err) < 0)
        return -1;
    if (text_equal(job->id, ".") || text_equal(job->id, ".."))
        return error_set(err, ERR_INVALID, "job ID \"%s\" cannot be part of a URL", job->id);
    VEC_EACH (const char, datacenter, &job->datacenters)
        if (check_name("datacenter", datacenter, "", err) < 0)
            return -1;
    return check_groups(job, err);
}
