/* The volumes that a group asks for, and where its tasks mount them. */
#pragma once

#include "model/job/job.h"

#define MAX_GROUP_VOLUMES 16

#define ACCESS_READER_ONLY "single-node-reader-only"
#define ACCESS_WRITER "single-node-writer"
#define ACCESS_SINGLE_WRITER "single-node-single-writer"
#define ACCESS_MULTI_WRITER "single-node-multi-writer"
#define ATTACHMENT_FILE_SYSTEM "file-system"

enum propagation {
    PROPAGATION_PRIVATE,
    PROPAGATION_HOST_TO_TASK,
    PROPAGATION_BIDIRECTIONAL,
};

extern const char *const propagation_names[];

bool is_host_access_mode(const char *mode);
MUST_USE int attachment_mode_validate(const char *mode, struct error *err);
MUST_USE int group_volumes_validate(const struct group *group, struct error *err);
/* Takes NULL. No error quotes a flag. */
MUST_USE int mount_options_validate(const struct mount_options *options, struct error *err);
bool volume_request_is_csi(const struct volume_request *request);
/* NULL if the group has no volume of that alias. */
const struct volume_request *group_volume(const struct group *group, const char *alias);
/* The name of the volume that the allocation with this index gets, to free. */
char *volume_request_source(const struct volume_request *request, int64_t index);
/* Whether the request could change the volume, whatever the references in its mounts expand to. */
bool volume_request_may_write(const struct group *group, const struct volume_request *request);

/* Both are for text whose references have been replaced. "" is private. */
MUST_USE int propagation_parse(const char *text, enum propagation *mode, struct error *err);
/* The absolute path in the task's root, without "." or "..", to free. */
MUST_USE char *mount_destination_clean(const char *destination, struct error *err);
