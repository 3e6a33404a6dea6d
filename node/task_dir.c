#include "node/task_dir.h"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/user.h"

#define OPEN_TO_ALL 01777 /* sticky, so that no task can replace what the agent put there */
#define READ_BY_ALL 0755

bool task_dir_is_name(const char *task) {
    return *task && !strchr(task, '/') && !text_equal(task, ".") && !text_equal(task, "..");
}

void task_dir_init(struct task_dir *dir, const char *alloc_dir, const char *task) {
    *dir = (struct task_dir){
        .root = xstrdup(alloc_dir),
        .shared = xasprintf("%s/alloc", alloc_dir),
        .logs = xasprintf("%s/alloc/logs", alloc_dir),
        .log_prefix = xasprintf("%s/alloc/logs/%s.", alloc_dir, task),
        .own = xasprintf("%s/%s", alloc_dir, task),
        .local = xasprintf("%s/%s/local", alloc_dir, task),
        .secrets = xasprintf("%s/%s/secrets", alloc_dir, task),
    };
}

void task_dir_deinit(struct task_dir *dir) {
    free(dir->root);
    free(dir->shared);
    free(dir->logs);
    free(dir->log_prefix);
    free(dir->own);
    free(dir->local);
    free(dir->secrets);
}

/* The mode is exact, whatever the agent's umask. */
static int make(const char *path, mode_t mode, struct error *err) {
    if (directory_make(path, 0700, err) < 0)
        return -1;
    return chmod(path, mode) < 0 ? error_errno(err, "set the mode of %s", path) : 0;
}

static mode_t mode_of(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_mode & ALLPERMS : 0;
}

/* Neither of these works in its folder again once a task has run: it could have put a link where
 * the agent expects a folder. The logs come last, as the one thing that no isolated task can alter.
 */
static int make_shared(const struct task_dir *dir, struct error *err) {
    if (mode_of(dir->logs) == READ_BY_ALL)
        return 0;
    AUTO_FREE char *data = xasprintf("%s/data", dir->shared);
    AUTO_FREE char *tmp = xasprintf("%s/tmp", dir->shared);
    if (directory_make(dir->shared, 0700, err) < 0 || make(data, OPEN_TO_ALL, err) < 0 ||
        make(tmp, OPEN_TO_ALL, err) < 0 || make(dir->shared, OPEN_TO_ALL, err) < 0)
        return -1;
    return make(dir->logs, READ_BY_ALL, err);
}

static int make_own(const struct task_dir *dir, const struct user *user, bool is_open,
                    struct error *err) {
    struct stat status;
    if (lstat(dir->own, &status) == 0 && status.st_uid != geteuid())
        return 0;
    if (make(dir->own, is_open ? 0700 : 0755, err) < 0 ||
        make(dir->local, is_open ? OPEN_TO_ALL : 0755, err) < 0 ||
        make(dir->secrets, is_open ? OPEN_TO_ALL : 0700, err) < 0 ||
        user_hand_over(dir->local, user, err) < 0 || user_hand_over(dir->secrets, user, err) < 0)
        return -1;
    return user_hand_over(dir->own, user, err);
}

int task_dir_make(const struct task_dir *dir, const char *user_name, bool is_private,
                  struct error *err) {
    CLEANUP(user_clear) struct user user = {0};
    if (user_find(user_name ?: "", &user, err) < 0 ||
        make(dir->root, is_private ? 0700 : 0711, err) < 0)
        return -1;
    /* Or a task could start while the thread of another is still at work in what they share. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int result = make_shared(dir, err);
    pthread_mutex_unlock(&lock);
    return result < 0 ? -1 : make_own(dir, &user, !user_name, err);
}
