#include "node/task/setup/task_view.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "model/job/task_path.h"
#include "node/task/setup/folder.h"

#define MAX_EXTRAS 100
#define RUNNABLE 0555

char *task_view_resolve(const struct task_view *view, const char *path, struct error *err) {
    AUTO_FREE char *resolved = task_path_resolve(view->task, path, err);
    const char *own = resolved ? path_within(resolved, view->task) : NULL;
    if (!view->is_chroot || !own || !path_within(own, "alloc"))
        return TAKE(resolved);
    AUTO_FREE char *shared = xasprintf("../%s", own);
    return task_path_resolve(view->task, shared, err);
}

/* If this fails, the driver reports that the command cannot be run. */
static void make_runnable(const char *root, const char *path) {
    struct error ignored;
    struct stat status;
    AUTO_CLOSE int fd = folder_open_file(root, path, &ignored);
    if (fd >= 0 && fstat(fd, &status) == 0 && (status.st_mode & RUNNABLE) != RUNNABLE)
        fchmod(fd, (status.st_mode & ACCESSPERMS) | RUNNABLE);
}

static char *try_command(const struct task_view *view, const char *folder, const char *command) {
    struct error ignored;
    AUTO_FREE char *written = xasprintf("%s/%s", folder, command);
    AUTO_FREE char *path = task_view_resolve(view, written, &ignored);
    if (!path || !folder_has_file(view->root, path))
        return NULL;
    make_runnable(view->root, path);
    return view->is_chroot ? xasprintf("/%s", path_within(path, view->task) ?: path)
                           : xasprintf("%s/%s", view->root, path);
}

char *task_view_find_command(const struct task_view *view, const char *command) {
    if (*command != '/')
        return try_command(view, "local", command) ?: try_command(view, ".", command);
    if (view->is_chroot)
        return try_command(view, ".", command);
    const char *below = path_within(command, view->root);
    return below ? try_command(view, "..", below) : NULL;
}

/* A mount over one of these would hide the system's files. */
static bool is_system_folder(const char *path) {
    static const char *const tops[] = {"/bin",   "/etc",  "/lib", "/lib32",
                                       "/lib64", "/sbin", "/tmp", "/usr"};
    struct stat status;
    for (size_t i = 0; i < ARRAY_SIZE(tops); i++)
        if (path_within(path, tops[i]))
            return text_equal(path, tops[i]) ||
                   (!path_within(path, "/tmp") && stat(path, &status) == 0);
    return false;
}

static bool is_provided(const char *path) {
    return text_ends_with(path, "/.") || text_ends_with(path, "/..") ||
           text_equal(path, "/local") || text_equal(path, "/secrets") || text_equal(path, "/alloc");
}

static int list_below(const struct task_view *view, const char *folder, struct strings *paths,
                      struct error *err) {
    AUTO_FREE char *own = xasprintf("%s%s", view->task, folder);
    int fd = folder_open(view->root, own, err);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries) {
        fd_close(&fd);
        return -1;
    }
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(entries));) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, entry->d_name);
        struct stat status;
        if (is_provided(path) || fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && is_system_folder(path))
            result = list_below(view, path, paths, err);
        else if (paths->count == MAX_EXTRAS)
            result = error_set(err, ERR_TOO_LARGE,
                               "more than %d files and folders lie outside local/ and secrets/",
                               MAX_EXTRAS);
        else if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode))
            strings_add(paths, path);
    }
    closedir(entries);
    return result;
}

int task_view_list_extras(const struct task_view *view, struct strings *paths, struct error *err) {
    return list_below(view, "", paths, err);
}
