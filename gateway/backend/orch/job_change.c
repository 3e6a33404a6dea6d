/* The calls that change a job, or say what a change would do. */
#include <inttypes.h>

#include "base/text.h"
#include "gateway/backend/orch/backend.h"
#include "gateway/backend/orch/job_diff.h"
#include "gateway/backend/orch/requests.h"
#include "gateway/cluster/members.h"
#include "gateway/scheduler/plan.h"
#include "gateway/scheduler/preview.h"
#include "gateway/scheduler/submit.h"
#include "gateway/storage/csi/rights.h"
#include "model/job/validate.h"
#include "model/job/volumes.h"

struct register_request {
    json_t *job;
    bool enforces_index;
    int64_t expected_index; /* 0 for a job that must be new */
    bool preserves_counts;
};

static const struct field register_fields[] = {
    FIELD(register_request, job, "Job", FIELD_JSON),
    FIELD(register_request, enforces_index, "EnforceIndex", FIELD_BOOL),
    FIELD(register_request, expected_index, "JobModifyIndex", FIELD_INT),
    FIELD(register_request, preserves_counts, "PreserveCounts", FIELD_BOOL),
};
static const struct record_type register_request_type =
    RECORD_TYPE(register_request, register_fields);

struct deregister_request {
    bool purges;
};

static const struct field deregister_fields[] = {
    FIELD(deregister_request, purges, "Purge", FIELD_BOOL),
};
static const struct record_type deregister_request_type =
    RECORD_TYPE(deregister_request, deregister_fields);

struct revert_request {
    int64_t version, expected_version; /* the second is -1 for any */
};

static const struct field revert_fields[] = {
    FIELD(revert_request, version, "JobVersion", FIELD_INT),
    FIELD(revert_request, expected_version, "EnforcePriorVersion", FIELD_INT, .initial = -1),
};
static const struct record_type revert_request_type = RECORD_TYPE(revert_request, revert_fields);

struct scale_request {
    int64_t count;
    struct string_map target;
};

static const struct field scale_fields[] = {
    FIELD(scale_request, count, "Count", FIELD_INT, .initial = -1),
    FIELD(scale_request, target, "Target", FIELD_STRING_MAP),
};
static const struct record_type scale_request_type = RECORD_TYPE(scale_request, scale_fields);

/* An older server would run such a job without the block. */
static int check_servers(struct view *view, const struct job *job, struct error *err) {
    const char *novelty = job_novelty(job);
    return novelty ? members_check_protocol(view, ROLLOUTS_SERVER_PROTOCOL, novelty, err) : 0;
}

/* As in Nomad, so that a slip neither stops a service nor runs a scheduled job at once. */
static int check_stays_periodic(struct view *view, const struct job *job, struct error *err) {
    const struct job *old = view_job(view, job->namespace, job->id);
    if (!old || !old->periodic == !job->periodic)
        return 0;
    return error_set(err, ERR_INVALID, "cannot update %s; purge it first",
                     old->periodic ? "periodic job to being non-periodic"
                                   : "non-periodic job to being periodic");
}

static int check_destination(const struct call *call, struct job *job, struct txn *txn,
                             struct error *err) {
    const char *region = call->server->config->region;
    if (settle_name(&job->id, call->options->job_id, "JobID", err) < 0 ||
        check_servers(call->server->view, job, err) < 0 ||
        check_stays_periodic(call->server->view, job, err) < 0)
        return -1;
    /* Nomad's clients write "global" where no region was chosen. */
    if (!text_equal(job->region, region) && !text_equal(job->region, "global"))
        return error_set(err, ERR_INVALID, "the job is for region \"%s\", but was sent to \"%s\"",
                         job->region, region);
    text_replace(&job->region, region);

    const struct namespace *namespace = view_namespace(call->server->view, job->namespace);
    if (namespace && !namespace_allows_pool(namespace, job->node_pool))
        return error_set(err, ERR_INVALID, "namespace \"%s\" does not allow node pool \"%s\"",
                         job->namespace, job->node_pool);
    if (text_equal(job->namespace, DEFAULT_NAMESPACE)) /* never deleted */
        return 0;
    if (!namespace)
        return error_set(err, ERR_INVALID, "job \"%s\" is in nonexistent namespace \"%s\"", job->id,
                         job->namespace);
    txn_depend(txn, &namespace_table, namespace);
    AUTO_FREE char *marker = xasprintf(REGISTRATIONS_MARKER, namespace->name);
    txn_overwrite(txn, &marker_table, &(struct marker){.name = marker, .value = job->id});
    return 0;
}

/* Nomad's CLI recognises the texts. They are not ERR_CONFLICT, since another try cannot help. */
static int check_index(const struct register_request *request, const struct job *old,
                       struct error *err) {
    int64_t expected = request->expected_index;
    int64_t actual = old ? old->stamp.modify_index : 0;
    if (!request->enforces_index || expected == actual)
        return 0;
    if (old)
        error_set(err, ERR_INVALID, "job exists with conflicting job modify index: %" PRId64,
                  actual);
    else
        error_set(err, ERR_INVALID, "job does not exist");
    return error_wrap(err, "Enforcing job modify index %" PRId64, expected);
}

