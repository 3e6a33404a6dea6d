#include "model/job/job.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/job/artifact.h"
#include "model/job/constraint.h"
#include "model/job/periodic.h"
#include "model/job/template.h"

static const char *const job_kinds[] = {"service", "batch", "system", "sysbatch", NULL};
static const char *const restart_modes[] = {"fail", "delay", NULL};

static const struct field restart_policy_fields[] = {
    FIELD(restart_policy, attempts, "Attempts", FIELD_INT),
    FIELD(restart_policy, interval_ns, "Interval", FIELD_DURATION),
    FIELD(restart_policy, delay_ns, "Delay", FIELD_DURATION),
    FIELD(restart_policy, mode, "Mode", FIELD_ENUM, .names = restart_modes),
};
static const struct record_type restart_policy_type =
    RECORD_TYPE(restart_policy, restart_policy_fields);

static const struct field resources_fields[] = {
    FIELD(resources, cpu_mhz, "CPU", FIELD_INT),
    FIELD(resources, memory_mb, "MemoryMB", FIELD_INT),
    FIELD(resources, disk_mb, "DiskMB", FIELD_INT),
};
const struct record_type resources_type = RECORD_TYPE(resources, resources_fields);

static const struct field constraint_fields[] = {
    FIELD(constraint, left, "LTarget", FIELD_STRING),
    FIELD(constraint, operator, "Operand", FIELD_STRING),
    FIELD(constraint, right, "RTarget", FIELD_STRING),
};
const struct record_type constraint_type = RECORD_TYPE(constraint, constraint_fields);

static const struct field port_request_fields[] = {
    FIELD(port_request, label, "Label", FIELD_STRING),
    FIELD(port_request, value, "Value", FIELD_INT),
};
const struct record_type port_request_type = RECORD_TYPE(port_request, port_request_fields);

static const struct field network_fields[] = {
    FIELD(network, mode, "Mode", FIELD_STRING),
    FIELD(network, reserved_ports, "ReservedPorts", FIELD_RECORDS, .type = &port_request_type),
    FIELD(network, dynamic_ports, "DynamicPorts", FIELD_RECORDS, .type = &port_request_type),
};
static const struct record_type network_type = RECORD_TYPE(network, network_fields);

static const struct field check_fields[] = {
    FIELD(check, name, "Name", FIELD_STRING),
    FIELD(check, type, "Type", FIELD_STRING),
    FIELD(check, port_label, "PortLabel", FIELD_STRING),
    FIELD(check, task, "TaskName", FIELD_STRING),
    FIELD(check, interval_ns, "Interval", FIELD_DURATION),
    FIELD(check, timeout_ns, "Timeout", FIELD_DURATION),
    FIELD(check, protocol, "Protocol", FIELD_STRING),
    FIELD(check, method, "Method", FIELD_STRING),
    FIELD(check, path, "Path", FIELD_STRING),
    FIELD(check, body, "Body", FIELD_STRING),
    FIELD(check, headers, "Header", FIELD_JSON),
    FIELD(check, skips_tls_verify, "TLSSkipVerify", FIELD_BOOL),
    FIELD(check, command, "Command", FIELD_STRING),
    FIELD(check, args, "Args", FIELD_STRINGS),
};
const struct record_type check_type = RECORD_TYPE(check, check_fields);

static const struct field service_fields[] = {
    FIELD(service, name, "Name", FIELD_STRING),
    FIELD(service, port_label, "PortLabel", FIELD_STRING),
    FIELD(service, task, "TaskName", FIELD_STRING),
    FIELD(service, checks, "Checks", FIELD_RECORDS, .type = &check_type),
};
static const struct record_type service_type = RECORD_TYPE(service, service_fields);

static const struct field log_limits_fields[] = {
    FIELD(log_limits, max_files, "MaxFiles", FIELD_INT, .initial = 10),
    FIELD(log_limits, max_file_mb, "MaxFileSizeMB", FIELD_INT, .initial = 10),
};
static const struct record_type log_limits_type = RECORD_TYPE(log_limits, log_limits_fields);

static const struct field mount_options_fields[] = {
    FIELD(mount_options, fs_type, "FSType", FIELD_STRING),
    FIELD(mount_options, flags, "MountFlags", FIELD_STRINGS),
};
const struct record_type mount_options_type = RECORD_TYPE(mount_options, mount_options_fields);

static const char *const csi_plugin_kinds[] = {"monolith", "controller", "node", NULL};

