#include "node/storage/volumes/plugins.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "model/check.h"
#include "node/storage/volumes/program.h"

/* The built-in plugin: a folder beneath `volumes_dir`, with no limit on its size. */

#define MKDIR_PLUGIN "mkdir"
#define MKDIR_VERSION "0.0.1"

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

/* An existing volume stays where it is when host_volumes_dir changes. */
static char *path_of(const char *volumes_dir, const struct host_volume *volume) {
    return *volume->host_path ? xstrdup(volume->host_path)
                              : xasprintf("%s/%s", volumes_dir, volume->id);
}

static int make_folder(const char *path, const struct ownership *wanted, struct error *err) {
    if (directory_make(path, 0700, err) < 0)
        return -1;
    AUTO_CLOSE int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || fchown(folder, (uid_t)wanted->uid, (gid_t)wanted->gid) < 0 ||
        fchmod(folder, (mode_t)wanted->mode) < 0 || fsync(folder) < 0)
        return error_errno(err, "set the owner and mode of %s", path);
    return 0;
}

static int mkdir_create(const char *volumes_dir, struct host_volume *volume, struct error *err) {
    struct ownership wanted = {.mode = 0700, .uid = -1, .gid = -1};
    for (size_t i = 0; i < volume->parameters.count; i++) {
        const struct string_pair *pair = &volume->parameters.pairs[i];
        if (read_parameter(pair->key, pair->value, &wanted, err) < 0)
            return -1;
    }
    AUTO_FREE char *path = path_of(volumes_dir, volume);
    /* Once created, the folder's mode is its users' business. After an interrupted create it still
     * has to be set. */
    if (*volume->host_path &&
        access(path, F_OK) < 0) /* a new, empty folder would pass for the data */
        return error_errno(err, "%s", path);
    if (!*volume->host_path && make_folder(path, &wanted, err) < 0)
        return -1;
    text_replace(&volume->host_path, path);
    volume->capacity_bytes = 0;
    return 0;
}

static int mkdir_delete(const char *volumes_dir, const struct host_volume *volume,
                        struct error *err) {
    AUTO_FREE char *path = path_of(volumes_dir, volume);
    return directory_remove(path, err);
}

/* Plugins that are executables. */

#define FINGERPRINT_TIMEOUT_MS 5000
#define MAX_PLUGINS 64

static int run_plugin(const struct volume_plugins *plugins, const char *name, const char *operation,
                      struct strings *env, json_t **reply, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/%s", plugins->settings->plugin_dir, name);
    struct program_limits limits = {plugins->settings->plugin_timeout_ns / 1000000,
                                    plugins->cancel};
    if (text_equal(operation, "fingerprint"))
        limits.timeout_ms = MIN(limits.timeout_ms, FINGERPRINT_TIMEOUT_MS);
    strings_adopt(env, xasprintf("DHV_OPERATION=%s", operation));
    return program_run(path, operation, env, limits, reply, err);
}

/* As Nomad publishes it: "v1.2" is "1.2.0". */
static char *full_version(const char *text, struct error *err) {
    text += *text == 'v';
    size_t len = strspn(text, "0123456789."), dots = 0;
    if (*text < '0' || *text > '9' || check_identifier("version", text, ".-+", err) < 0) {
        error_set(err, ERR_FAILED, "expected output like {\"version\": \"1.2.0\"}");
        return NULL;
    }
    for (size_t i = 0; i < len; i++)
        dots += text[i] == '.';
    return xasprintf("%.*s%s%s", (int)len, text, &".0.0"[2 * MIN(dots, 2)], text + len);
}

static char *fingerprint(const struct volume_plugins *plugins, const char *name,
                         struct error *err) {
    CLEANUP(strings_clear) struct strings env = {0};
    json_auto_t *reply = NULL;
    if (strings_contain(&plugins->names, name))
        error_set(err, ERR_CONFLICT, "that is the name of a built-in plugin");
    else if (plugins->names.count == MAX_PLUGINS)
        error_set(err, ERR_FULL, "a node has at most %d", MAX_PLUGINS);
    else if (check_identifier("name", name, "-_.", err) == 0 &&
             run_plugin(plugins, name, "fingerprint", &env, &reply, err) == 0)
        return full_version(json_text_at(reply, "version"), err);
    return NULL;
}

static void add_plugin(struct volume_plugins *plugins, const char *name, const char *version,
                       struct string_map *attributes) {
    AUTO_FREE char *attribute = xasprintf(HOST_VOLUME_PLUGIN_ATTRIBUTE, name);
    string_map_set(attributes, attribute, version);
    strings_add(&plugins->names, name);
}

static bool is_executable(int folder, const char *name) {
    struct stat status;
    return fstatat(folder, name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
           faccessat(folder, name, X_OK, 0) == 0;
}

void volume_plugins_fingerprint(struct volume_plugins *plugins, struct string_map *attributes) {
    add_plugin(plugins, MKDIR_PLUGIN, MKDIR_VERSION, attributes);
    struct error err;
    DIR *folder = opendir(plugins->settings->plugin_dir);
    if (!folder) {
        error_errno(&err, "open %s", plugins->settings->plugin_dir);
        if (err.code != ERR_NOT_FOUND)
            log_warn("no volume plugins: %s", err.message);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!is_executable(dirfd(folder), entry->d_name))
            continue;
        AUTO_FREE char *version = fingerprint(plugins, entry->d_name, &err);
        if (version)
            add_plugin(plugins, entry->d_name, version, attributes);
        else
            log_warn("volume plugin \"%s\" is left out: %s", entry->d_name, err.message);
    }
    closedir(folder);
}

