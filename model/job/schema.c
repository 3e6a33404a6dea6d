#include "model/job/schema.h"

#define VALUE(hcl, json, value_type)                                                               \
    { .name = (hcl), .key = (json), .type = (value_type) }
#define BLOCK(hcl, json, table)                                                                    \
    { .name = (hcl), .key = (json), .body = (table) }
#define BLOCKS(hcl, json, table)                                                                   \
    { .name = (hcl), .key = (json), .body = (table), .is_list = true }
#define LABELLED(hcl, json, table, label)                                                          \
    { .name = (hcl), .key = (json), .body = (table), .is_list = true, .label_key = (label) }
#define KEYED(hcl, json, table, label)                                                             \
    { .name = (hcl), .key = (json), .body = (table), .is_map = true, .label_key = (label) }
#define IGNORED(hcl, json)                                                                         \
    { .name = (hcl), .key = (json), .support = JOB_IGNORED }
#define REFUSED(hcl, json)                                                                         \
    { .name = (hcl), .key = (json), .support = JOB_REFUSED }
#define DROPPED(json)                                                                              \
    { .key = (json), .support = JOB_DROPPED }

static const struct job_field restart_schema[] = {
    VALUE("attempts", "Attempts", HCL_INT),         VALUE("interval", "Interval", HCL_DURATION),
    VALUE("delay", "Delay", HCL_DURATION),          VALUE("mode", "Mode", HCL_STRING),
    IGNORED("render_templates", "RenderTemplates"), {0},
};

static const struct job_field resources_schema[] = {
    VALUE("cpu", "CPU", HCL_INT),
    VALUE("memory", "MemoryMB", HCL_INT),
    VALUE("disk", "DiskMB", HCL_INT),
    IGNORED("cores", "Cores"),
    IGNORED("iops", "IOPS"),
    IGNORED("memory_max", "MemoryMaxMB"),
    IGNORED("network", "Networks"),
    IGNORED("numa", "NUMA"),
    IGNORED("secrets", "SecretsMB"),
    REFUSED("device", "Devices"),
    {0},
};

/* The keys in lower case are shorthands, which constraints_expand rewrites. */
const struct job_field constraint_schema[] = {
    VALUE("attribute", "LTarget", HCL_STRING),
    VALUE("operator", "Operand", HCL_STRING),
    VALUE("value", "RTarget", HCL_STRING),
    VALUE("distinct_hosts", "distinct_hosts", HCL_STRING),
    VALUE("distinct_property", "distinct_property", HCL_STRING),
    VALUE("regexp", "regexp", HCL_STRING),
    VALUE("semver", "semver", HCL_STRING),
    VALUE("set_contains", "set_contains", HCL_STRING),
    VALUE("set_contains_all", "set_contains_all", HCL_STRING),
    VALUE("set_contains_any", "set_contains_any", HCL_STRING),
    VALUE("version", "version", HCL_STRING),
    {0},
};

static const struct job_field port_schema[] = {
    VALUE(NULL, "Label", HCL_STRING),
    VALUE("static", "Value", HCL_INT),
    REFUSED("host_network", "HostNetwork"),
    REFUSED("ignore_collision", "IgnoreCollision"),
    REFUSED("to", "To"),
    {0},
};

static const struct job_field network_schema[] = {
    VALUE("mode", "Mode", HCL_STRING),
    LABELLED("port", "DynamicPorts", port_schema, "Label"),
    LABELLED(NULL, "ReservedPorts", port_schema, "Label"),
    IGNORED("cidr", "CIDR"),
    IGNORED("device", "Device"),
    IGNORED("dns", "DNS"),
    IGNORED("hostname", "Hostname"),
    IGNORED("ip", "IP"),
    IGNORED("mbits", "MBits"),
    REFUSED("cni", "CNI"),
    REFUSED("dynamic", NULL),
    {0},
};

static const struct job_field check_schema[] = {
    VALUE("name", "Name", HCL_STRING),
    VALUE("type", "Type", HCL_STRING),
    VALUE("port", "PortLabel", HCL_STRING),
    VALUE("task", "TaskName", HCL_STRING),
    VALUE("protocol", "Protocol", HCL_STRING),
    VALUE("method", "Method", HCL_STRING),
    VALUE("path", "Path", HCL_STRING),
    VALUE("body", "Body", HCL_STRING),
    VALUE("command", "Command", HCL_STRING),
    VALUE("args", "Args", HCL_STRINGS),
    VALUE("interval", "Interval", HCL_DURATION),
    VALUE("timeout", "Timeout", HCL_DURATION),
    VALUE("header", "Header", HCL_OBJECT),
    VALUE("tls_skip_verify", "TLSSkipVerify", HCL_BOOL),
    IGNORED("address_mode", "AddressMode"),
    IGNORED("advertise", "Advertise"),
    IGNORED("check_restart", "CheckRestart"),
    IGNORED("expose", "Expose"),
    IGNORED("failures_before_critical", "FailuresBeforeCritical"),
    IGNORED("failures_before_warning", "FailuresBeforeWarning"),
    IGNORED("grpc_service", "GRPCService"),
    IGNORED("grpc_use_tls", "GRPCUseTLS"),
    IGNORED("initial_status", "InitialStatus"),
    IGNORED("notes", "Notes"),
    IGNORED("on_update", "OnUpdate"),
    IGNORED("success_before_passing", "SuccessBeforePassing"),
    IGNORED("tls_server_name", "TLSServerName"),
    {0},
};

