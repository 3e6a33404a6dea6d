#include "node/alloc/csi_claims.h"

#include "base/clock.h"
#include "base/text.h"
#include "model/job/volumes.h"
#include "node/alloc/preparation.h"
#include "node/storage/csi/mounter.h"
#include "node/storage/csi/request.h"
#include "rpc/call.h"

#define WATCH_MS 300000
#define RETRY_MS 1000

struct claim_watcher {
    struct preparation *preparation;
    struct strings volume_ids;
    struct string_map last_reported; /* the latest problem with each volume */
    struct rpc_call *watch;
    struct timer pause;
    int64_t index;
};

static void stop_watching(struct claim_watcher *claim_watcher) {
    rpc_call_cancel(TAKE(claim_watcher->watch));
    timer_stop(&claim_watcher->pause);
    claim_watcher->index = 0;
}

static void claim_watcher_free(struct claim_watcher *claim_watcher) {
    struct csi *csi = claim_watcher->preparation->csi;
    vec_remove(&csi->claim_watchers, claim_watcher);
    mounter_cancel(csi, claim_watcher);
    stop_watching(claim_watcher);
    strings_clear(&claim_watcher->volume_ids);
    string_map_clear(&claim_watcher->last_reported);
    free(claim_watcher);
}

static void finish(struct claim_watcher *claim_watcher, const struct error *err) {
    struct preparation *preparation = claim_watcher->preparation;
    claim_watcher_free(claim_watcher);
    preparation_hook_done(preparation, err);
}

static void fail(struct claim_watcher *claim_watcher, const char *volume_id, struct error err) {
    error_wrap(&err, "CSI volume \"%s\"", volume_id);
    finish(claim_watcher, &err);
}

static void report_once(struct claim_watcher *claim_watcher, const char *volume_id,
                        const char *problem) {
    if (text_equal(string_map_get(&claim_watcher->last_reported, volume_id) ?: "", problem))
        return;
    string_map_set(&claim_watcher->last_reported, volume_id, problem);
    AUTO_FREE char *message = xasprintf("Waiting for CSI volume \"%s\": %s", volume_id, problem);
    claim_watcher->preparation->report_progress(claim_watcher->preparation->ctx, message);
}

static bool are_all_mounted(const struct claim_watcher *claim_watcher) {
    VEC_EACH (const char, volume_id, &claim_watcher->volume_ids) {
        AUTO_FREE char *path = mounter_path(claim_watcher->preparation->csi,
                                            claim_watcher->preparation->alloc, volume_id);
        if (!path)
            return false;
    }
    return true;
}

static void on_mount_result(void *ctx, const char *volume_id, const struct error *err) {
    if (err && csi_error_may_pass(err))
        report_once(ctx, volume_id, err->message);
    else if (err)
        fail(ctx, volume_id, *err);
    else if (are_all_mounted(ctx))
        finish(ctx, NULL);
}

static const json_t *entry_for(const json_t *entries, const char *volume_id) {
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (text_equal(json_text_at(json_object_get(entry, "Claim"), "VolumeID"), volume_id))
            return entry;
    }
    return NULL;
}

static int apply_claim(struct claim_watcher *claim_watcher, const json_t *entry,
                       struct error *err) {
    CLEANUP(csi_claim_freep)
    struct csi_claim *claim =
        entry ? record_decode(&csi_claim_type, json_object_get(entry, "Claim"), err) : NULL;
    if (!entry || (claim && claim->state == CSI_CLAIM_UNMOUNTED))
        return error_set(err, ERR_GONE, "the allocation has no claim on it");
    CLEANUP(csi_volume_freep)
    struct csi_volume *volume =
        claim ? record_decode(&csi_volume_type, json_object_get(entry, "Volume"), err) : NULL;
    if (!volume)
        return -1;
    if (claim->state == CSI_CLAIM_ATTACHED)
        return mounter_request_mount(claim_watcher->preparation->csi, volume, claim,
                                     on_mount_result, claim_watcher, err);
    if (*claim->error)
        report_once(claim_watcher, claim->volume_id, claim->error);
    return 0;
}

static void watch(void *ctx);

/* Watching goes on while volumes are mounted: a claim may be taken away, or a secret corrected. */
static void on_watched(void *ctx, json_t *reply, const struct error *failure) {
    struct claim_watcher *claim_watcher = ctx;
    claim_watcher->watch = NULL;
    int64_t index = failure ? 0 : json_int_at(reply, "Index");
    timer_start(&claim_watcher->pause, index > claim_watcher->index ? 0 : RETRY_MS, watch,
                claim_watcher);
    claim_watcher->index = index;
    if (failure) {
        report_once(claim_watcher, claim_watcher->volume_ids.items[0], failure->message);
        return;
    }
    const json_t *entries = json_object_get(reply, "Claims");
    VEC_EACH (const char, volume_id, &claim_watcher->volume_ids) {
        struct error err;
        if (apply_claim(claim_watcher, entry_for(entries, volume_id), &err) < 0) {
            fail(claim_watcher, volume_id, err);
            return;
        }
    }
}

static void watch(void *ctx) {
    struct claim_watcher *claim_watcher = ctx;
    struct rpc_peer *server = claim_watcher->preparation->csi->server;
    json_auto_t *args = json_pack("{ss sI sI}", "AllocID", claim_watcher->preparation->alloc->id,
                                  "MinQueryIndex", (json_int_t)claim_watcher->index, "MaxQueryTime",
                                  (json_int_t)(WATCH_MS * MILLISECOND_NS));
    if (server)
        claim_watcher->watch = rpc_call(server, CSI_CLAIMS_METHOD, args, (uint64_t)WATCH_MS * 2,
                                        on_watched, claim_watcher);
}

void csi_claims_set_server(struct csi *csi, struct rpc_peer *server) {
    csi->server = server;
    VEC_EACH (struct claim_watcher, claim_watcher, &csi->claim_watchers) {
        stop_watching(claim_watcher);
        watch(claim_watcher);
    }
}

static bool has_csi_volumes(const struct preparation *preparation) {
    VEC_EACH (const struct volume_request, request, &preparation->group->volumes)
        if (volume_request_is_csi(request))
            return true;
    return false;
}

static void claim(struct preparation *preparation) {
    struct claim_watcher *claim_watcher = NEW(struct claim_watcher);
    claim_watcher->preparation = preparation;
    VEC_EACH (const struct volume_request, request, &preparation->group->volumes)
        if (volume_request_is_csi(request))
            strings_adopt(&claim_watcher->volume_ids,
                          volume_request_source(request, preparation->alloc->index));
    vec_push(&preparation->csi->claim_watchers, claim_watcher);
    watch(claim_watcher);
}

static void abandon(struct preparation *preparation) {
    VEC_EACH (struct claim_watcher, claim_watcher, &preparation->csi->claim_watchers) {
        if (claim_watcher->preparation == preparation) {
            claim_watcher_free(claim_watcher);
            return;
        }
    }
}

/* There is no release hook: the mounter unmounts after the allocation has finished, so that
 * finishing never waits for a plugin. */
const struct preparation_hooks csi_hooks = {has_csi_volumes, claim, .abandon = abandon};
