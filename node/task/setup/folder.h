/* Writes and reads below an allocation's folder with the agent's rights, while its tasks may be
 * changing it. No symbolic link is followed, no mount is entered but a task's secrets, and no file
 * that exists is written to, because it may be a hard link. The functions block.
 *
 * Paths are as task_path_resolve returns them. Missing folders are made on the way. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct alloc_folder {
    const char *root;
    uid_t uid; /* of all that is made; -1 for the agent's */
    gid_t gid;
    int64_t *parents_made; /* a counter of the folders that are made on the way, or NULL */
};

/* Replaces what has that name, unless it is a folder. Returns a descriptor for folder_finish_file.
 */
MUST_USE int folder_create_file(const struct alloc_folder *folder, const char *path,
                                struct error *err);
/* Gives the file its owner and mode, and leaves it open. */
MUST_USE int folder_finish_file(const struct alloc_folder *folder, int fd, mode_t mode,
                                struct error *err);
/* A folder that exists stays as it is. */
MUST_USE int folder_make(const struct alloc_folder *folder, const char *path, mode_t mode,
                         struct error *err);
/* Refuses a target that could lead out of the allocation's folder. */
MUST_USE int folder_symlink(const struct alloc_folder *folder, const char *path, const char *target,
                            struct error *err);
MUST_USE int folder_hard_link(const struct alloc_folder *folder, const char *path,
                              const char *existing, struct error *err);

/* These make nothing. */

/* Returns a descriptor to read from, if it is a regular file with one name. */
MUST_USE int folder_open_file(const char *root, const char *path, struct error *err);
MUST_USE int folder_open(const char *root, const char *path, struct error *err);
/* Whether a file or a symbolic link has that name. */
bool folder_has_file(const char *root, const char *path);