static const struct field csi_plugin_fields[] = {
    FIELD(csi_plugin, id, "ID", FIELD_STRING),
    FIELD(csi_plugin, kind, "Type", FIELD_ENUM, .names = csi_plugin_kinds),
    FIELD(csi_plugin, mount_dir, "MountDir", FIELD_STRING),
    FIELD(csi_plugin, staging_dir, "StagePublishBaseDir", FIELD_STRING),
    FIELD(csi_plugin, health_timeout_ns, "HealthTimeout", FIELD_DURATION),
};
static const struct record_type csi_plugin_type = RECORD_TYPE(csi_plugin, csi_plugin_fields);

static const struct field volume_request_fields[] = {
    FIELD(volume_request, alias, "Name", FIELD_STRING),
    FIELD(volume_request, type, "Type", FIELD_STRING),
    FIELD(volume_request, source, "Source", FIELD_STRING),
    FIELD(volume_request, access_mode, "AccessMode", FIELD_STRING),
    FIELD(volume_request, attachment_mode, "AttachmentMode", FIELD_STRING),
    FIELD(volume_request, read_only, "ReadOnly", FIELD_BOOL),
    FIELD(volume_request, per_alloc, "PerAlloc", FIELD_BOOL),
    FIELD(volume_request, mount_options, "MountOptions", FIELD_RECORD, .type = &mount_options_type),
};
static const struct record_type volume_request_type =
    RECORD_TYPE(volume_request, volume_request_fields);

static const struct field volume_mount_fields[] = {
    FIELD(volume_mount, alias, "Volume", FIELD_STRING),
    FIELD(volume_mount, destination, "Destination", FIELD_STRING),
    FIELD(volume_mount, propagation, "PropagationMode", FIELD_STRING),
    FIELD(volume_mount, read_only, "ReadOnly", FIELD_BOOL),
};
const struct record_type volume_mount_type = RECORD_TYPE(volume_mount, volume_mount_fields);

static const struct field task_action_fields[] = {
    FIELD(task_action, name, "Name", FIELD_STRING),
    FIELD(task_action, command, "Command", FIELD_STRING),
    FIELD(task_action, args, "Args", FIELD_STRINGS),
};
const struct record_type task_action_type = RECORD_TYPE(task_action, task_action_fields);

static const char *const lifecycle_hooks[] = {"prestart", "poststart", "poststop", NULL};

static const struct field lifecycle_fields[] = {
    FIELD(lifecycle, hook, "Hook", FIELD_ENUM, .names = lifecycle_hooks),
    FIELD(lifecycle, is_sidecar, "Sidecar", FIELD_BOOL),
};
static const struct record_type lifecycle_type = RECORD_TYPE(lifecycle, lifecycle_fields);

static const char *const health_sources[] = {"checks", "task_states", NULL};

static const struct field update_policy_fields[] = {
    FIELD(update_policy, max_parallel, "MaxParallel", FIELD_INT, .initial = 1),
    FIELD(update_policy, health_source, "HealthCheck", FIELD_ENUM, .names = health_sources),
    FIELD(update_policy, min_healthy_ns, "MinHealthyTime", FIELD_DURATION,
          .initial = 10 * SECOND_NS),
    FIELD(update_policy, healthy_deadline_ns, "HealthyDeadline", FIELD_DURATION,
          .initial = 5 * MINUTE_NS),
    FIELD(update_policy, progress_deadline_ns, "ProgressDeadline", FIELD_DURATION,
          .initial = 10 * MINUTE_NS),
    FIELD(update_policy, auto_revert, "AutoRevert", FIELD_BOOL),
};
const struct record_type update_policy_type = RECORD_TYPE(update_policy, update_policy_fields);