static const struct job_field service_schema[] = {
    VALUE("name", "Name", HCL_STRING),
    VALUE("port", "PortLabel", HCL_STRING),
    VALUE("task", "TaskName", HCL_STRING),
    BLOCKS("check", "Checks", check_schema),
    IGNORED("address", "Address"),
    IGNORED("address_mode", "AddressMode"),
    IGNORED("canary_meta", "CanaryMeta"),
    IGNORED("canary_tags", "CanaryTags"),
    IGNORED("check_restart", "CheckRestart"),
    IGNORED("cluster", "Cluster"),
    IGNORED("enable_tag_override", "EnableTagOverride"),
    IGNORED("identity", "Identity"),
    IGNORED("kind", "Kind"),
    IGNORED("meta", "Meta"),
    IGNORED("on_update", "OnUpdate"),
    IGNORED("provider", "Provider"),
    IGNORED("tagged_addresses", "TaggedAddresses"),
    IGNORED("tags", "Tags"),
    IGNORED("weights", "Weights"),
    REFUSED("connect", "Connect"),
    REFUSED("dynamic", NULL),
    {0},
};

static const struct job_field logs_schema[] = {
    VALUE("max_files", "MaxFiles", HCL_INT),
    VALUE("max_file_size", "MaxFileSizeMB", HCL_INT),
    IGNORED("disabled", "Disabled"),
    IGNORED("enabled", "Enabled"),
    {0},
};

const struct job_field mount_options_schema[] = {
    VALUE("fs_type", "FSType", HCL_STRING),
    VALUE("mount_flags", "MountFlags", HCL_STRINGS),
    {0},
};

static const struct job_field volume_schema[] = {
    VALUE(NULL, "Name", HCL_STRING),
    VALUE("type", "Type", HCL_STRING),
    VALUE("source", "Source", HCL_STRING),
    VALUE("access_mode", "AccessMode", HCL_STRING),
    VALUE("attachment_mode", "AttachmentMode", HCL_STRING),
    VALUE("read_only", "ReadOnly", HCL_BOOL),
    VALUE("per_alloc", "PerAlloc", HCL_BOOL),
    BLOCK("mount_options", "MountOptions", mount_options_schema),
    REFUSED("sticky", "Sticky"),
    {0},
};

static const struct job_field volume_mount_schema[] = {
    VALUE("volume", "Volume", HCL_STRING),
    VALUE("destination", "Destination", HCL_STRING),
    VALUE("propagation_mode", "PropagationMode", HCL_STRING),
    VALUE("read_only", "ReadOnly", HCL_BOOL),
    IGNORED("selinux_label", "SELinuxLabel"),
    {0},
};

static const struct job_field csi_plugin_schema[] = {
    VALUE("id", "ID", HCL_STRING),
    VALUE("type", "Type", HCL_STRING),
    VALUE("mount_dir", "MountDir", HCL_STRING),
    VALUE("stage_publish_base_dir", "StagePublishBaseDir", HCL_STRING),
    VALUE("health_timeout", "HealthTimeout", HCL_DURATION),
    {0},
};

