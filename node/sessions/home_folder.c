#include "node/sessions/home_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "node/sessions/protocol.h"
#include "node/task/helper.h"
#include "node/task/state.h"

#define HOMES_PATH "%s/client/homes"

/* ERR_NOT_FOUND if the home has ended. */
static struct channel *connect_to_home(int directory, struct error *err) {
    int fd = directory < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = helper_address(directory);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return home_socket_channel(fd, err);
    if (errno == ECONNREFUSED)
        errno = ENOENT;
    error_errno(err, "connect");
    fd_close(&fd);
    return NULL;
}

void home_folders_recover(const char *data_dir,
                          void (*adopt)(void *ctx, int directory, struct channel *transport),
                          void *ctx) {
    AUTO_FREE char *parent = xasprintf(HOMES_PATH, data_dir);
    DIR *folders = opendir(parent);
    if (!folders)
        return;
    for (const struct dirent *entry; (entry = readdir(folders));) {
        if (!id_is_valid(entry->d_name))
            continue;
        AUTO_FREE char *path = xasprintf("%s/%s", parent, entry->d_name);
        struct error err;
        int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        struct channel *transport = connect_to_home(directory, &err);
        if (transport) {
            adopt(ctx, directory, transport);
            continue;
        }
        fd_close(&directory);
        if (err.code != ERR_NOT_FOUND || directory_remove(path, &err) < 0)
            log_warn("cannot take up the sessions in %s: %s", path, err.message);
    }
    closedir(folders);
}

int home_folder_make(struct home_folder *folder, const char *data_dir, struct error *err) {
    AUTO_FREE char *id = id_new();
    AUTO_FREE char *parent = xasprintf(HOMES_PATH, data_dir);
    AUTO_FREE char *path = xasprintf("%s/%s", parent, id);
    *folder = (struct home_folder){-1, -1};
    if (directory_make(parent, 0700, err) < 0 || state_make_run_folder(path, err) < 0)
        return -1;
    if ((folder->directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        (folder->listener = helper_listen(folder->directory, SOCK_STREAM)) < 0)
        return error_errno(err, "listen in %s", path);
    return 0;
}

struct channel *home_folder_spawn(const struct home_folder *folder, struct error *err) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_errno(err, "create a socket");
        return NULL;
    }
    AUTO_CLOSE int far_end = ends[1];
    struct helper_files files = {folder->directory, folder->listener, far_end, far_end};
    if (helper_spawn("/proc/self/exe", HOME_NAME, files, err) == 0)
        return home_socket_channel(ends[0], err);
    close(ends[0]);
    return NULL;
}

void home_folder_close(struct home_folder *folder) {
    fd_close(&folder->directory);
    fd_close(&folder->listener);
}
