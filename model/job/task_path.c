#include "model/job/task_path.h"

#include "base/text.h"
#include "model/check.h"

#define MAX_PATH_BYTES 4000

const char *path_within(const char *path, const char *folder) {
    const char *rest = text_after(path, folder);
    return rest && (!*rest || *rest == '/') ? rest + strspn(rest, "/") : NULL;
}

char *task_path_resolve(const char *task, const char *path, struct error *err) {
    AUTO_FREE char *whole = xasprintf("%s/%s", task, path);
    AUTO_FREE char *clean = xcalloc(strlen(whole) + 1, 1);
    char *end = clean;
    bool has_left = false;
    for (char *rest = whole, *name; (name = strsep(&rest, "/"));) {
        if (text_equal(name, "..")) {
            has_left |= end == clean;
            *(end = strrchr(clean, '/') ?: clean) = '\0';
        } else if (*name && !text_equal(name, ".")) {
            end = stpcpy(stpcpy(end, end == clean ? "" : "/"), name);
        }
    }
    if (strlen(path) > MAX_PATH_BYTES)
        error_set(err, ERR_INVALID, "the path is longer than %d bytes", MAX_PATH_BYTES);
    else if (has_left || !(path_within(clean, task) || path_within(clean, "alloc")))
        error_set(err, ERR_INVALID, "the path escapes the task's folder and the shared one");
    else if (path_within(clean, "alloc/logs"))
        error_set(err, ERR_INVALID, "the path leads into alloc/logs, which only the node writes");
    else
        return TAKE(clean);
    return NULL;
}

int task_path_check(const char *what, const char *task, const char *path, struct error *err) {
    if (check_text(what, path, MAX_PATH_BYTES, err) < 0)
        return -1;
    AUTO_FREE char *resolved = task_path_resolve(task, path, err);
    return resolved ? 0 : error_wrap(err, "%s", what);
}
