#include "node/storage/volumes/mkdir.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

struct ownership {
    int64_t mode, uid, gid;
};

static int read_parameter(const char *key, const char *value, struct ownership *out,
                          struct error *err) {
    if (text_equal(key, "mode")) {
        out->mode = strtol(value, NULL, 8);
        if (!*value || value[strspn(value, "01234567")] || out->mode > 07777)
            return error_set(err, ERR_INVALID, "mode \"%s\" is not octal, like \"0750\"", value);
        return 0;
    }
    if (!text_equal(key, "uid") && !text_equal(key, "gid"))
        return error_set(err, ERR_INVALID, "parameter \"%s\" is not one of mode, uid, gid", key);
    if (!text_to_int(value, 0, UINT32_MAX - 1, *key == 'u' ? &out->uid : &out->gid))
        return error_set(err, ERR_INVALID, "%s \"%s\" is not a numeric ID", key, value);
    return 0;
}

/* One that was made stays where it is when host_volumes_dir changes. */
static char *path_of(const char *volumes_dir, const struct host_volume *volume) {
    return *volume->host_path ? xstrdup(volume->host_path)
                              : xasprintf("%s/%s", volumes_dir, volume->id);
}

static int make(const char *path, const struct ownership *wanted, struct error *err) {
    if (directory_make(path, 0700, err) < 0)
        return -1;
    AUTO_CLOSE int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || fchown(folder, (uid_t)wanted->uid, (gid_t)wanted->gid) < 0 ||
        fchmod(folder, (mode_t)wanted->mode) < 0 || fsync(folder) < 0)
        return error_errno(err, "set the owner and mode of %s", path);
    return 0;
}

int mkdir_create(const char *volumes_dir, struct host_volume *volume, struct error *err) {
    struct ownership wanted = {.mode = 0700, .uid = -1, .gid = -1};
    for (size_t i = 0; i < volume->parameters.count; i++) {
        const struct string_pair *pair = &volume->parameters.pairs[i];
        if (read_parameter(pair->key, pair->value, &wanted, err) < 0)
            return -1;
    }
    AUTO_FREE char *path = path_of(volumes_dir, volume);
    /* Once made, the folder is its users'. One from an interrupted create still needs its mode. */
    if (*volume->host_path && access(path, F_OK) < 0) /* an empty one would pass for the data */
        return error_errno(err, "%s", path);
    if (!*volume->host_path && make(path, &wanted, err) < 0)
        return -1;
    text_replace(&volume->host_path, path);
    volume->capacity_bytes = 0;
    return 0;
}

int mkdir_delete(const char *volumes_dir, const struct host_volume *volume, struct error *err) {
    AUTO_FREE char *path = path_of(volumes_dir, volume);
    return directory_remove(path, err);
}