static const struct field task_fields[] = {
    FIELD(task, name, "Name", FIELD_STRING),
    FIELD(task, driver, "Driver", FIELD_STRING),
    FIELD(task, user, "User", FIELD_STRING),
    FIELD(task, config, "Config", FIELD_JSON),
    FIELD(task, env, "Env", FIELD_STRING_MAP),
    FIELD(task, meta, "Meta", FIELD_STRING_MAP),
    FIELD(task, resources, "Resources", FIELD_RECORD, .type = &resources_type),
    FIELD(task, restart, "RestartPolicy", FIELD_RECORD, .type = &restart_policy_type),
    FIELD(task, kill_signal, "KillSignal", FIELD_STRING),
    FIELD(task, kill_timeout_ns, "KillTimeout", FIELD_DURATION, .initial = 5 * SECOND_NS),
    FIELD(task, constraints, "Constraints", FIELD_RECORDS, .type = &constraint_type),
    FIELD(task, services, "Services", FIELD_RECORDS, .type = &service_type),
    FIELD(task, csi_plugin, "CSIPluginConfig", FIELD_RECORD, .type = &csi_plugin_type),
    FIELD(task, mounts, "VolumeMounts", FIELD_RECORDS, .type = &volume_mount_type),
    FIELD(task, logs, "LogConfig", FIELD_RECORD, .type = &log_limits_type),
    FIELD(task, actions, "Actions", FIELD_RECORDS, .type = &task_action_type),
    FIELD(task, lifecycle, "Lifecycle", FIELD_RECORD, .type = &lifecycle_type),
    FIELD(task, artifacts, "Artifacts", FIELD_RECORDS, .type = &artifact_type),
    FIELD(task, templates, "Templates", FIELD_RECORDS, .type = &template_type),
};
static const struct record_type task_type = RECORD_TYPE(task, task_fields);

static const struct field group_fields[] = {
    FIELD(group, name, "Name", FIELD_STRING),
    FIELD(group, count, "Count", FIELD_INT, .initial = 1),
    FIELD(group, tasks, "Tasks", FIELD_RECORDS, .type = &task_type),
    FIELD(group, constraints, "Constraints", FIELD_RECORDS, .type = &constraint_type),
    FIELD(group, services, "Services", FIELD_RECORDS, .type = &service_type),
    FIELD(group, networks, "Networks", FIELD_RECORDS, .type = &network_type),
    FIELD(group, volumes, "Volumes", FIELD_RECORD_MAP, .type = &volume_request_type),
    FIELD(group, meta, "Meta", FIELD_STRING_MAP),
    FIELD(group, restart, "RestartPolicy", FIELD_RECORD, .type = &restart_policy_type),
    FIELD(group, update, "Update", FIELD_RECORD, .type = &update_policy_type),
};
static const struct record_type group_type = RECORD_TYPE(group, group_fields);

static const struct field job_fields[] = {
    FIELD(job, id, "ID", FIELD_STRING),
    FIELD(job, name, "Name", FIELD_STRING),
    FIELD(job, namespace, "Namespace", FIELD_STRING),
    FIELD(job, region, "Region", FIELD_STRING),
    FIELD(job, node_pool, "NodePool", FIELD_STRING),
    FIELD(job, kind, "Type", FIELD_ENUM, .names = job_kinds),
    FIELD(job, priority, "Priority", FIELD_INT, .initial = 50),
    FIELD(job, version, "Version", FIELD_INT),
    FIELD(job, submit_time_ns, "SubmitTime", FIELD_INT),
    FIELD(job, start_version, "StartVersion", FIELD_INT),
    FIELD(job, stop, "Stop", FIELD_BOOL),
    FIELD(job, is_stable, "Stable", FIELD_BOOL),
    FIELD(job, parent_id, "ParentID", FIELD_STRING),
    FIELD(job, periodic, "Periodic", FIELD_RECORD, .type = &periodic_type),
    FIELD(job, datacenters, "Datacenters", FIELD_STRINGS),
    FIELD(job, meta, "Meta", FIELD_STRING_MAP),
    FIELD(job, groups, "TaskGroups", FIELD_RECORDS, .type = &group_type),
    FIELD(job, constraints, "Constraints", FIELD_RECORDS, .type = &constraint_type),
    STAMP_FIELDS(job),
};
const struct record_type job_type = RECORD_TYPE(job, job_fields);

const char *job_kind_name(enum job_kind kind) {
    return job_kinds[kind];
}

bool job_same_spec(const struct job *a, const struct job *b) {
    struct job b_as_a = *b; /* borrows what `b` points to */
    b_as_a.stamp = a->stamp;
    b_as_a.version = a->version;
    b_as_a.submit_time_ns = a->submit_time_ns;
    b_as_a.start_version = a->start_version;
    b_as_a.is_stable = a->is_stable;
    b_as_a.stop = a->stop;
    return record_equal(&job_type, a, &b_as_a);
}

static enum job_change constraints_change(const struct vec *old, const struct vec *constraints) {
    enum job_change change = old->count == constraints->count ? CHANGE_NONE : CHANGE_PLACEMENT;
    VEC_EACH (const struct constraint, constraint, constraints) {
        bool is_new = true;
        VEC_EACH (const struct constraint, earlier, old)
            is_new &= !record_equal(&constraint_type, earlier, constraint);
        if (is_new) /* no node alone can tell whether a distinct one is met */
            change = MAX(change,
                         constraint_distinct_limit(constraint) ? CHANGE_TASKS : CHANGE_PLACEMENT);
    }
    return change;
}

