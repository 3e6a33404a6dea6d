#include "node/task/container/runc.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define STATE_ROOT "runc"
#define CONTAINER "task"
#define PID_FILE "init.pid"
#define TIMEOUT_MS 60000
#define RUNC(path, ...)                                                                            \
    (char *[]) {                                                                                   \
        (char *)(path), "--root", STATE_ROOT, "--log", "/dev/null", __VA_ARGS__, NULL              \
    }

static bool succeeds(pid_t pid) {
    AUTO_CLOSE int handle = pidfd_open(pid, 0);
    struct pollfd ended = {.fd = handle, .events = POLLIN};
    if (handle < 0 || TEMP_FAILURE_RETRY(poll(&ended, 1, TIMEOUT_MS)) <= 0)
        kill(pid, SIGKILL);
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return status == 0;
}

static int call(char **argv, const char *folder, int input, struct error *err) {
    /* Not a pipe, which the init would hold open. */
    AUTO_CLOSE int error_fd = memfd_create("runc", MFD_CLOEXEC);
    if (error_fd < 0)
        return error_errno(err, "create a memory file");
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addchdir_np(&files, folder);
    posix_spawn_file_actions_adddup2(&files, error_fd, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    pid_t pid;
    errno = posix_spawn(&pid, argv[0], &files, NULL, argv, (char *[]){NULL});
    if (errno)
        return error_errno(err, "run %s", argv[0]);
    if (succeeds(pid))
        return 0;
    char text[sizeof(err->message)] = "";
    if (pread(error_fd, text, sizeof(text) - 1, 0) <= 0)
        return error_set(err, ERR_FAILED, "%s failed without a word, or took too long", argv[0]);
    return error_set(err, ERR_FAILED, "%.*s", (int)strcspn(text, "\n"), text);
}

pid_t runc_run(const char *runc, const char *folder, int input, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/" PID_FILE, folder);
    AUTO_BUF struct buf text = {0};
    if (call(RUNC(runc, "run", "--detach", "--no-new-keyring", "--pid-file", PID_FILE, CONTAINER),
             folder, input, err) < 0 ||
        file_read(path, KIB, &text, err) < 0)
        return -1;
    unlink(path);
    int64_t pid;
    if (!text_to_int(buf_text(&text), 2, INT32_MAX, &pid))
        return error_set(err, ERR_FAILED, "%s gave no process ID", runc);
    return (pid_t)pid;
}

int runc_delete(const char *runc, const char *folder, struct error *err) {
    AUTO_FREE char *state = xasprintf("%s/" STATE_ROOT "/" CONTAINER, folder);
    if (access(state, F_OK) < 0)
        return 0;
    return call(RUNC(runc, "delete", "--force", CONTAINER), folder, STDIN_FILENO, err);
}

int runc_cgroups(const char *folder, struct string_map *cgroups, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/" STATE_ROOT "/" CONTAINER "/state.json", folder);
    AUTO_BUF struct buf text = {0};
    if (file_read(path, 4 * MIB, &text, err) < 0)
        return -1;
    /* As reals, because it holds limits that no signed integer does. */
    json_auto_t *state = json_loads(buf_text(&text), JSON_DECODE_INT_AS_REAL, NULL);
    const char *controller;
    json_t *value;
    json_object_foreach (json_object_get(state, "cgroup_paths"), controller, value)
        if (json_string_length(value))
            string_map_set(cgroups, controller, json_string_value(value));
    return cgroups->count ? 0 : error_set(err, ERR_FAILED, "%s names no cgroup", path);
}
