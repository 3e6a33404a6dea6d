#include "copy/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/id.h"

static volatile sig_atomic_t draft_folder = -1;
static char draft_name[32];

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

int draft_publish(const char *name) {
    struct stat old;
    if (fstatat(draft_folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old.st_mode) &&
        !S_ISLNK(old.st_mode)) {
        errno = S_ISDIR(old.st_mode) ? EISDIR : EEXIST;
        return -1;
    }
    return renameat(draft_folder, draft_name, draft_folder, name);
}

void draft_discard(void) {
    if (draft_folder >= 0)
        unlinkat(draft_folder, draft_name, 0);
    draft_folder = -1;
}
