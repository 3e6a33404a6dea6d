#include "node/storage/csi/mount_step.h"

#include "base/text.h"

static const struct csi_method methods[] = {
    [STEP_STAGE] = {.grpc = {"/csi.v1.Node/NodeStageVolume", &pb__empty__descriptor}},
    [STEP_PUBLISH] = {.grpc = {"/csi.v1.Node/NodePublishVolume", &pb__empty__descriptor}},
    [STEP_UNPUBLISH] = {.grpc = {"/csi.v1.Node/NodeUnpublishVolume", &pb__empty__descriptor}},
    [STEP_UNSTAGE] = {.grpc = {"/csi.v1.Node/NodeUnstageVolume", &pb__empty__descriptor}},
};

static void *draft_stage(struct draft *draft, const struct mount_plan *mount, char *staging) {
    const struct csi_claim *claim = mount->claim;
    Csi__Stage *stage = draft_message(draft, &csi__stage__descriptor);
    stage->volume_id = mount->record->external_id;
    stage->staging_path = staging;
    stage->capability =
        draft_capability(draft, mount->volume, claim->access_mode, claim->attachment_mode);
    stage->publish_context = draft_map(draft, &claim->publish_context, &stage->n_publish_context);
    stage->secrets = draft_secrets(draft, &mount->volume->secrets, &stage->n_secrets);
    stage->context = draft_map(draft, &mount->volume->context, &stage->n_context);
    return stage;
}

static void *draft_publish(struct draft *draft, const struct mount_plan *mount, char *staging,
                           char *target) {
    const struct csi_claim *claim = mount->claim;
    Csi__Publish *publish = draft_message(draft, &csi__publish__descriptor);
    publish->volume_id = mount->record->external_id;
    publish->staging_path = staging;
    publish->target_path = target;
    publish->read_only = claim->read_only;
    publish->capability =
        draft_capability(draft, mount->volume, claim->access_mode, claim->attachment_mode);
    publish->publish_context =
        draft_map(draft, &claim->publish_context, &publish->n_publish_context);
    publish->secrets = draft_secrets(draft, &mount->volume->secrets, &publish->n_secrets);
    publish->context = draft_map(draft, &mount->volume->context, &publish->n_context);
    return publish;
}

static void *draft_unmount(struct draft *draft, const struct mount_plan *mount, char *path) {
    Csi__Unmount *unmount = draft_message(draft, &csi__unmount__descriptor);
    unmount->volume_id = mount->record->external_id;
    unmount->path = path;
    return unmount;
}

struct csi_request *mount_step_send(const struct mount_plan *mount, enum step step,
                                    const struct csi_task *plugin, csi_done_fn *done, void *ctx) {
    AUTO_FREE char *staging_path = mount_staging_path(mount->record);
    AUTO_FREE char *target_path = mount_target_path(mount->record);
    AUTO_FREE char *staging = plugin->prober.instance->stages
                                  ? csi_task_path(plugin, mount->record->folder, staging_path)
                                  : xstrdup("");
    AUTO_FREE char *target = csi_task_path(plugin, mount->record->folder, target_path);
    CLEANUP(draft_clear) struct draft draft = {0};
    const void *message;
    if (step == STEP_STAGE)
        message = draft_stage(&draft, mount, staging);
    else if (step == STEP_PUBLISH)
        message = draft_publish(&draft, mount, staging, target);
    else
        message = draft_unmount(&draft, mount, step == STEP_UNSTAGE ? staging : target);
    return csi_request_send(plugin->prober.connection, &methods[step], message, &mount->sensitive,
                            CSI_CALL_TIMEOUT_MS, done, ctx);
}

const char *mount_step_name(enum step step) {
    return strrchr(methods[step].grpc.path, '/') + 1;
}