static const struct job_field task_schema[] = {
    VALUE(NULL, "Name", HCL_STRING),
    VALUE("driver", "Driver", HCL_STRING),
    VALUE("user", "User", HCL_STRING),
    VALUE("config", "Config", HCL_OBJECT),
    VALUE("env", "Env", HCL_STRING_MAP),
    VALUE("meta", "Meta", HCL_STRING_MAP),
    VALUE("kill_signal", "KillSignal", HCL_STRING),
    VALUE("kill_timeout", "KillTimeout", HCL_DURATION),
    BLOCK("resources", "Resources", resources_schema),
    BLOCK("restart", "RestartPolicy", restart_schema),
    BLOCK("csi_plugin", "CSIPluginConfig", csi_plugin_schema),
    BLOCK("logs", "LogConfig", logs_schema),
    BLOCKS("constraint", "Constraints", constraint_schema),
    BLOCKS("service", "Services", service_schema),
    BLOCKS("volume_mount", "VolumeMounts", volume_mount_schema),
    IGNORED("action", "Actions"),
    IGNORED("affinity", "Affinities"),
    IGNORED("consul", "Consul"),
    IGNORED("identity", "Identity"),
    IGNORED(NULL, "Identities"),
    IGNORED("kind", "Kind"),
    IGNORED("scaling", "ScalingPolicies"),
    IGNORED("shutdown_delay", "ShutdownDelay"),
    REFUSED("artifact", "Artifacts"),
    REFUSED("dispatch_payload", "DispatchPayload"),
    REFUSED("dynamic", NULL),
    REFUSED("leader", "Leader"),
    REFUSED("lifecycle", "Lifecycle"),
    REFUSED("schedule", "Schedule"),
    REFUSED("secret", "Secrets"),
    REFUSED("template", "Templates"),
    REFUSED("vault", "Vault"),
    {0},
};

static const struct job_field group_schema[] = {
    VALUE(NULL, "Name", HCL_STRING),
    VALUE("count", "Count", HCL_INT),
    VALUE("meta", "Meta", HCL_STRING_MAP),
    BLOCK("restart", "RestartPolicy", restart_schema),
    BLOCKS("constraint", "Constraints", constraint_schema),
    BLOCKS("network", "Networks", network_schema),
    BLOCKS("service", "Services", service_schema),
    KEYED("volume", "Volumes", volume_schema, "Name"),
    LABELLED("task", "Tasks", task_schema, "Name"),
    IGNORED("affinity", "Affinities"),
    IGNORED("consul", "Consul"),
    IGNORED("disconnect", "Disconnect"),
    IGNORED("ephemeral_disk", "EphemeralDisk"),
    IGNORED("max_client_disconnect", "MaxClientDisconnect"),
    IGNORED("migrate", "Migrate"),
    IGNORED("prevent_reschedule_on_lost", "PreventRescheduleOnLost"),
    IGNORED("reschedule", "ReschedulePolicy"),
    IGNORED("scaling", "Scaling"),
    IGNORED("shutdown_delay", "ShutdownDelay"),
    IGNORED("spread", "Spreads"),
    IGNORED("stop_after_client_disconnect", "StopAfterClientDisconnect"),
    IGNORED("update", "Update"),
    REFUSED("dynamic", NULL),
    REFUSED("vault", NULL),
    {0},
};

const struct job_field job_schema[] = {
    VALUE("id", "ID", HCL_STRING),
    VALUE("name", "Name", HCL_STRING),
    VALUE("namespace", "Namespace", HCL_STRING),
    VALUE("region", "Region", HCL_STRING),
    VALUE("node_pool", "NodePool", HCL_STRING),
    VALUE("type", "Type", HCL_STRING),
    VALUE("priority", "Priority", HCL_INT),
    VALUE("datacenters", "Datacenters", HCL_STRINGS),
    VALUE("meta", "Meta", HCL_STRING_MAP),
    VALUE(NULL, "Stop", HCL_BOOL),
    BLOCKS("constraint", "Constraints", constraint_schema),
    LABELLED("group", "TaskGroups", group_schema, "Name"),
    LABELLED("task", NULL, task_schema, "Name"), /* each gets a group of its own */
    IGNORED("affinity", "Affinities"),
    IGNORED("all_at_once", "AllAtOnce"),
    IGNORED("consul_token", "ConsulToken"),
    IGNORED("migrate", "Migrate"),
    IGNORED("reschedule", "Reschedule"),
    IGNORED("spread", "Spreads"),
    IGNORED("ui", "UI"),
    IGNORED("update", "Update"),
    IGNORED("vault_token", "VaultToken"),
    REFUSED("dynamic", NULL),
    REFUSED("multiregion", "Multiregion"),
    REFUSED("parameterized", "ParameterizedJob"),
    REFUSED("periodic", "Periodic"),
    REFUSED("vault", NULL),
    REFUSED(NULL, "Payload"),
    DROPPED("ConsulNamespace"),
    DROPPED("CreateIndex"),
    DROPPED("Dispatched"),
    DROPPED("DispatchIdempotencyToken"),
    DROPPED("JobModifyIndex"),
    DROPPED("ModifyIndex"),
    DROPPED("NomadTokenID"),
    DROPPED("ParentID"),
    DROPPED("Stable"),
    DROPPED("Status"),
    DROPPED("StatusDescription"),
    DROPPED("SubmitTime"),
    DROPPED("VaultNamespace"),
    DROPPED("Version"),
    DROPPED("VersionTag"),
    {0},
};
