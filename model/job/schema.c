#include "model/job/schema.h"

#include "model/job/artifact.h"
#include "model/job/periodic.h"
#include "model/job/template.h"

static const struct job_field restart_schema[] = {
    ROW_VALUE("attempts", "Attempts", HCL_INT),
    ROW_VALUE("interval", "Interval", HCL_DURATION),
    ROW_VALUE("delay", "Delay", HCL_DURATION),
    ROW_VALUE("mode", "Mode", HCL_STRING),
    ROW_IGNORED("render_templates", "RenderTemplates"),
    {0},
};

/* The keys in lower case are shorthands, which constraints_expand rewrites. */
const struct job_field constraint_schema[] = {
    ROW_VALUE("attribute", "LTarget", HCL_STRING),
    ROW_VALUE("operator", "Operand", HCL_STRING),
    ROW_VALUE("value", "RTarget", HCL_STRING),
    ROW_VALUE("distinct_hosts", "distinct_hosts", HCL_STRING),
    ROW_VALUE("distinct_property", "distinct_property", HCL_STRING),
    ROW_VALUE("regexp", "regexp", HCL_STRING),
    ROW_VALUE("semver", "semver", HCL_STRING),
    ROW_VALUE("set_contains", "set_contains", HCL_STRING),
    ROW_VALUE("set_contains_all", "set_contains_all", HCL_STRING),
    ROW_VALUE("set_contains_any", "set_contains_any", HCL_STRING),
    ROW_VALUE("version", "version", HCL_STRING),
    {0},
};

static const struct job_field port_schema[] = {
    ROW_VALUE(NULL, "Label", HCL_STRING),
    ROW_VALUE("static", "Value", HCL_INT),
    ROW_SENT("host_network", "HostNetwork", HCL_STRING, JOB_REFUSED),
    ROW_SENT("ignore_collision", "IgnoreCollision", HCL_BOOL, JOB_REFUSED),
    ROW_SENT("to", "To", HCL_INT, JOB_REFUSED),
    {0},
};

static const struct job_field network_schema[] = {
    ROW_VALUE("mode", "Mode", HCL_STRING),
    ROW_LABELLED("port", "DynamicPorts", port_schema, "Label"),
    ROW_LABELLED(NULL, "ReservedPorts", port_schema, "Label"),
    ROW_IGNORED("cidr", "CIDR"),
    ROW_IGNORED("device", "Device"),
    ROW_IGNORED("dns", "DNS"),
    ROW_IGNORED("hostname", "Hostname"),
    ROW_IGNORED("ip", "IP"),
    ROW_IGNORED("mbits", "MBits"),
    ROW_REFUSED("cni", "CNI"),
    ROW_REFUSED("dynamic", NULL),
    {0},
};

static const struct job_field resources_schema[] = {
    ROW_VALUE("cpu", "CPU", HCL_INT),
    ROW_VALUE("memory", "MemoryMB", HCL_INT),
    ROW_VALUE("disk", "DiskMB", HCL_INT),
    ROW_BLOCKS("network", "Networks", network_schema), /* its ports move to the group */
    ROW_IGNORED("cores", "Cores"),
    ROW_IGNORED("iops", "IOPS"),
    ROW_IGNORED("memory_max", "MemoryMaxMB"),
    ROW_IGNORED("numa", "NUMA"),
    ROW_IGNORED("secrets", "SecretsMB"),
    ROW_REFUSED("device", "Devices"),
    {0},
};

static const struct job_field check_schema[] = {
    ROW_VALUE("name", "Name", HCL_STRING),
    ROW_VALUE("type", "Type", HCL_STRING),
    ROW_VALUE("port", "PortLabel", HCL_STRING),
    ROW_VALUE("task", "TaskName", HCL_STRING),
    ROW_VALUE("protocol", "Protocol", HCL_STRING),
    ROW_VALUE("method", "Method", HCL_STRING),
    ROW_VALUE("path", "Path", HCL_STRING),
    ROW_VALUE("body", "Body", HCL_STRING),
    ROW_VALUE("command", "Command", HCL_STRING),
    ROW_VALUE("args", "Args", HCL_STRINGS),
    ROW_VALUE("interval", "Interval", HCL_DURATION),
    ROW_VALUE("timeout", "Timeout", HCL_DURATION),
    ROW_VALUE("header", "Header", HCL_OBJECT),
    ROW_VALUE("tls_skip_verify", "TLSSkipVerify", HCL_BOOL),
    ROW_IGNORED("address_mode", "AddressMode"),
    ROW_IGNORED("advertise", "Advertise"),
    ROW_IGNORED("check_restart", "CheckRestart"),
    ROW_IGNORED("expose", "Expose"),
    ROW_IGNORED("failures_before_critical", "FailuresBeforeCritical"),
    ROW_IGNORED("failures_before_warning", "FailuresBeforeWarning"),
    ROW_IGNORED("grpc_service", "GRPCService"),
    ROW_IGNORED("grpc_use_tls", "GRPCUseTLS"),
    ROW_IGNORED("initial_status", "InitialStatus"),
    ROW_IGNORED("notes", "Notes"),
    ROW_IGNORED("on_update", "OnUpdate"),
    ROW_IGNORED("success_before_passing", "SuccessBeforePassing"),
    ROW_IGNORED("tls_server_name", "TLSServerName"),
    {0},
};

