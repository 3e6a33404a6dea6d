#include "node/task/state.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/format.h"
#include "base/id.h"

#define STATE_FORMAT 1
#define MAX_STATE_BYTES (64 * MIB)
#define RUN_INDEX_DIGITS 4
#define RUN_FORMAT_FILE "format.json"
/* Lines of "<key> <status>". A full file replaces the one before it, which ends in ".1".
 */
#define DESTROYED_LOG "%s/client/destroyed-v1.log%s"
#define DESTROYED_LOG_BYTES MIB

static pthread_mutex_t destroyed_log_lock = PTHREAD_MUTEX_INITIALIZER;

/* Every file under client/ that has a "Format". */
static const char *const versioned_files[] = {
    "identity.json",
    "allocs/*/state.json",
    ("allocs/*/*/" RUN_FORMAT_FILE),
    ("allocs/*/*/logs/" RUN_FORMAT_FILE),
    ("homes/*/" RUN_FORMAT_FILE),
    "volumes/*.json",
    "csi/mounts/*.json",
    "plugin-*",
};

static const struct field identity_fields[] = {
    FIELD(identity, id, "ID", FIELD_STRING),
    FIELD(identity, secret, "Secret", FIELD_STRING),
};
const struct record_type identity_type = RECORD_TYPE(identity, identity_fields);

static const struct field task_progress_fields[] = {
    FIELD(task_progress, name, "Name", FIELD_STRING),
    FIELD(task_progress, run_id, "RunID", FIELD_STRING),
    FIELD(task_progress, interval_start_ns, "IntervalStart", FIELD_INT),
    FIELD(task_progress, attempts, "Attempts", FIELD_INT),
    FIELD(task_progress, restart_at_ns, "RestartAt", FIELD_INT),
    FIELD(task_progress, restart_ordered, "RestartOrdered", FIELD_BOOL),
    FIELD(task_progress, awaits_turn, "AwaitsTurn", FIELD_BOOL),
    FIELD(task_progress, fetched_artifacts, "FetchedArtifacts", FIELD_INT),
    FIELD(task_progress, locale, "Locale", FIELD_STRING_MAP),
};
const struct record_type task_progress_type = RECORD_TYPE(task_progress, task_progress_fields);

static const struct field saved_alloc_fields[] = {
    FIELD(saved_alloc, alloc, "Alloc", FIELD_RECORD, .type = &alloc_type),
    FIELD(saved_alloc, job, "Job", FIELD_RECORD, .type = &job_type),
    FIELD(saved_alloc, progress, "Progress", FIELD_RECORDS, .type = &task_progress_type),
    FIELD(saved_alloc, address, "Address", FIELD_STRING),
    FIELD(saved_alloc, collected, "Collected", FIELD_BOOL),
    FIELD(saved_alloc, unknown, "Unknown", FIELD_BOOL),
};
const struct record_type saved_alloc_type = RECORD_TYPE(saved_alloc, saved_alloc_fields);

json_t *state_encode(const struct record_type *type, const void *record) {
    json_t *encoded = record_encode(type, record);
    json_object_set_new(encoded, "Format", json_integer(STATE_FORMAT));
    return encoded;
}

int state_write(const char *path, const json_t *encoded, struct error *err) {
    AUTO_FREE char *text = json_dumps(encoded, JSON_COMPACT);
    if (!text)
        return error_set(err, ERR_INVALID, "write %s: some text is not UTF-8", path);
    return file_replace(path, span_of_text(text), 0600, err);
}

static json_t *load(const char *path, struct error *err) {
    AUTO_BUF struct buf text = {0};
    if (file_read(path, MAX_STATE_BYTES, &text, err) < 0)
        return NULL;
    json_auto_t *json = json_loads(buf_text(&text), 0, NULL);
    int64_t format = json_int_at(json, "Format");
    if (format < 1) /* without the parser's message, which may quote a secret */
        error_set(err, ERR_INVALID, "the file is damaged");
    else if (format_check(format, STATE_FORMAT, err) == 0)
        return TAKE(json);
    error_wrap(err, "%s", path);
    return NULL;
}

void *state_read(const char *path, const struct record_type *type, struct error *err) {
    json_auto_t *json = load(path, err);
    void *record = json ? record_decode(type, json, err) : NULL;
    if (json && !record)
        error_wrap(err, "%s", path);
    return record;
}

int state_sync_folder(const char *path, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? error_errno(err, "sync %s", path) : 0;
}

static int append_destroyed(const char *data_dir, const char *line, struct error *err) {
    AUTO_FREE char *path = xasprintf(DESTROYED_LOG, data_dir, "");
    AUTO_FREE char *older = xasprintf(DESTROYED_LOG, data_dir, ".1");
    AUTO_FREE char *folder = xasprintf("%s/client", data_dir);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (size < 0 || fd_write_all(fd, span_of_text(line), err) < 0 || fdatasync(fd) < 0 ||
        (size >= (off_t)DESTROYED_LOG_BYTES && rename(path, older) < 0))
        return error_errno(err, "write %s", path);
    return size ? 0 : state_sync_folder(folder, err);
}

