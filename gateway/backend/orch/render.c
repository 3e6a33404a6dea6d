#include "gateway/backend/orch/render.h"

#include "base/clock.h"
#include "base/text.h"
#include "gateway/backend/orch/job_progress.h"
#include "gateway/scheduler/node_leftovers.h"
#include "gateway/scheduler/periodic.h"
#include "model/job/network.h"

json_t *render_part(const json_t *whole, const char *const *keys) {
    json_t *part = json_object();
    for (; *keys; keys++)
        json_object_set(part, *keys, json_object_get(whole, *keys));
    return part;
}

static void set_int(json_t *object, const char *key, int64_t value) {
    json_object_set_new(object, key, json_integer(value));
}

void redact_mount_flags(json_t *volume) {
    json_t *options = json_object_get(volume, "MountOptions");
    if (json_array_size(json_object_get(options, "MountFlags")))
        json_object_set_new(options, "MountFlags", json_pack("[s]", REDACTED));
}

json_t *encode_job(const struct job *job) {
    json_t *json = record_encode(&job_type, job), *group, *request;
    size_t index;
    const char *alias;
    json_array_foreach (json_object_get(json, "TaskGroups"), index, group)
        json_object_foreach (json_object_get(group, "Volumes"), alias, request)
            redact_mount_flags(request);
    set_int(json, "JobModifyIndex", job->stamp.modify_index);
    return json;
}

json_t *render_job(const struct call *call, const struct job *job) {
    json_t *json = encode_job(job);
    const struct job *version =
        view_job_version(call->server->view, job->namespace, job->id, job->version);
    json_object_set_new(json, "Stable", json_boolean(version && version->is_stable));
    json_set_text(json, "Status", job_status(call->server->view, job));
    return json;
}

static json_t *count_children(struct view *view, const struct job *job) {
    CLEANUP(vec_clear) struct vec children = {0};
    int pending = 0, running = 0;
    if (job->periodic)
        periodic_list_children(view, job, &children);
    VEC_EACH (const struct job, child, &children) {
        const char *status = job_status(view, child);
        pending += text_equal(status, "pending");
        running += text_equal(status, "running");
    }
    return json_pack("{si si si}", "Pending", pending, "Running", running, "Dead",
                     (int)children.count - pending - running);
}

json_t *render_job_summary(const struct call *call, const struct job *job) {
    static const char *const columns[] = {
        [CLIENT_PENDING] = "Starting", [CLIENT_RUNNING] = "Running", [CLIENT_COMPLETE] = "Complete",
        [CLIENT_FAILED] = "Failed",    [CLIENT_LOST] = "Lost",
    };
    json_t *groups = json_object();
    VEC_EACH (const struct group, group, &job->groups) {
        struct group_progress progress = group_progress(call->server->view, job, group);
        json_t *counts = json_object();
        set_int(counts, "Queued", progress.queued);
        for (size_t status = 0; status < ARRAY_SIZE(columns); status++)
            set_int(counts, columns[status], progress.by_status[status]);
        json_object_set_new(groups, group->name, counts);
    }
    return json_pack("{ss ss so so}", "JobID", job->id, "Namespace", job->namespace, "Summary",
                     groups, "Children", count_children(call->server->view, job));
}

/* list-jobs is enough to see a stub, so it holds nothing of the tasks. */
json_t *render_job_stub(const struct call *call, const struct job *job) {
    static const char *const keys[] = {
        "ID",         "Name",        "Namespace",   "NodePool",       "Datacenters",
        "Type",       "Priority",    "Status",      "Stop",           "Version",
        "SubmitTime", "CreateIndex", "ModifyIndex", "JobModifyIndex", NULL,
    };
    json_auto_t *whole = render_job(call, job);
    json_t *stub = render_part(whole, keys);
    json_set_text(stub, "ParentID", job->parent_id);
    json_object_set_new(stub, "Periodic", json_boolean(job->periodic));
    json_object_set_new(stub, "JobSummary", render_job_summary(call, job));
    return stub;
}

static json_t *encode_alloc(const struct alloc *alloc, const struct job *job) {
    json_t *json = record_encode(&alloc_type, alloc);
    if (job)
        json_set_text(json, "JobType", job_kind_name(job->kind));
    if (alloc->health == HEALTH_HEALTHY || alloc->health == HEALTH_UNHEALTHY)
        json_object_set_new(json, "DeploymentStatus",
                            json_pack("{sb}", "Healthy", alloc->health == HEALTH_HEALTHY));
    return json;
}

json_t *render_alloc_stub(const struct call *call, const void *record) {
    return encode_alloc(record, view_job_of(call->server->view, record));
}

static void add_resources(json_t *json, const struct group *group) {
    struct resources total = {0};
    json_t *by_task = json_object();
    VEC_EACH (const struct task, task, &group->tasks) {
        total.cpu_mhz += task->resources->cpu_mhz;
        total.memory_mb += task->resources->memory_mb;
        total.disk_mb += task->resources->disk_mb;
        json_object_set_new(by_task, task->name, record_encode(&resources_type, task->resources));
    }
    json_object_set_new(json, "Resources", record_encode(&resources_type, &total));
    json_object_set_new(json, "TaskResources", by_task);
}

