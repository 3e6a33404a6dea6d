#include "model/job/volumes.h"

#include <inttypes.h>

#include "base/text.h"
#include "model/check.h"
#include "model/volume/csi.h"

#define MAX_TASK_MOUNTS 64
#define MAX_DESTINATION_BYTES KIB
#define MAX_MOUNT_FLAGS_BYTES (4 * KIB) /* CSI's limit */

const struct volume_request *group_volume(const struct group *group, const char *alias) {
    VEC_EACH (const struct volume_request, each, &group->volumes)
        if (text_equal(each->alias, alias))
            return each;
    return NULL;
}

bool volume_request_is_csi(const struct volume_request *request) {
    return text_equal(request->type, "csi");
}

char *volume_request_source(const struct volume_request *request, int64_t index) {
    return request->per_alloc ? xasprintf("%s[%" PRId64 "]", request->source, index)
                              : xstrdup(request->source);
}

static bool has_reference(const char *text) {
    return strstr(text, "${") != NULL;
}

bool volume_request_may_write(const struct group *group, const struct volume_request *request) {
    VEC_EACH (const struct task, task, &group->tasks)
        VEC_EACH (const struct volume_mount, mount, &task->mounts)
            if ((has_reference(mount->alias) || text_equal(mount->alias, request->alias)) &&
                (has_reference(mount->propagation) ||
                 text_equal(mount->propagation, "bidirectional")))
                return true;
    return !request->read_only;
}

const char *const propagation_names[] = {"private", "host-to-task", "bidirectional"};

int propagation_parse(const char *text, enum propagation *mode, struct error *err) {
    for (*mode = PROPAGATION_PRIVATE; *mode <= PROPAGATION_BIDIRECTIONAL; ++*mode)
        if (!*text || text_equal(text, propagation_names[*mode]))
            return 0;
    return error_set(err, ERR_INVALID,
                     "propagation_mode must be private, host-to-task or bidirectional");
}

char *mount_destination_clean(const char *destination, struct error *err) {
    if (check_text("destination", destination, MAX_DESTINATION_BYTES, err) < 0)
        return NULL;
    AUTO_FREE char *copy = xstrdup(destination);
    CLEANUP(strings_clear) struct strings parts = {0};
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, "..")) {
            error_set(err, ERR_INVALID, "destination \"%.128s\" must not hold \"..\"", destination);
            return NULL;
        }
        if (*part && !text_equal(part, "."))
            strings_add(&parts, part);
    }
    if (!parts.count) {
        error_set(err, ERR_INVALID, "destination must be a path beneath the task's root");
        return NULL;
    }
    AUTO_FREE char *joined = strings_join(&parts, "/");
    return xasprintf("/%s", joined);
}

bool is_host_access_mode(const char *mode) {
    return text_equal(mode, ACCESS_READER_ONLY) || text_equal(mode, ACCESS_WRITER) ||
           text_equal(mode, ACCESS_SINGLE_WRITER) || text_equal(mode, ACCESS_MULTI_WRITER);
}

int attachment_mode_validate(const char *mode, struct error *err) {
    if (text_equal(mode, ATTACHMENT_FILE_SYSTEM) || text_equal(mode, "block-device"))
        return 0;
    return error_set(err, ERR_INVALID, "attachment_mode must be file-system or block-device");
}

static int check_host_modes(const struct volume_request *request, struct error *err) {
    const char *access = request->access_mode, *attachment = request->attachment_mode;
    if (*attachment && attachment_mode_validate(attachment, err) < 0)
        return -1;
    if (text_equal(access, ACCESS_READER_ONLY))
        return request->read_only
                   ? 0
                   : error_set(err, ERR_INVALID, ACCESS_READER_ONLY " needs read_only = true");
    if (*access && !is_host_access_mode(access))
        return error_set(err, ERR_INVALID,
                         "access_mode must be " ACCESS_READER_ONLY ", " ACCESS_WRITER
                         ", " ACCESS_SINGLE_WRITER " or " ACCESS_MULTI_WRITER);
    return 0;
}