int destroyed_log_add(const char *data_dir, const char *key, bool completed, struct error *err) {
    AUTO_FREE char *line =
        xasprintf("%s %s\n", key, client_status_name(completed ? CLIENT_COMPLETE : CLIENT_FAILED));
    pthread_mutex_lock(&destroyed_log_lock);
    int result = append_destroyed(data_dir, line, err);
    pthread_mutex_unlock(&destroyed_log_lock);
    return result;
}

/* The newer file first: if it becomes the older one meanwhile, it is read twice and not missed. */
enum client_status destroyed_log_find(const char *data_dir, const char *key) {
    static const char *const suffixes[] = {"", ".1"};
    AUTO_FREE char *completed = xasprintf("%s %s\n", key, client_status_name(CLIENT_COMPLETE));
    for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
        AUTO_FREE char *path = xasprintf(DESTROYED_LOG, data_dir, suffixes[i]);
        AUTO_BUF struct buf text = {0};
        struct error err;
        if (file_read(path, 2 * DESTROYED_LOG_BYTES, &text, &err) < 0)
            continue;
        struct span all = buf_span(&text);
        if (all.len && memmem(all.data, all.len, completed, strlen(completed)))
            return CLIENT_COMPLETE;
        if (all.len && memmem(all.data, all.len, key, strlen(key)))
            return CLIENT_FAILED;
    }
    return CLIENT_PENDING;
}

/* A file that is missing or damaged is for its reader to deal with. */
static int refuse_if_newer(const char *path, struct error *err) {
    json_auto_t *json = load(path, err);
    return !json && err->code == ERR_UNSUPPORTED ? -1 : 0;
}

char *state_new_run_id(size_t task_index) {
    AUTO_FREE char *id = id_new();
    return xasprintf("%.*s%0*zx", (int)strlen(id) - RUN_INDEX_DIGITS, id, RUN_INDEX_DIGITS,
                     task_index);
}

/* The first release made wholly random IDs, which can be matched only to the sole task of a group.
 */
static bool is_run_of(const char *name, size_t task_index, size_t task_count) {
    return id_is_valid(name) && (task_count == 1 || strtoul(name + strlen(name) - RUN_INDEX_DIGITS,
                                                            NULL, 16) == task_index);
}

char *state_find_run_id(const char *state_dir, size_t task_index, size_t task_count) {
    DIR *folder = opendir(state_dir);
    char *found = NULL;
    for (const struct dirent *entry; folder && !found && (entry = readdir(folder));)
        if (is_run_of(entry->d_name, task_index, task_count))
            found = xstrdup(entry->d_name);
    if (folder)
        closedir(folder);
    return found;
}

int state_make_run_folder(const char *folder, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/" RUN_FORMAT_FILE, folder);
    if (access(path, F_OK) == 0)
        return 0;
    json_auto_t *encoded = json_pack("{si}", "Format", STATE_FORMAT);
    return directory_make(folder, 0700, err) < 0 ? -1 : state_write(path, encoded, err);
}

int state_check_run_folder(const char *folder, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/" RUN_FORMAT_FILE, folder);
    return refuse_if_newer(path, err);
}

int state_check_formats(const char *data_dir, struct error *err) {
    AUTO_BUF struct buf escaped = {0};
    for (const char *at = data_dir; *at; at++)
        buf_printf(&escaped, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    for (size_t i = 0; i < ARRAY_SIZE(versioned_files); i++) {
        AUTO_FREE char *pattern = xasprintf("%s/client/%s", buf_text(&escaped), versioned_files[i]);
        CLEANUP(globfree) glob_t found = {0};
        if (glob(pattern, 0, NULL, &found) == GLOB_NOSPACE)
            abort();
        for (size_t j = 0; j < found.gl_pathc; j++)
            if (refuse_if_newer(found.gl_pathv[j], err) < 0)
                return -1;
    }
    return 0;
}

int state_lock(const char *data_dir, struct error *err) {
    AUTO_FREE char *private = xasprintf("%s/client", data_dir);
    AUTO_FREE char *states = xasprintf("%s/allocs", private);
    AUTO_FREE char *allocs = xasprintf("%s/alloc", data_dir);
    AUTO_FREE char *path = xasprintf("%s/lock", private);
    if (directory_make(private, 0700, err) < 0 || directory_make(states, 0700, err) < 0 ||
        directory_make(allocs, 0711, err) < 0)
        return -1;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "open %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        error_set(err, ERR_CONFLICT, "another agent is using %s", data_dir);
    else
        error_errno(err, "lock %s", path);
    close(fd);
    return -1;
}

struct identity *identity_load(const char *data_dir, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/client/identity.json", data_dir);
    CLEANUP(identity_freep) struct identity *identity = state_read(path, &identity_type, err);
    if (identity && !(id_is_valid(identity->id) && id_is_valid(identity->secret))) {
        error_set(err, ERR_INVALID, "%s: the file is damaged", path);
        return NULL;
    }
    if (identity || err->code != ERR_NOT_FOUND)
        return TAKE(identity);
    identity = NEW(struct identity);
    *identity = (struct identity){.id = id_new(), .secret = id_new()};
    json_auto_t *encoded = state_encode(&identity_type, identity);
    return state_write(path, encoded, err) < 0 ? NULL : TAKE(identity);
}