static const struct job_field service_schema[] = {
    ROW_VALUE("name", "Name", HCL_STRING),
    ROW_VALUE("port", "PortLabel", HCL_STRING),
    ROW_VALUE("task", "TaskName", HCL_STRING),
    ROW_BLOCKS("check", "Checks", check_schema),
    ROW_IGNORED("address", "Address"),
    ROW_IGNORED("address_mode", "AddressMode"),
    ROW_IGNORED("canary_meta", "CanaryMeta"),
    ROW_IGNORED("canary_tags", "CanaryTags"),
    ROW_IGNORED("check_restart", "CheckRestart"),
    ROW_IGNORED("cluster", "Cluster"),
    ROW_IGNORED("enable_tag_override", "EnableTagOverride"),
    ROW_IGNORED("identity", "Identity"),
    ROW_IGNORED("kind", "Kind"),
    ROW_IGNORED("meta", "Meta"),
    ROW_IGNORED("on_update", "OnUpdate"),
    ROW_IGNORED("provider", "Provider"),
    ROW_IGNORED("tagged_addresses", "TaggedAddresses"),
    ROW_IGNORED("tags", "Tags"),
    ROW_IGNORED("weights", "Weights"),
    ROW_REFUSED("connect", "Connect"),
    ROW_REFUSED("dynamic", NULL),
    {0},
};

static const struct job_field logs_schema[] = {
    ROW_VALUE("max_files", "MaxFiles", HCL_INT),
    ROW_VALUE("max_file_size", "MaxFileSizeMB", HCL_INT),
    ROW_IGNORED("disabled", "Disabled"),
    ROW_IGNORED("enabled", "Enabled"),
    {0},
};

const struct job_field mount_options_schema[] = {
    ROW_VALUE("fs_type", "FSType", HCL_STRING),
    ROW_VALUE("mount_flags", "MountFlags", HCL_STRINGS),
    {0},
};

static const struct job_field volume_schema[] = {
    ROW_VALUE(NULL, "Name", HCL_STRING),
    ROW_VALUE("type", "Type", HCL_STRING),
    ROW_VALUE("source", "Source", HCL_STRING),
    ROW_VALUE("access_mode", "AccessMode", HCL_STRING),
    ROW_VALUE("attachment_mode", "AttachmentMode", HCL_STRING),
    ROW_VALUE("read_only", "ReadOnly", HCL_BOOL),
    ROW_VALUE("per_alloc", "PerAlloc", HCL_BOOL),
    ROW_BLOCK("mount_options", "MountOptions", mount_options_schema),
    ROW_REFUSED("sticky", "Sticky"),
    {0},
};

static const struct job_field volume_mount_schema[] = {
    ROW_VALUE("volume", "Volume", HCL_STRING),
    ROW_VALUE("destination", "Destination", HCL_STRING),
    ROW_VALUE("propagation_mode", "PropagationMode", HCL_STRING),
    ROW_VALUE("read_only", "ReadOnly", HCL_BOOL),
    ROW_IGNORED("selinux_label", "SELinuxLabel"),
    {0},
};

static const struct job_field csi_plugin_schema[] = {
    ROW_VALUE("id", "ID", HCL_STRING),
    ROW_VALUE("type", "Type", HCL_STRING),
    ROW_VALUE("mount_dir", "MountDir", HCL_STRING),
    ROW_VALUE("stage_publish_base_dir", "StagePublishBaseDir", HCL_STRING),
    ROW_VALUE("health_timeout", "HealthTimeout", HCL_DURATION),
    {0},
};