/* Servers alone read a task's actions. */
static enum job_change task_change(const struct task *old, struct task task) {
    enum job_change change = constraints_change(&old->constraints, &task.constraints);
    task.constraints = old->constraints;
    task.actions = old->actions;
    return record_equal(&task_type, old, &task) ? change : CHANGE_TASKS;
}

static enum job_change group_change(struct group old, struct group group) {
    if (old.tasks.count != group.tasks.count)
        return CHANGE_TASKS;
    enum job_change change = constraints_change(&old.constraints, &group.constraints);
    VEC_EACH (const struct task, task, &group.tasks) {
        const struct task *earlier = group_task(&old, task->name);
        enum job_change own = earlier ? task_change(earlier, *task) : CHANGE_TASKS;
        change = MAX(change, own);
    }
    group.count = old.count;
    group.update = old.update;
    group.constraints = old.constraints;
    group.tasks = old.tasks = (struct vec){0};
    return record_equal(&group_type, &old, &group) ? change : CHANGE_TASKS;
}

enum job_change job_change_for(const char *group_name, const struct job *old,
                               const struct job *job) {
    const struct group *before = job_group(old, group_name), *after = job_group(job, group_name);
    struct job earlier = *old, later = *job; /* both borrow */
    earlier.groups = earlier.constraints = later.groups = later.constraints = (struct vec){0};
    later.priority = earlier.priority;
    bool is_same_place = job_same_spec(&earlier, &later);
    later.datacenters = earlier.datacenters;
    later.node_pool = earlier.node_pool;
    if (!before || !after || !job_same_spec(&earlier, &later))
        return CHANGE_TASKS;
    enum job_change of_group = group_change(*before, *after),
                    of_job = constraints_change(&old->constraints, &job->constraints);
    return MAX(MAX(of_group, of_job), is_same_place ? CHANGE_NONE : CHANGE_PLACEMENT);
}

const char *group_setup_block(const struct group *group) {
    VEC_EACH (const struct task, task, &group->tasks)
        if (task->lifecycle || task->artifacts.count || task->templates.count)
            return task->lifecycle ? "lifecycle" : task->artifacts.count ? "artifact" : "template";
    return NULL;
}

const char *job_novelty(const struct job *job) {
    const char *novelty = job->periodic               ? "periodic"
                          : job->kind == JOB_SYSBATCH ? "sysbatch"
                                                      : NULL;
    VEC_EACH (const struct group, group, &job->groups)
        novelty = novelty ?: group_setup_block(group);
    return novelty;
}

/* Sidecars run beside the tasks of each phase, and the phases one after another. */
struct resources group_demand(const struct group *group) {
    struct resources before = {0}, during = {0}, after = {0}, sidecars = {0};
    VEC_EACH (const struct task, task, &group->tasks) {
        const struct lifecycle *lifecycle = task->lifecycle;
        struct resources *sum = &during;
        if (lifecycle && lifecycle->hook == HOOK_PRESTART)
            sum = lifecycle->is_sidecar ? &sidecars : &before;
        else if (lifecycle && lifecycle->hook == HOOK_POSTSTOP)
            sum = &after;
        sum->cpu_mhz += task->resources->cpu_mhz;
        sum->memory_mb += task->resources->memory_mb;
    }
    return (struct resources){
        .cpu_mhz = sidecars.cpu_mhz + MAX(MAX(before.cpu_mhz, during.cpu_mhz), after.cpu_mhz),
        .memory_mb =
            sidecars.memory_mb + MAX(MAX(before.memory_mb, during.memory_mb), after.memory_mb)};
}

const struct group *job_group(const struct job *job, const char *name) {
    VEC_EACH (const struct group, each, &job->groups)
        if (text_equal(each->name, name))
            return each;
    return NULL;
}

const struct task *group_task(const struct group *group, const char *name) {
    VEC_EACH (const struct task, each, &group->tasks)
        if (text_equal(each->name, name))
            return each;
    return NULL;
}

const struct port_request *port_labelled(const struct vec *ports, const char *label) {
    VEC_EACH (const struct port_request, each, ports)
        if (text_equal(each->label, label))
            return each;
    return NULL;
}

const struct network *group_network(const struct group *group) {
    static const struct network host = {.mode = "host"};
    return group->networks.count ? group->networks.items[0] : &host;
}