static void preserve_counts(struct job *job, const struct job *old) {
    VEC_EACH (struct group, group, &job->groups) {
        const struct group *before = job_group(old, group->name);
        if (before)
            group->count = before->count;
    }
}

static bool may_mount(struct call *call, const struct group *group, const char *namespace,
                      const struct volume_request *request) {
    if (volume_request_is_csi(request))
        return csi_may_mount(call, namespace);
    enum capability needed =
        volume_request_may_write(group, request) ? CAP_MOUNT_READWRITE : CAP_MOUNT_READONLY;
    int64_t names = request->per_alloc ? MAX(group->count, 1) : 1;
    for (int64_t index = 0; index < names; index++) {
        AUTO_FREE char *name = volume_request_source(request, index);
        if (!call_allows(call, needed, name))
            return false;
    }
    return true;
}

static bool may_use_storage(struct call *call, const struct job *job) {
    VEC_EACH (const struct group, group, &job->groups) {
        VEC_EACH (const struct volume_request, request, &group->volumes)
            if (!may_mount(call, group, job->namespace, request))
                return false;
        VEC_EACH (const struct task, task, &group->tasks)
            if (task->csi_plugin && !call_allows(call, CAP_CSI_REGISTER_PLUGIN, job->namespace))
                return false;
    }
    return true;
}

/* The request's job, if it could run here. It takes `right` in the namespace that the job itself
 * names. `reply` gets its "Warnings". */
static struct job *admit(struct call *call, enum capability right, struct txn *txn, json_t *reply,
                         struct error *err) {
    const struct register_request *request = call->request;
    if (!call_allows(call, right, "*")) {
        error_denied(err);
        return NULL;
    }
    CLEANUP(strings_clear) struct strings warnings = {0};
    CLEANUP(job_freep)
    struct job *job =
        job_admit(request->job, call->namespace, call->server->config->region, &warnings, err);
    AUTO_FREE char *lines = strings_join(&warnings, "\n");
    json_set_text(reply, "Warnings", lines);
    if (!job)
        return NULL;
    if (!call_allows(call, right, job->namespace)) {
        error_denied(err);
        return NULL;
    }
    return check_destination(call, job, txn, err) < 0 ? NULL : TAKE(job);
}

static json_t *job_register(struct call *call, struct txn *txn, struct error *err) {
    const struct register_request *request = call->request;
    json_auto_t *reply = json_object();
    CLEANUP(job_freep) struct job *job = admit(call, CAP_SUBMIT_JOB, txn, reply, err);
    const struct job *old = job ? view_job(call->server->view, job->namespace, job->id) : NULL;
    if (!job || check_index(request, old, err) < 0)
        return NULL;
    if (old && request->preserves_counts)
        preserve_counts(job, old);
    if (!may_use_storage(call, job)) /* with the counts that will stand */
        return deny(err);
    json_object_update_new(reply, job_submit(call->server->view, txn, job, "job-register"));
    return TAKE(reply);
}

/* Nomad's CLI takes a failed call for an absent server, and then judges the job itself. */
static json_t *job_judge(struct call *call, struct error *err) {
    CLEANUP(txn_freep) struct txn *unsent = txn_new(call->server->view);
    json_auto_t *reply = json_pack("{sb}", "DriverConfigValidated", true);
    CLEANUP(job_freep) struct job *job = admit(call, CAP_READ_JOB, unsent, reply, err);
    if (!job && err->code == ERR_DENIED)
        return NULL;
    json_set_text(reply, "Error", job ? "" : err->message);
    json_object_set_new(reply, "ValidationErrors",
                        job ? json_array() : json_pack("[O]", json_object_get(reply, "Error")));
    return TAKE(reply);
}

static json_t *job_plan(struct call *call, struct error *err) {
    struct view *view = call->server->view;
    CLEANUP(txn_freep) struct txn *unsent = txn_new(view);
    json_auto_t *reply = json_object();
    CLEANUP(job_freep) struct job *job = admit(call, CAP_SUBMIT_JOB, unsent, reply, err);
    if (!job)
        return NULL;
    if (!may_use_storage(call, job))
        return deny(err);
    const struct job *old = view_job(view, job->namespace, job->id);
    json_object_update_new(reply, plan_preview(view, job));
    json_object_set_new(reply, "JobModifyIndex", json_integer(old ? old->stamp.modify_index : 0));
    json_object_set_new(
        reply, "Diff",
        job_diff(old, job,
                 json_object_get(json_object_get(reply, "Annotations"), "DesiredTGUpdates")));
    return TAKE(reply);
}