static const struct job_field action_schema[] = {
    ROW_VALUE(NULL, "Name", HCL_STRING),
    ROW_VALUE("command", "Command", HCL_STRING),
    ROW_VALUE("args", "Args", HCL_STRINGS),
    {0},
};

static const struct job_field lifecycle_schema[] = {
    ROW_VALUE("hook", "Hook", HCL_STRING),
    ROW_VALUE("sidecar", "Sidecar", HCL_BOOL),
    {0},
};

static const struct job_field update_schema[] = {
    ROW_VALUE("max_parallel", "MaxParallel", HCL_INT),
    ROW_VALUE("health_check", "HealthCheck", HCL_STRING),
    ROW_VALUE("min_healthy_time", "MinHealthyTime", HCL_DURATION),
    ROW_VALUE("healthy_deadline", "HealthyDeadline", HCL_DURATION),
    ROW_VALUE("progress_deadline", "ProgressDeadline", HCL_DURATION),
    ROW_VALUE("auto_revert", "AutoRevert", HCL_BOOL),
    ROW_SENT("stagger", "Stagger", HCL_DURATION, JOB_IGNORED),
    ROW_SENT("auto_promote", "AutoPromote", HCL_BOOL, JOB_REFUSED),
    ROW_SENT("canary", "Canary", HCL_INT, JOB_REFUSED),
    {0},
};

static const struct job_field scaling_schema[] = {
    ROW_VALUE("min", "Min", HCL_INT), /* stands for a missing count */
    ROW_SENT("enabled", "Enabled", HCL_BOOL, JOB_IGNORED),
    ROW_SENT("max", "Max", HCL_INT, JOB_IGNORED),
    ROW_SENT("policy", "Policy", HCL_OBJECT, JOB_IGNORED),
    ROW_SENT("type", "Type", HCL_STRING, JOB_IGNORED),
    ROW_DROPPED("CreateIndex"),
    ROW_DROPPED("ID"),
    ROW_DROPPED("ModifyIndex"),
    ROW_DROPPED("Namespace"),
    ROW_DROPPED("Target"),
    {0},
};

static const struct job_field task_schema[] = {
    ROW_VALUE(NULL, "Name", HCL_STRING),
    ROW_VALUE("driver", "Driver", HCL_STRING),
    ROW_VALUE("user", "User", HCL_STRING),
    ROW_VALUE("config", "Config", HCL_OBJECT),
    ROW_VALUE("env", "Env", HCL_STRING_MAP),
    ROW_VALUE("meta", "Meta", HCL_STRING_MAP),
    ROW_VALUE("kill_signal", "KillSignal", HCL_STRING),
    ROW_VALUE("kill_timeout", "KillTimeout", HCL_DURATION),
    ROW_BLOCK("resources", "Resources", resources_schema),
    ROW_BLOCK("restart", "RestartPolicy", restart_schema),
    ROW_BLOCK("csi_plugin", "CSIPluginConfig", csi_plugin_schema),
    ROW_BLOCK("logs", "LogConfig", logs_schema),
    ROW_BLOCKS("constraint", "Constraints", constraint_schema),
    ROW_BLOCKS("service", "Services", service_schema),
    ROW_BLOCKS("volume_mount", "VolumeMounts", volume_mount_schema),
    ROW_BLOCK("lifecycle", "Lifecycle", lifecycle_schema),
    ROW_BLOCKS("artifact", "Artifacts", artifact_schema),
    ROW_BLOCKS("template", "Templates", template_schema),
    ROW_LABELLED("action", "Actions", action_schema, "Name"),
    ROW_IGNORED("affinity", "Affinities"),
    ROW_IGNORED("consul", "Consul"),
    ROW_IGNORED("identity", "Identity"),
    ROW_IGNORED(NULL, "Identities"),
    ROW_IGNORED("kind", "Kind"),
    ROW_IGNORED("scaling", "ScalingPolicies"),
    ROW_IGNORED("shutdown_delay", "ShutdownDelay"),
    ROW_REFUSED("dispatch_payload", "DispatchPayload"),
    ROW_REFUSED("dynamic", NULL),
    ROW_REFUSED("leader", "Leader"),
    ROW_REFUSED("schedule", "Schedule"),
    ROW_REFUSED("secret", "Secrets"),
    ROW_REFUSED("vault", "Vault"),
    {0},
};