int volume_plugin_check(const struct volume_plugins *plugins, const char *name, struct error *err) {
    return strings_contain(&plugins->names, name)
               ? 0
               : error_set(err, ERR_INVALID, "the node has no volume plugin \"%s\"", name);
}

static void add_volume_variables(const struct volume_plugins *plugins,
                                 const struct host_volume *volume, struct strings *env) {
    json_auto_t *encoded = record_encode(&host_volume_type, volume);
    AUTO_FREE char *parameters = json_dumps(json_object_get(encoded, "Parameters"), JSON_COMPACT);
    strings_adopt(env, xasprintf("DHV_VOLUMES_DIR=%s", plugins->settings->dir));
    strings_adopt(env, xasprintf("DHV_PLUGIN_DIR=%s", plugins->settings->plugin_dir));
    strings_adopt(env, xasprintf("DHV_NAMESPACE=%s", volume->namespace));
    strings_adopt(env, xasprintf("DHV_VOLUME_NAME=%s", volume->name));
    strings_adopt(env, xasprintf("DHV_VOLUME_ID=%s", volume->id));
    strings_adopt(env, xasprintf("DHV_NODE_ID=%s", plugins->node->id));
    strings_adopt(env, xasprintf("DHV_NODE_POOL=%s", plugins->node->pool));
    strings_adopt(env, xasprintf("DHV_PARAMETERS=%s",
                                 parameters && volume->parameters.count ? parameters : "null"));
}

static int read_create_reply(struct host_volume *volume, const json_t *reply, struct error *err) {
    const char *path = json_text_at(reply, "path");
    const json_t *bytes = json_object_get(reply, "bytes");
    if (!*path || (bytes && (!json_is_integer(bytes) || json_integer_value(bytes) < 0)))
        return error_set(err, ERR_FAILED, "expected output like {\"path\": \"/a\", \"bytes\": 0}");
    if (check_text("its path", path, PATH_MAX, err) < 0)
        return -1;
    if (*path != '/')
        return error_set(err, ERR_FAILED, "its path \"%s\" is not absolute", path);
    if (access(path, F_OK) < 0)
        return error_errno(err, "its path \"%s\"", path);
    text_replace(&volume->host_path, path);
    volume->capacity_bytes = json_integer_value(bytes);
    return 0;
}

static int create_external(const struct volume_plugins *plugins, struct host_volume *volume,
                           struct error *err) {
    CLEANUP(strings_clear) struct strings env = {0};
    json_auto_t *reply = NULL;
    add_volume_variables(plugins, volume, &env);
    strings_adopt(&env,
                  xasprintf("DHV_CAPACITY_MIN_BYTES=%jd", (intmax_t)volume->capacity_min_bytes));
    strings_adopt(&env,
                  xasprintf("DHV_CAPACITY_MAX_BYTES=%jd", (intmax_t)volume->capacity_max_bytes));
    if (run_plugin(plugins, volume->plugin_id, "create", &env, &reply, err) < 0)
        return -1;
    return read_create_reply(volume, reply, err);
}

static int delete_external(const struct volume_plugins *plugins, const struct host_volume *volume,
                           struct error *err) {
    CLEANUP(strings_clear) struct strings env = {0};
    json_auto_t *reply = NULL;
    add_volume_variables(plugins, volume, &env);
    /* Never empty: a plugin may well remove all that is under "$DHV_CREATED_PATH/". */
    AUTO_FREE char *usual = xasprintf("%s/%s", plugins->settings->dir, volume->id);
    strings_adopt(&env,
                  xasprintf("DHV_CREATED_PATH=%s", *volume->host_path ? volume->host_path : usual));
    return run_plugin(plugins, volume->plugin_id, "delete", &env, &reply, err);
}

/* A plugin's ERR_NOT_FOUND must not be reported as a missing volume. */
static int wrap_plugin_error(const struct host_volume *volume, struct error *err) {
    if (err->code == ERR_NOT_FOUND)
        err->code = ERR_FAILED;
    return error_wrap(err, "plugin \"%s\"", volume->plugin_id);
}

int volume_plugin_create(const struct volume_plugins *plugins, struct host_volume *volume,
                         struct error *err) {
    if (volume_plugin_check(plugins, volume->plugin_id, err) < 0)
        return -1;
    if (directory_make(plugins->settings->dir, 0700, err) < 0 ||
        (text_equal(volume->plugin_id, MKDIR_PLUGIN)
             ? mkdir_create(plugins->settings->dir, volume, err)
             : create_external(plugins, volume, err)) < 0)
        return wrap_plugin_error(volume, err);
    return 0;
}

int volume_plugin_delete(const struct volume_plugins *plugins, const struct host_volume *volume,
                         struct error *err) {
    if (volume_plugin_check(plugins, volume->plugin_id, err) < 0)
        return -1;
    if ((text_equal(volume->plugin_id, MKDIR_PLUGIN)
             ? mkdir_delete(plugins->settings->dir, volume, err)
             : delete_external(plugins, volume, err)) < 0)
        return wrap_plugin_error(volume, err);
    return 0;
}
