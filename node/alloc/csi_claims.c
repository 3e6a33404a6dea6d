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

struct claimer {
    struct preparation *preparation;
    struct strings volume_ids;
    struct string_map told; /* the latest trouble with each volume */
    struct rpc_call *watch;
    struct timer pause;
    int64_t index;
};

static void stop_watching(struct claimer *claimer) {
    rpc_call_cancel(TAKE(claimer->watch));
    timer_stop(&claimer->pause);
    claimer->index = 0;
}

static void claimer_free(struct claimer *claimer) {
    struct csi *csi = claimer->preparation->csi;
    vec_remove(&csi->claimers, claimer);
    mounter_forget(csi, claimer);
    stop_watching(claimer);
    strings_clear(&claimer->volume_ids);
    string_map_clear(&claimer->told);
    free(claimer);
}

static void finish(struct claimer *claimer, const struct error *err) {
    struct preparation *preparation = claimer->preparation;
    claimer_free(claimer);
    preparation_hook_done(preparation, err);
}

static void fail(struct claimer *claimer, const char *volume_id, struct error err) {
    error_wrap(&err, "CSI volume \"%s\"", volume_id);
    finish(claimer, &err);
}

static void tell_once(struct claimer *claimer, const char *volume_id, const char *trouble) {
    if (text_equal(string_map_get(&claimer->told, volume_id) ?: "", trouble))
        return;
    string_map_set(&claimer->told, volume_id, trouble);
    AUTO_FREE char *news = xasprintf("Waiting for CSI volume \"%s\": %s", volume_id, trouble);
    claimer->preparation->tell(claimer->preparation->ctx, news);
}

static bool has_all(const struct claimer *claimer) {
    VEC_EACH (const char, volume_id, &claimer->volume_ids) {
        AUTO_FREE char *path =
            mounter_path(claimer->preparation->csi, claimer->preparation->alloc, volume_id);
        if (!path)
            return false;
    }
    return true;
}

static void on_tried(void *ctx, const char *volume_id, const struct error *err) {
    if (err && csi_error_may_pass(err))
        tell_once(ctx, volume_id, err->message);
    else if (err)
        fail(ctx, volume_id, *err);
    else if (has_all(ctx))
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

static int follow_claim(struct claimer *claimer, const json_t *entry, struct error *err) {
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
        return mounter_want(claimer->preparation->csi, volume, claim, on_tried, claimer, err);
    if (*claim->error)
        tell_once(claimer, claim->volume_id, claim->error);
    return 0;
}

static void watch(void *ctx);

/* Watching goes on while volumes are mounted: a claim may be taken away, or a secret corrected. */
static void on_watched(void *ctx, json_t *reply, const struct error *failure) {
    struct claimer *claimer = ctx;
    claimer->watch = NULL;
    int64_t index = failure ? 0 : json_int_at(reply, "Index");
    timer_start(&claimer->pause, index > claimer->index ? 0 : RETRY_MS, watch, claimer);
    claimer->index = index;
    if (failure) {
        tell_once(claimer, claimer->volume_ids.items[0], failure->message);
        return;
    }
    const json_t *entries = json_object_get(reply, "Claims");
    VEC_EACH (const char, volume_id, &claimer->volume_ids) {
        struct error err;
        if (follow_claim(claimer, entry_for(entries, volume_id), &err) < 0) {
            fail(claimer, volume_id, err);
            return;
        }
    }
}

static void watch(void *ctx) {
    struct claimer *claimer = ctx;
    struct rpc_peer *server = claimer->preparation->csi->server;
    json_auto_t *args = json_pack("{ss sI sI}", "AllocID", claimer->preparation->alloc->id,
                                  "MinQueryIndex", (json_int_t)claimer->index, "MaxQueryTime",
                                  (json_int_t)(WATCH_MS * MILLISECOND_NS));
    if (server)
        claimer->watch =
            rpc_call(server, CSI_CLAIMS_METHOD, args, (uint64_t)WATCH_MS * 2, on_watched, claimer);
}

void claims_use_server(struct csi *csi, struct rpc_peer *server) {
    csi->server = server;
    VEC_EACH (struct claimer, claimer, &csi->claimers) {
        stop_watching(claimer);
        watch(claimer);
    }
}

static bool has_csi_volumes(const struct preparation *preparation) {
    VEC_EACH (const struct volume_request, request, &preparation->group->volumes)
        if (volume_request_is_csi(request))
            return true;
    return false;
}

static void claim(struct preparation *preparation) {
    struct claimer *claimer = NEW(struct claimer);
    claimer->preparation = preparation;
    VEC_EACH (const struct volume_request, request, &preparation->group->volumes)
        if (volume_request_is_csi(request))
            strings_adopt(&claimer->volume_ids,
                          volume_request_source(request, preparation->alloc->index));
    vec_push(&preparation->csi->claimers, claimer);
    watch(claimer);
}

static void abandon(struct preparation *preparation) {
    VEC_EACH (struct claimer, claimer, &preparation->csi->claimers) {
        if (claimer->preparation == preparation) {
            claimer_free(claimer);
            return;
        }
    }
}

/* The mounter releases them once the allocation has finished, so that never waits for a plugin. */
const struct preparation_hooks csi_hooks = {has_csi_volumes, claim, .abandon = abandon};