static const struct job_field group_schema[] = {
    ROW_VALUE(NULL, "Name", HCL_STRING),
    ROW_VALUE("count", "Count", HCL_INT),
    ROW_VALUE("meta", "Meta", HCL_STRING_MAP),
    ROW_BLOCK("restart", "RestartPolicy", restart_schema),
    ROW_BLOCKS("constraint", "Constraints", constraint_schema),
    ROW_BLOCK("update", "Update", update_schema),
    ROW_BLOCK("scaling", "Scaling", scaling_schema),
    ROW_BLOCKS("network", "Networks", network_schema),
    ROW_BLOCKS("service", "Services", service_schema),
    ROW_KEYED("volume", "Volumes", volume_schema, "Name"),
    ROW_LABELLED("task", "Tasks", task_schema, "Name"),
    ROW_IGNORED("affinity", "Affinities"),
    ROW_IGNORED("consul", "Consul"),
    ROW_IGNORED("disconnect", "Disconnect"),
    ROW_IGNORED("ephemeral_disk", "EphemeralDisk"),
    ROW_IGNORED("max_client_disconnect", "MaxClientDisconnect"),
    ROW_IGNORED("migrate", "Migrate"),
    ROW_IGNORED("prevent_reschedule_on_lost", "PreventRescheduleOnLost"),
    ROW_IGNORED("reschedule", "ReschedulePolicy"),
    ROW_IGNORED("shutdown_delay", "ShutdownDelay"),
    ROW_IGNORED("spread", "Spreads"),
    ROW_IGNORED("stop_after_client_disconnect", "StopAfterClientDisconnect"),
    ROW_REFUSED("dynamic", NULL),
    ROW_REFUSED("vault", NULL),
    {0},
};

const struct job_field job_schema[] = {
    ROW_VALUE("id", "ID", HCL_STRING),
    ROW_VALUE("name", "Name", HCL_STRING),
    ROW_VALUE("namespace", "Namespace", HCL_STRING),
    ROW_VALUE("region", "Region", HCL_STRING),
    ROW_VALUE("node_pool", "NodePool", HCL_STRING),
    ROW_VALUE("type", "Type", HCL_STRING),
    ROW_VALUE("priority", "Priority", HCL_INT),
    ROW_VALUE("datacenters", "Datacenters", HCL_STRINGS),
    ROW_VALUE("meta", "Meta", HCL_STRING_MAP),
    ROW_VALUE(NULL, "Stop", HCL_BOOL),
    ROW_BLOCKS("constraint", "Constraints", constraint_schema),
    ROW_BLOCK("periodic", "Periodic", periodic_schema),
    ROW_BLOCK("update", "Update", update_schema), /* what its groups leave out */
    ROW_LABELLED("group", "TaskGroups", group_schema, "Name"),
    ROW_LABELLED("task", NULL, task_schema, "Name"), /* each gets a group of its own */
    ROW_IGNORED("affinity", "Affinities"),
    ROW_IGNORED("all_at_once", "AllAtOnce"),
    ROW_IGNORED("consul_token", "ConsulToken"),
    ROW_IGNORED("migrate", "Migrate"),
    ROW_IGNORED("reschedule", "Reschedule"),
    ROW_IGNORED("spread", "Spreads"),
    ROW_IGNORED("ui", "UI"),
    ROW_IGNORED("vault_token", "VaultToken"),
    ROW_REFUSED("dynamic", NULL),
    ROW_REFUSED("multiregion", "Multiregion"),
    ROW_REFUSED("parameterized", "ParameterizedJob"),
    ROW_REFUSED("vault", NULL),
    ROW_REFUSED(NULL, "Payload"),
    ROW_DROPPED("ConsulNamespace"),
    ROW_DROPPED("CreateIndex"),
    ROW_DROPPED("Dispatched"),
    ROW_DROPPED("DispatchIdempotencyToken"),
    ROW_DROPPED("JobModifyIndex"),
    ROW_DROPPED("ModifyIndex"),
    ROW_DROPPED("NomadTokenID"),
    ROW_DROPPED("ParentID"),
    ROW_DROPPED("Stable"),
    ROW_DROPPED("StartVersion"),
    ROW_DROPPED("Status"),
    ROW_DROPPED("StatusDescription"),
    ROW_DROPPED("SubmitTime"),
    ROW_DROPPED("VaultNamespace"),
    ROW_DROPPED("Version"),
    ROW_DROPPED("VersionTag"),
    {0},
};
