#include "copy/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "copy/overwrite.h"

static volatile sig_atomic_t draft_folder = -1;
static char draft_name[32];
static int draft_file = -1; /* kept open, since its mode may come to forbid reading */
static bool is_temporary;   /* the draft has no name */

static void on_fatal_signal(int number) {
    draft_discard();
    raise(number);
}

void draft_guard(void) {
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    const struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++) {
        struct sigaction before;
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN);
    uint64_t unique;
    random_fill(&unique, sizeof(unique));
    snprintf(draft_name, sizeof(draft_name), ".orch-cp-%016" PRIx64, unique);
}

const char *draft_begin(int folder) {
    draft_folder = folder;
    return draft_name;
}

static int create_in(int folder) {
    return openat(folder, draft_name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int create_temporary(void) {
    const char *places[] = {getenv("TMPDIR"), "/tmp", getenv("NOMAD_TASK_DIR"), "/dev/shm"};
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        AUTO_CLOSE int folder =
            places[i] ? open(places[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
        int fd = folder < 0 ? -1 : create_in(folder);
        if (fd >= 0) {
            unlinkat(folder, draft_name, 0);
            return fd;
        }
    }
    return -1;
}

static bool is_file(int folder, const char *name) {
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode);
}

static int open_file(int folder, const char *name, int access) {
    return is_file(folder, name)
               ? openat(folder, name, access | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
               : -1;
}

int draft_begin_file(int folder, const char *name) {
    draft_begin(folder);
    draft_file = create_in(folder);
    if (draft_file < 0 && (errno == EACCES || errno == EPERM || errno == EROFS)) {
        int cause = errno;
        AUTO_CLOSE int old = open_file(folder, name, O_WRONLY);
        draft_file = old < 0 ? -1 : create_temporary();
        is_temporary = true;
        fd_close(&old);
        errno = cause;
    }
    return draft_file < 0 ? -1 : fcntl(draft_file, F_DUPFD_CLOEXEC, 0);
}

static int overwrite(const char *name) {
    int cause = errno;
    if (draft_file < 0) /* a hard link */
        draft_file = open_file(draft_folder, draft_name, O_RDONLY);
    if (draft_file < 0 || !is_file(draft_folder, name)) {
        errno = cause;
        return -1;
    }
    int fd = open_file(draft_folder, name, O_WRONLY);
    if (fd < 0)
        return -1;
    int result = overwrite_file(fd, draft_file);
    return close(fd) < 0 ? -1 : result;
}

int draft_publish(const char *name) {
    struct stat old;
    if (fstatat(draft_folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old.st_mode) &&
        !S_ISLNK(old.st_mode)) {
        errno = S_ISDIR(old.st_mode) ? EISDIR : EEXIST;
        return -1;
    }
    if (is_temporary)
        return overwrite(name);
    if (renameat(draft_folder, draft_name, draft_folder, name) == 0)
        return 0;
    /* A mount point. Not another user's file in a sticky folder, which that user could read. */
    return errno == EBUSY || errno == EXDEV ? overwrite(name) : -1;
}

void draft_discard(void) {
    if (draft_folder >= 0)
        unlinkat(draft_folder, draft_name, 0);
    draft_folder = -1;
    if (draft_file >= 0)
        close(draft_file);
    draft_file = -1;
    is_temporary = false;
}
