#include "node/task/user.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <unistd.h>

#include "base/text.h"

#define ENTRY_BYTES (16 * KIB)

static void find_groups(struct user *user) {
    gid_t *buffer = xcalloc(NGROUPS_MAX, sizeof(gid_t));
    int count = NGROUPS_MAX;
    getgrouplist(user->name, user->gid, buffer, &count);
    user->group_count = MIN(count, NGROUPS_MAX);
    user->groups = xreallocarray(buffer, user->group_count, sizeof(gid_t));
}

int user_find(const char *name, struct user *user, struct error *err) {
    AUTO_FREE char *buffer = xmalloc(ENTRY_BYTES);
    struct passwd entry, *found = NULL;
    int64_t uid = geteuid();
    if (!*name || text_to_int(name, 0, INT32_MAX, &uid))
        getpwuid_r((uid_t)uid, &entry, buffer, ENTRY_BYTES, &found);
    else
        getpwnam_r(name, &entry, buffer, ENTRY_BYTES, &found);

    *user = (struct user){.uid = geteuid(), .gid = getegid()};
    if (*name && !found)
        return error_set(err, ERR_INVALID, "the node has no user \"%s\"", name);
    if (found && found->pw_uid != user->uid && user->uid != 0)
        return error_set(err, ERR_DENIED, "to run tasks as \"%s\", the agent must be root", name);

    user->name = xstrdup(found ? found->pw_name : "");
    user->home = xstrdup(found ? found->pw_dir : "/");
    user->is_named = *name && user->uid == 0;
    if (user->is_named) {
        user->uid = found->pw_uid;
        user->gid = found->pw_gid;
        find_groups(user);
    }
    return 0;
}

void user_clear(struct user *user) {
    free(user->groups);
    free(user->name);
    free(user->home);
    *user = (struct user){0};
}

int user_become(const struct user *user, struct error *err) {
    if (user->is_named && (setgroups(user->group_count, user->groups) < 0 ||
                           setgid(user->gid) < 0 || setuid(user->uid) < 0))
        return error_errno(err, "become user %s", user->name);
    return 0;
}

int user_hand_over(const char *path, const struct user *user, struct error *err) {
    if (user->is_named && lchown(path, user->uid, user->gid) < 0)
        return error_errno(err, "give %s to %s", path, user->name);
    return 0;
}
