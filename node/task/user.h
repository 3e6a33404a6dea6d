/* The account that a task runs as. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct user {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    int group_count;
    char *name, *home;
    bool is_named; /* false for the agent's own account, which needs no switch */
};

/* Blocks. An empty name is the agent's own account, and always resolves. */
MUST_USE int user_find(const char *name, struct user *user, struct error *err);
void user_clear(struct user *user);
/* Changes this process for good. */
MUST_USE int user_become(const struct user *user, struct error *err);
/* Makes a named user the owner of a file. Follows no link. */
MUST_USE int user_hand_over(const char *path, const struct user *user, struct error *err);