int mount_options_validate(const struct mount_options *options, struct error *err) {
    if (!options)
        return 0;
    size_t bytes = 0;
    VEC_EACH (const char, flag, &options->flags) {
        if (text_equal(flag, REDACTED))
            return error_set(err, ERR_INVALID,
                             "mount_flags holds " REDACTED
                             ", which replies show in place of the flags: give the real ones");
        bytes += strlen(flag) + 1;
    }
    if (bytes > MAX_MOUNT_FLAGS_BYTES)
        return error_set(err, ERR_INVALID, "mount_flags is longer than %zu bytes",
                         MAX_MOUNT_FLAGS_BYTES);
    return check_text("fs_type", options->fs_type, MAX_NAME_BYTES, err);
}

/* Each allocation has one claim on a volume. A per_alloc source stands for any of its indexes. */
static bool may_share_volume(const struct volume_request *a, const struct volume_request *b) {
    if (a->per_alloc == b->per_alloc)
        return text_equal(a->source, b->source);
    const char *rest =
        a->per_alloc ? text_after(b->source, a->source) : text_after(a->source, b->source);
    return rest && *rest == '[' && text_equal(rest + 1 + strspn(rest + 1, "0123456789"), "]");
}

static int check_csi_request(const struct group *group, const struct volume_request *request,
                             struct error *err) {
    const char *access = request->access_mode;
    if (check_name("source", request->source, "/", err) < 0 ||
        csi_modes_validate(access, request->attachment_mode, err) < 0)
        return -1;
    if (!request->read_only &&
        (text_equal(access, ACCESS_READER_ONLY) || text_equal(access, CSI_MULTI_READER)))
        return error_set(err, ERR_INVALID, "%s needs read_only = true", access);
    VEC_EACH (const struct volume_request, other, &group->volumes)
        if (other != request && volume_request_is_csi(other) && may_share_volume(request, other))
            return error_set(err, ERR_INVALID,
                             "volume \"%.128s\" has the same source; ask once, and mount it twice",
                             other->alias);
    return mount_options_validate(request->mount_options, err);
}

static int check_request(const struct group *group, const struct volume_request *request,
                         struct error *err) {
    if (volume_request_is_csi(request))
        return check_csi_request(group, request, err);
    if (!text_equal(request->type, "host"))
        return error_set(err, ERR_INVALID, "type must be \"host\" or \"csi\"");
    if (request->mount_options)
        return error_set(err, ERR_INVALID, "mount_options is only for type \"csi\"");
    /* To the ACL, the name "*" stands for any volume at all. */
    if (check_name("source", request->source, "*", err) < 0)
        return -1;
    return check_host_modes(request, err);
}

/* A field that holds a ${reference} is checked on the node, once it is expanded. */
static int check_mount(const struct group *group, const struct volume_mount *mount,
                       struct error *err) {
    enum propagation mode;
    if (check_name("volume", mount->alias, "", err) < 0 ||
        check_text("propagation_mode", mount->propagation, MAX_NAME_BYTES, err) < 0 ||
        (!has_reference(mount->propagation) &&
         propagation_parse(mount->propagation, &mode, err) < 0))
        return -1;
    if (!has_reference(mount->alias) && !group_volume(group, mount->alias))
        return error_set(err, ERR_INVALID, "the group has no volume \"%s\"", mount->alias);
    AUTO_FREE char *destination = mount_destination_clean(mount->destination, err);
    return destination ? 0 : -1;
}

static int check_mounts(const struct group *group, const struct vec *mounts, struct error *err) {
    if (check_range("their number", (int64_t)mounts->count, 0, MAX_TASK_MOUNTS, err) < 0)
        return -1;
    VEC_EACH (const struct volume_mount, mount, mounts)
        if (check_mount(group, mount, err) < 0)
            return -1;
    return 0;
}

int group_volumes_validate(const struct group *group, struct error *err) {
    if (check_range("the number of volumes", (int64_t)group->volumes.count, 0, MAX_GROUP_VOLUMES,
                    err) < 0)
        return -1;
    VEC_EACH (const struct volume_request, request, &group->volumes) {
        if (check_name("volume name", request->alias, "", err) < 0)
            return -1;
        if (group_volume(group, request->alias) != request)
            return error_set(err, ERR_INVALID, "two volumes are named \"%s\"", request->alias);
        if (check_request(group, request, err) < 0)
            return error_wrap(err, "volume \"%s\"", request->alias);
    }
    VEC_EACH (const struct task, task, &group->tasks)
        if (check_mounts(group, &task->mounts, err) < 0)
            return error_wrap(err, "task \"%s\": volume_mount", task->name);
    return 0;
}
