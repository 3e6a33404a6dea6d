/* The steps from fork to a command's program, in the order of their use. The caller adds its own
 * between them, such as entering a container or changing the user. No step looks up a user or a
 * host, which a static program could not do. */
#pragma once

#include <stdnoreturn.h>
#include <sys/types.h>

#include "home/source.h"

enum {
    EXIT_NOT_RUNNABLE = 126,
    EXIT_NOT_FOUND = 127
};

/* As fork, or as `fork_with` unless that is NULL. The child leads a new session, and has every
 * signal blocked until spawn_reset. */
pid_t spawn_fork(pid_t (*fork_with)(void *ctx), void *ctx);

/* The rest are for the child. */

/* With `tty`, stdin becomes the controlling terminal. */
MUST_USE int spawn_set_stdio(const int stdio[STDIO_COUNT], bool tty, struct error *err);
/* Keeps only stdio and `*error_fd`, which it renumbers and marks close-on-exec. */
MUST_USE int spawn_close_other_fds(int *error_fd, struct error *err);
/* Does nothing for "". */
MUST_USE int spawn_chdir(const char *directory, struct error *err);
void spawn_set_variables(const struct string_map *variables);
/* Adds the command's variables, and resets the parent's signals and descriptor limit. The child is
 * killed when its parent ends, unless it changes its user after this call. */
void spawn_reset(const struct exec_spec *spec);
/* Unpacks stdin, packs to stdout or serves SFTP, as `spec` says, and exits. The first two need
 * copy_load. */
noreturn void spawn_copy(const struct exec_spec *spec, int error_fd);
/* Runs the command, or a shell if there is none. If it cannot, it writes why to `error_fd`, and
 * exits with EXIT_NOT_FOUND or EXIT_NOT_RUNNABLE. */
noreturn void spawn_exec(const struct exec_spec *spec, int error_fd);
/* The same, by the shell of the program that is open as `busybox`. */
noreturn void spawn_toolbox(const struct exec_spec *spec, int busybox, int error_fd);
