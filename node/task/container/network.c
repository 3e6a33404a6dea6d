/* Network namespaces for the groups of the exec driver. */
#include "node/task/container/container.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"

struct creation {
    const char *path;
    int cause;
};

static bool is_namespace(const char *path) {
    struct statfs system;
    return statfs(path, &system) == 0 && system.f_type == NSFS_MAGIC;
}

static void *create(void *ctx) {
    struct creation *creation = ctx;
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    AUTO_CLOSE int fd = -1;
    if (unshare(CLONE_NEWNET) < 0 || (fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) < 0 ||
        ioctl(fd, SIOCSIFFLAGS, &loopback) < 0 ||
        mount("/proc/thread-self/ns/net", creation->path, NULL, MS_BIND, NULL) < 0)
        creation->cause = errno;
    return NULL;
}

int network_namespace_create(const char *path, struct error *err) {
    if (is_namespace(path))
        return 0;
    AUTO_CLOSE int mount_point = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (mount_point < 0)
        return error_errno(err, "create %s", path);
    /* On a thread of its own, so that no thread of the agent can be left in the new namespace. */
    struct creation creation = {.path = path};
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, create, &creation);
    if (!cause)
        pthread_join(thread, NULL);
    errno = cause ? cause : creation.cause;
    return errno ? error_errno(err, "create a network namespace") : 0;
}

int network_namespace_destroy(const char *path, struct error *err) {
    if ((is_namespace(path) && umount2(path, MNT_DETACH) < 0) ||
        (unlink(path) < 0 && errno != ENOENT))
        return error_errno(err, "remove the network namespace %s", path);
    return 0;
}