static json_t *job_revert(struct call *call, struct txn *txn, struct error *err) {
    const struct revert_request *request = call->request;
    const struct job *old = call->job;
    if (request->version == old->version)
        return refuse(err, ERR_INVALID, "can't revert to current version");
    if (request->expected_version >= 0 && request->expected_version != old->version)
        return refuse(err, ERR_INVALID,
                      "Current job has version %" PRId64 "; enforcing version %" PRId64,
                      old->version, request->expected_version);
    const struct job *version =
        view_job_version(call->server->view, old->namespace, old->id, request->version);
    if (!version || version->stamp.create_index < old->stamp.create_index)
        return refuse(err, ERR_NOT_FOUND, "job \"%s\" has no version %" PRId64, old->id,
                      request->version);
    CLEANUP(job_freep) struct job *job = record_copy(&job_type, version);
    if (check_destination(call, job, txn, err) < 0 ||
        members_check_protocol(call->server->view, ROLLOUTS_SERVER_PROTOCOL, "job revert", err) < 0)
        return NULL;
    VEC_EACH (struct group, group, &job->groups)
        if (job->kind == JOB_SERVICE && !group->update) /* stored before there were roll-outs */
            group->update = record_new(&update_policy_type);
    return may_use_storage(call, job) ? job_submit(call->server->view, txn, job, "job-register")
                                      : deny(err);
}

static bool may_scale(const struct call *call, const char *namespace) {
    return call_allows(call, CAP_SCALE_JOB, namespace) ||
           call_allows(call, CAP_SUBMIT_JOB, namespace);
}

static bool runs_outdated(struct view *view, const struct job *job, const char *group) {
    struct tree memo = {0};
    bool is_found = false;
    AUTO_FREE char *prefix = allocs_of_job(job->namespace, job->id);
    VIEW_EACH (struct alloc, alloc, view, prefix)
        is_found |= alloc_is_live(alloc) && text_equal(alloc->group, group) &&
                    alloc_change(view, job, alloc, &memo) == CHANGE_TASKS;
    tree_clear(&memo, free);
    return is_found;
}

static json_t *job_scale(struct call *call, struct txn *txn, struct error *err) {
    const struct scale_request *request = call->request;
    const char *name = string_map_get(&request->target, "Group") ?: "";
    CLEANUP(job_freep) struct job *job = record_copy(&job_type, call->job);
    struct group *group = (struct group *)job_group(job, name);
    if (!group)
        return refuse(err, ERR_INVALID, "job \"%s\" has no group \"%.128s\"", job->id, name);
    if (request->count < 0)
        return refuse(err, ERR_INVALID, "Count must be given, and not be negative");
    if (request->count && request->count < group->count &&
        runs_outdated(call->server->view, job, name))
        return refuse(err, ERR_INVALID,
                      "group \"%s\" is between two versions, and could lose the allocations that "
                      "work: let its roll-out finish, or revert it",
                      name);
    bool grows = request->count > group->count;
    group->count = request->count;
    if (job_validate(job, err) < 0 ||
        members_check_protocol(call->server->view, ROLLOUTS_SERVER_PROTOCOL, "job scale", err) < 0)
        return NULL;
    VEC_EACH (const struct volume_request, volume, &group->volumes)
        if (grows && volume->per_alloc && !may_mount(call, group, job->namespace, volume))
            return deny(err); /* new copies get volumes that nobody has been judged for */
    return job_submit(call->server->view, txn, job, "job-scaling");
}

static json_t *job_deregister(struct call *call, struct txn *txn, struct error *err) {
    const struct job *job = call->job;
    if (((const struct deregister_request *)call->request)->purges) {
        txn_delete(txn, &job_table, job);
        return evaluation_add(txn, job->namespace, job->id, "job-deregister", "");
    }
    struct job stopped = *job; /* borrows */
    stopped.stop = true;
    return job_submit(call->server->view, txn, &stopped, "job-deregister");
}

const struct endpoint job_change_endpoints[] = {
    {
        .method = "Job.Register",
        .request = &register_request_type,
        .routes = {"PUT /v1/jobs", "PUT /v1/job/{JobID}"},
        .access = ACCESS_ANY_CALLER,
        .write = job_register,
        .written = evaluation_written,
    },
    {
        .method = "Job.Validate",
        .request = &register_request_type,
        .routes = {"PUT /v1/validate/job"},
        .access = ACCESS_ANY_CALLER,
        .read = job_judge,
    },
    {
        .method = "Job.Plan",
        .request = &register_request_type,
        .routes = {"PUT /v1/job/{JobID}/plan"},
        .access = ACCESS_ANY_CALLER,
        .read = job_plan,
    },
    {
        .method = "Job.Revert",
        .request = &revert_request_type,
        .routes = {"PUT /v1/job/{JobID}/revert"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .finds = FINDS_JOB,
        .write = job_revert,
        .written = evaluation_written,
    },
    {
        .method = "Job.Scale",
        .request = &scale_request_type,
        .routes = {"PUT /v1/job/{JobID}/scale"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SCALE_JOB,
        .allows = may_scale,
        .finds = FINDS_JOB,
        .write = job_scale,
        .written = evaluation_written,
    },
    {
        .method = "Job.Deregister",
        .request = &deregister_request_type,
        .routes = {"DELETE /v1/job/{JobID}"},
        .access = ACCESS_CAPABILITY,
        .needs = CAP_SUBMIT_JOB,
        .finds = FINDS_JOB,
        .is_stop = true,
        .write = job_deregister,
        .written = evaluation_written,
    },
    {0},
};
