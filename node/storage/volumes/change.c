#include "node/storage/volumes/change.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"
#include "node/task/state.h"

char *volume_record_path(const char *state_dir, const char *id) {
    return xasprintf("%s/%s.json", state_dir, id);
}

int volume_records_load(const char *state_dir, struct vec *volumes, struct error *err) {
    if (directory_make(state_dir, 0700, err) < 0)
        return -1;
    DIR *folder = opendir(state_dir);
    if (!folder)
        return error_errno(err, "open %s", state_dir);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        AUTO_FREE char *id = xstrndup(entry->d_name, strcspn(entry->d_name, "."));
        if (!id_is_valid(id) || !text_equal(entry->d_name + strlen(id), ".json"))
            continue;
        AUTO_FREE char *path = volume_record_path(state_dir, id);
        struct host_volume *volume = state_read(path, &host_volume_type, err);
        if (!volume) {
            log_error("cannot recover volume %s: %s", id, err->message);
            continue;
        }
        text_replace(&volume->id, id);
        vec_push(volumes, volume);
    }
    closedir(folder);
    return 0;
}

static int save(const char *state_dir, const struct host_volume *volume,
                struct host_volume **record, struct error *err) {
    if (*record && record_equal(&host_volume_type, *record, volume))
        return 0;
    AUTO_FREE char *path = volume_record_path(state_dir, volume->id);
    json_auto_t *encoded = state_encode(&host_volume_type, volume);
    if (state_write(path, encoded, err) < 0)
        return -1;
    host_volume_freep(record);
    *record = record_copy(&host_volume_type, volume);
    return 0;
}

/* Syncs the folder, because a record that came back after a crash would have its volume created
 * again. */
static int remove_record(const char *state_dir, struct host_volume **record, struct error *err) {
    AUTO_FREE char *path = volume_record_path(state_dir, (*record)->id);
    AUTO_CLOSE int folder = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (unlink(path) < 0 && errno != ENOENT) || fsync(folder) < 0)
        return error_errno(err, "remove %s", path);
    record_free(&host_volume_type, TAKE(*record));
    return 0;
}

bool path_contains(const char *outer, const char *inner) {
    const char *rest = text_after(inner, text_equal(outer, "/") ? "" : outer);
    return *outer && rest && (!*rest || *rest == '/');
}

static bool is_allowed(const struct volume_settings *settings, const char *resolved) {
    VEC_EACH (char, allowed, &settings->allowed_paths) {
        AUTO_FREE char *root = realpath(allowed, NULL);
        if (root && path_contains(root, resolved))
            return true;
    }
    return false;
}

char *volume_resolve(const struct volume_settings *settings, const struct host_volume *volume,
                     struct error *err) {
    AUTO_FREE char *resolved = realpath(volume->host_path, NULL);
    if (*volume->plugin_id) {
        if (!resolved)
            error_set(err, ERR_FAILED, "%s: %m", volume->host_path);
        return TAKE(resolved);
    }
    /* A registered path is stored resolved, so it differs only if a link has been put in. */
    if (resolved && *volume->host_path == '/' && is_allowed(settings, resolved) &&
        (volume->state != HOST_VOLUME_READY || text_equal(resolved, volume->host_path)))
        return TAKE(resolved);
    /* The same error for every cause, so that a caller cannot learn which files the node has. */
    error_set(err, ERR_INVALID,
              "\"%s\" does not exist, or does not lead beneath the node's allowed_volume_paths",
              volume->host_path);
    return NULL;
}

static int create(const struct volume_plugins *plugins, const char *state_dir,
                  struct host_volume *next, struct host_volume **record, struct error *err) {
    if (volume_plugin_check(plugins, next->plugin_id, err) < 0)
        return -1;
    text_replace(&next->host_path, *record ? (*record)->host_path : "");
    /* Saves the intent first, so that a delete finds whatever the plugin leaves. An update is saved
     * already. */
    if (!*next->host_path && save(state_dir, next, record, err) < 0)
        return -1;
    return volume_plugin_create(plugins, next, err);
}

static int adopt(const struct volume_settings *settings, struct host_volume *next,
                 struct error *err) {
    AUTO_FREE char *resolved = volume_resolve(settings, next, err);
    if (!resolved)
        return -1;
    text_replace(&next->host_path, resolved);
    return 0;
}

int volume_change(const struct volume_plugins *plugins, const char *state_dir,
                  enum volume_verb verb, const struct host_volume *wanted,
                  struct host_volume **record, struct error *err) {
    if (verb == VERB_DELETE) {
        if (*record && *(*record)->plugin_id && volume_plugin_delete(plugins, *record, err) < 0)
            return -1;
        return *record ? remove_record(state_dir, record, err) : 0;
    }
    CLEANUP(host_volume_freep) struct host_volume *next = record_copy(&host_volume_type, wanted);
    next->state = HOST_VOLUME_PENDING;
    if (verb == VERB_REGISTER)
        text_replace(&next->plugin_id, "");
    if (*record && !(text_equal(next->plugin_id, (*record)->plugin_id) &&
                     text_equal(next->name, (*record)->name) &&
                     text_equal(next->namespace, (*record)->namespace)))
        return error_set(err, ERR_INVALID, "a volume's name, namespace and plugin cannot change");
    if ((verb == VERB_REGISTER ? adopt(plugins->settings, next, err)
                               : create(plugins, state_dir, next, record, err)) < 0)
        return -1;
    next->state = HOST_VOLUME_READY;
    return save(state_dir, next, record, err);
}