static json_t *encode_ports(const struct alloc *alloc, const struct vec *requests, const char *ip) {
    json_t *list = json_array();
    VEC_EACH (const struct port_request, port, &alloc->ports)
        if (port_labelled(requests, port->label))
            json_array_append_new(list, json_pack("{ss si ss}", "Label", port->label, "Value",
                                                  (int)port->value, "HostIP", ip));
    return list;
}

/* Where Nomad's CLI looks for an allocation's addresses. */
static void add_network(json_t *json, const struct alloc *alloc, const struct network *network,
                        const char *ip) {
    json_t *networks = json_pack("[{ss ss so so}]", "Mode", network->mode, "IP", ip,
                                 "ReservedPorts", encode_ports(alloc, &network->reserved_ports, ip),
                                 "DynamicPorts", encode_ports(alloc, &network->dynamic_ports, ip));
    json_object_set_new(json, "AllocatedResources",
                        json_pack("{s{so so}}", "Shared", "Networks", networks, "Ports",
                                  encode_ports(alloc, &alloc->ports, ip)));
}

json_t *render_alloc(const struct call *call, const struct alloc *alloc) {
    const struct job *job = view_job_of(call->server->view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    json_t *json = encode_alloc(alloc, job);
    json_object_set_new(json, "Job", job ? encode_job(job) : json_null());
    json_object_set_new(json, "Metrics", json_object());
    if (group)
        add_resources(json, group);
    const struct node *node =
        alloc->ports.count ? view_node(call->server->view, alloc->node_id) : NULL;
    if (group && node)
        add_network(json, alloc, group_network(group), network_address(group, node));
    return json;
}

json_t *render_evaluation(const struct call *call, const void *record) {
    const struct evaluation *evaluation = record;
    const struct job *job = view_job(call->server->view, evaluation->namespace, evaluation->job_id);
    json_t *json = record_encode(&evaluation_type, evaluation);
    /* A CLI would wait for the deployment's deadline, where it can say at once what has no place.
     */
    if (evaluation->failures.count)
        json_set_text(json, "DeploymentID", "");
    if (job) {
        json_set_text(json, "Type", job_kind_name(job->kind));
        set_int(json, "Priority", job->priority);
    }
    return json;
}

json_t *render_node(const struct node *node) {
    static const struct resources none;
    json_t *json = record_encode(&node_type, node);
    json_object_del(json, "SecretHash");
    /* With an address here, Nomad's CLI would take its token straight to the node. */
    json_set_text(json, "HTTPAddr", "");
    json_object_del(json, "Ineligible");
    json_object_del(json, "DrainCancelled");
    if (node->was_drain_cancelled)
        json_object_set_new(json, "LastDrain", json_pack("{ss}", "Status", "canceled"));
    json_set_text(json, "SchedulingEligibility", node->is_ineligible ? "ineligible" : "eligible");
    json_object_set_new(json, "Drain", json_boolean(node->drain));
    const struct resources *has = node->resources ? node->resources : &none;
    json_object_set_new(json, "Resources", record_encode(&resources_type, has));
    json_object_set_new(json, "Reserved", record_encode(&resources_type, &none));
    json_object_set_new(json, "NodeResources",
                        json_pack("{s{sI} s{sI} s{sI}}", "Cpu", "CpuShares",
                                  (json_int_t)has->cpu_mhz, "Memory", "MemoryMB",
                                  (json_int_t)has->memory_mb, "Disk", "DiskMB",
                                  (json_int_t)has->disk_mb));
    json_object_set_new(json, "ReservedResources", json_object());
    return json;
}

json_t *render_node_stub(const struct call *call, const void *record) {
    static const char *const keys[] = {
        "ID",          "Name",        "Datacenter", "NodePool", "NodeClass",
        "Version",     "Status",      "Drivers",    "Drain",    "SchedulingEligibility",
        "CreateIndex", "ModifyIndex", NULL,
    };
    const struct node *node = record;
    json_auto_t *whole = render_node(node);
    json_t *stub = render_part(whole, keys);
    set_int(stub, "UnknownAllocationCount",
            (int64_t)unknown_allocs_count(call->server->view, node->id));
    return stub;
}

/* A role that has been deleted is left out. */
static json_t *render_roles(struct view *view, const struct strings *ids) {
    json_t *links = json_array();
    VEC_EACH (char, id, ids) {
        const struct acl_role *role = view_acl_role(view, id);
        if (role)
            json_array_append_new(links, json_pack("{ss ss}", "ID", id, "Name", role->name));
    }
    return links;
}

json_t *render_token(struct view *view, const struct token *token) {
    json_t *json = record_encode(&token_type, token);
    json_object_del(json, "SecretHash");
    json_object_del(json, "RoleIDs");
    json_object_set_new(json, "Roles", render_roles(view, &token->role_ids));
    AUTO_FREE char *lifetime =
        token->expiration_time_ns
            ? duration_format(token->expiration_time_ns - token->create_time_ns)
            : xstrdup("");
    json_set_text(json, "ExpirationTTL", lifetime);
    return json;
}

const char *alloc_namespace(const void *record) {
    return ((const struct alloc *)record)->namespace;
}

const char *evaluation_namespace(const void *record) {
    return ((const struct evaluation *)record)->namespace;
}
