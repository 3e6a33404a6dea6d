#include "model/job/job.h"

#include "base/clock.h"
#include "base/text.h"

static const char *const job_kinds[] = {"service", "batch", "system", NULL};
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
static const struct record_type check_type = RECORD_TYPE(check, check_fields);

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
    FIELD(job, stop, "Stop", FIELD_BOOL),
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
    b_as_a.stop = a->stop;
    return record_equal(&job_type, a, &b_as_a);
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
