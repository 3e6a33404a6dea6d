#include "model/job/schema.h"

#define VALUE(hcl, json, value_type)                                                               \
    { .name = (hcl), .key = (json), .type = (value_type) }
#define BLOCK(hcl, json, table)                                                                    \
    { .name = (hcl), .key = (json), .body = (table) }
#define BLOCKS(hcl, json, table)                                                                   \
    { .name = (hcl), .key = (json), .body = (table), .is_labelled = true }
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
    IGNORED("action", "Actions"),
    IGNORED("affinity", "Affinities"),
    IGNORED("consul", "Consul"),
    IGNORED("identity", "Identity"),
    IGNORED(NULL, "Identities"),
    IGNORED("kind", "Kind"),
    IGNORED("logs", "LogConfig"),
    IGNORED("scaling", "ScalingPolicies"),
    IGNORED("service", "Services"),
    IGNORED("shutdown_delay", "ShutdownDelay"),
    REFUSED("artifact", "Artifacts"),
    REFUSED("constraint", "Constraints"),
    REFUSED("csi_plugin", "CSIPluginConfig"),
    REFUSED("dispatch_payload", "DispatchPayload"),
    REFUSED("dynamic", NULL),
    REFUSED("leader", "Leader"),
    REFUSED("lifecycle", "Lifecycle"),
    REFUSED("schedule", "Schedule"),
    REFUSED("secret", "Secrets"),
    REFUSED("template", "Templates"),
    REFUSED("vault", "Vault"),
    REFUSED("volume_mount", "VolumeMounts"),
    {0},
};

static const struct job_field group_schema[] = {
    VALUE(NULL, "Name", HCL_STRING),
    VALUE("count", "Count", HCL_INT),
    VALUE("meta", "Meta", HCL_STRING_MAP),
    BLOCK("restart", "RestartPolicy", restart_schema),
    BLOCKS("task", "Tasks", task_schema),
    IGNORED("affinity", "Affinities"),
    IGNORED("consul", "Consul"),
    IGNORED("disconnect", "Disconnect"),
    IGNORED("ephemeral_disk", "EphemeralDisk"),
    IGNORED("max_client_disconnect", "MaxClientDisconnect"),
    IGNORED("migrate", "Migrate"),
    IGNORED("network", "Networks"),
    IGNORED("prevent_reschedule_on_lost", "PreventRescheduleOnLost"),
    IGNORED("reschedule", "ReschedulePolicy"),
    IGNORED("scaling", "Scaling"),
    IGNORED("service", "Services"),
    IGNORED("shutdown_delay", "ShutdownDelay"),
    IGNORED("spread", "Spreads"),
    IGNORED("stop_after_client_disconnect", "StopAfterClientDisconnect"),
    IGNORED("update", "Update"),
    REFUSED("constraint", "Constraints"),
    REFUSED("dynamic", NULL),
    REFUSED("vault", NULL),
    REFUSED("volume", "Volumes"),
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
    BLOCKS("group", "TaskGroups", group_schema),
    BLOCKS("task", NULL, task_schema), /* each gets a group of its own */
    IGNORED("affinity", "Affinities"),
    IGNORED("all_at_once", "AllAtOnce"),
    IGNORED("consul_token", "ConsulToken"),
    IGNORED("migrate", "Migrate"),
    IGNORED("reschedule", "Reschedule"),
    IGNORED("spread", "Spreads"),
    IGNORED("ui", "UI"),
    IGNORED("update", "Update"),
    IGNORED("vault_token", "VaultToken"),
    REFUSED("constraint", "Constraints"),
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
