#include "gateway/scheduler/volumes.h"

#include "base/text.h"
#include "gateway/scheduler/csi_claims.h"
#include "model/job/volumes.h"

/* How an allocation uses a volume, from the least exclusive to the most. */
enum use {
    USE_NONE,
    USE_READ,
    USE_WRITE,
    USE_SOLE_WRITE,
};

static enum use use_of_request(const struct volume_request *request) {
    if (request->read_only)
        return USE_READ;
    return text_equal(request->access_mode, ACCESS_SINGLE_WRITER) ? USE_SOLE_WRITE : USE_WRITE;
}

static enum use use_of_alloc(struct view *view, const struct alloc *alloc,
                             const struct host_volume *volume) {
    /* While its node is down, a lost allocation must not keep the volume from being deleted by
     * force. */
    bool is_back = alloc_may_return(alloc) && node_is_ready(view_node(view, alloc->node_id));
    if ((alloc_is_finished(alloc) && !is_back) || !text_equal(alloc->namespace, volume->namespace))
        return USE_NONE;
    const struct job *job = view_job_of(view, alloc);
    const struct group *group = job ? job_group(job, alloc->group) : NULL;
    if (!group)
        return USE_NONE;
    enum use use = USE_NONE;
    VEC_EACH (const struct volume_request, request, &group->volumes) {
        AUTO_FREE char *name = volume_request_source(request, alloc->index);
        if (!volume_request_is_csi(request) && text_equal(name, volume->name))
            use = MAX(use, use_of_request(request));
    }
    return use;
}

static void add_users(struct view *view, const struct host_volume *volume, enum use at_least,
                      struct vec *allocs) {
    AUTO_FREE char *prefix = allocs_of_node(volume->node_id);
    VIEW_EACH (struct alloc, alloc, view, prefix)
        if (use_of_alloc(view, alloc, volume) >= at_least)
            vec_push(allocs, (void *)alloc);
}

void host_volume_users(struct view *view, const struct host_volume *volume, struct vec *allocs) {
    add_users(view, volume, USE_READ, allocs);
}

/* Leaves `*dynamic` NULL for a volume of the node's settings. A volume of another namespace counts
 * as missing. */
static char *find(const struct plan *plan, const struct node *node, const char *name,
                  const struct host_volume **dynamic) {
    *dynamic = NULL;
    VEC_EACH (const struct static_volume, each, &node->static_volumes)
        if (text_equal(each->name, name))
            return NULL;
    const struct host_volume *volume = view_host_volume_on(plan->view, node->id, name);
    if (!volume || !text_equal(volume->namespace, plan->namespace))
        return xasprintf("missing host volume %s", name);
    *dynamic = volume;
    return NULL;
}

char *volumes_absence(const struct plan *plan, const struct group *group, const struct node *node) {
    VEC_EACH (const struct volume_request, request, &group->volumes) {
        const struct host_volume *volume;
        char *absence = request->per_alloc || volume_request_is_csi(request)
                            ? NULL
                            : find(plan, node, request->source, &volume);
        if (absence)
            return absence;
    }
    return NULL;
}

/* A reader that names no access mode is content with any. */
static char *missing_capability(const struct host_volume *volume,
                                const struct volume_request *request) {
    bool takes_any = !*request->access_mode && request->read_only;
    const char *access = *request->access_mode ? request->access_mode
                         : takes_any           ? ACCESS_READER_ONLY
                                               : ACCESS_WRITER;
    const char *attachment =
        *request->attachment_mode ? request->attachment_mode : ATTACHMENT_FILE_SYSTEM;
    VEC_EACH (const struct volume_capability, each, &volume->capabilities)
        if ((takes_any || text_equal(each->access_mode, access)) &&
            text_equal(each->attachment_mode, attachment))
            return NULL;
    return xasprintf("host volume %s lacks the capability %s, %s", volume->name, access,
                     attachment);
}

/* The key in `loads->planned` that counts the new allocations with at least that use of the volume.
 */
static char *use_key(const struct host_volume *volume, enum use use) {
    return xasprintf("volume %s %d", volume->id, (int)use);
}

static char *request_obstacle(const struct plan *plan, const struct volume_request *request,
                              const struct host_volume *volume, struct vec *rivals) {
    if (volume->state != HOST_VOLUME_READY)
        return xasprintf("host volume %s is not ready", volume->name);
    char *lack = missing_capability(volume, request);
    enum use use = use_of_request(request);
    if (lack || use == USE_READ)
        return lack;
    enum use clashing = use == USE_SOLE_WRITE ? USE_WRITE : USE_SOLE_WRITE;
    AUTO_FREE char *key = use_key(volume, clashing);
    CLEANUP(vec_clear) struct vec writers = {0};
    add_users(plan->view, volume, clashing, &writers);
    bool is_taken = loads_of(plan->loads, key) > 0;
    VEC_EACH (struct alloc, writer, &writers) {
        is_taken |= !text_equal(writer->job_id, plan->job_id) || plan_keeps(plan, writer);
        vec_push(rivals, writer);
    }
    return is_taken ? xasprintf("host volume %s admits one writer, and is in use", volume->name)
                    : NULL;
}

char *volumes_obstacle(const struct plan *plan, const struct group *group, int64_t index,
                       const struct node *node, struct vec *rivals) {
    VEC_EACH (const struct volume_request, request, &group->volumes) {
        AUTO_FREE char *name = volume_request_source(request, index);
        const struct host_volume *volume = NULL;
        char *obstacle = volume_request_is_csi(request)
                             ? csi_claim_obstacle(plan, request, name, node, rivals)
                             : find(plan, node, name, &volume);
        if (volume)
            obstacle = request_obstacle(plan, request, volume, rivals);
        if (obstacle)
            return obstacle;
    }
    return NULL;
}

void volumes_claim(struct plan *plan, const struct group *group, const struct alloc *alloc,
                   const struct node *node) {
    VEC_EACH (const struct volume_request, request, &group->volumes) {
        AUTO_FREE char *name = volume_request_source(request, alloc->index);
        const struct host_volume *volume = NULL;
        if (volume_request_is_csi(request))
            csi_claim_add(plan, request, name, alloc, node);
        else
            free(find(plan, node, name, &volume));
        if (!volume)
            continue;
        /* Rewrites the volume unchanged, so that a deletion that has not seen this allocation
         * fails. */
        txn_put(plan->txn, &host_volume_table, volume);
        for (enum use use = USE_WRITE; use <= use_of_request(request); use++) {
            AUTO_FREE char *key = use_key(volume, use);
            loads_plan(plan->loads, key, 1);
        }
    }
}
