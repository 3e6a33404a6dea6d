#include "model/exec/plain_command.h"

#include <assert.h>

#include "base/text.h"

/* Only GNU tar reads TAR_OPTIONS, and only it needs them: it would take a backslash in a name for
 * an escape. In the C locale it leaves the bytes of names alone. */
#define PRELUDE                                                                                    \
    "export LC_ALL=C TAR_OPTIONS\n"                                                                \
    "complain() { printf '%s: %s\\n' \"$1\" \"$2\" >&2; status=1; }\n"                             \
    "die() { complain \"$@\"; exit 1; }\n"                                                         \
    "need() {\n"                                                                                   \
    "  for tool; do\n"                                                                             \
    "    command -v \"$tool\" >/dev/null || die \"$tool\" \"" TAR_COMMAND_LACKS "\"\n"             \
    "  done\n"                                                                                     \
    "}\n"                                                                                          \
    "exists() { [ -e \"$1\" ] || [ -L \"$1\" ]; }\n"                                               \
    "is_folder() { [ -d \"$1\" ] && [ ! -L \"$1\" ]; }\n"                                          \
    "[ -z \"$NOMAD_TASK_DIR\" ] || cd \"${NOMAD_TASK_DIR%/*}/\" || exit 1\n"                       \
    "target=$1 parent=$2 name=$3 sparse=$4 keep=$5 status=0\n"

/* GNU tar fails for a file that only grew, and BusyBox's misses one that was rewritten. So a single
 * file is judged by a checksum of the bytes that it had, if the task has the tools for that. */
static const char download_script[] = PRELUDE
    "TAR_OPTIONS=\"--format=pax --no-unquote $sparse\"\n"
    "need tar\n"
    "exists \"$target\" || die \"$target\" 'No such file or directory'\n"
    "if [ -f \"$target\" ] && [ ! -s \"$target\" ] && IFS= read -r _ <\"$target\"; then\n"
    "  die \"$target\" 'has no size, so it cannot be copied: use cat'\n"
    "fi\n"
    "case $target in */)\n"
    "  is_folder \"$parent$name\" || die \"$target\" 'is a link: end it in /. for the folder'\n"
    "esac\n"
    "cd -P \"$parent\" || exit 1\n"
    "[ -f \"$name\" ] && [ ! -L \"$name\" ] && (need head md5sum stat) 2>/dev/null &&\n"
    "  [ -r \"$name\" ] && size=$(stat -c %s \"./$name\") || exec tar -cf - -- \"$name\"\n"
    "sum() { head -c \"$size\" <\"$name\" | md5sum; }\n"
    "before=$(sum)\n"
    "{ said=$(tar -cf - -- \"$name\" 2>&1 >&3); status=$?; } 3>&1\n"
    "[ \"$(sum)\" = \"$before\" ] || die \"$target\" 'it changed while it was read'\n"
    "case $status:$said in 1:*'file changed as we read it')\n"
    "  [ \"$(stat -c %s \"./$name\")\" -gt \"$size\" ] && exit 0\n"
    "esac\n"
    "[ -z \"$said\" ] || printf '%s\\n' \"$said\" >&2\n"
    "exit $status\n";

/* All is unpacked in a private folder at the destination, and then renamed into place. The first
 * name that tar lists tells "." from a named entry. A folder must be writable to be moved.
 * Where no rename can work, as onto a mount point, the file is written over. So is one that must
 * keep its mode, if the task has no stat. */
static const char upload_script[] = PRELUDE
    "TAR_OPTIONS='--warning=no-unknown-keyword --warning=no-timestamp'\n"
    "stage=\n"
    "finish() {\n"
    "  [ -z \"$stage\" ] || rm -rf \"$stage\" 2>/dev/null ||\n"
    "    { chmod -R u+rwx \"$stage\"; rm -rf \"$stage\"; }\n"
    "  cat >/dev/null\n"
    "}\n"
    "merge() {\n"
    "  chmod u+rwx \"$1\"\n"
    "  for entry in \"$1\"/* \"$1\"/.[!.]* \"$1\"/..?*; do\n"
    "    if exists \"$entry\"; then place \"$entry\" \"$2/${entry##*/}\"; fi\n"
    "  done\n"
    "}\n"
    "is_device() { [ ! -L \"$1\" ] && { [ -c \"$1\" ] || [ -b \"$1\" ]; }; }\n"
    "is_file() { [ -f \"$1\" ] && [ ! -L \"$1\" ]; }\n"
    "overwrite() { chmod u+r \"$1\" && cat \"$1\" >\"$2\" || status=1; }\n"
    "inherit() {\n"
    "  [ -O \"$2\" ] || [ ! -k \"${2%/*}/\" ] || return 0\n"
    "  mode=$(stat -c %a \"$2\") && chmod \"$mode\" \"$1\" && chmod ug-s \"$1\" || return\n"
    "  chown \"$(stat -c %u:%g \"$2\")\" \"$1\" || chgrp \"$(stat -c %g \"$2\")\" \"$1\" || :\n"
    "}\n"
    "place() {\n"
    "  if [ -n \"$keep\" ] && is_file \"$1\" && is_file \"$2\" &&\n"
    "    ! inherit \"$@\" 2>/dev/null && [ -w \"$2\" ]; then\n"
    "    chmod ug-s \"$2\" 2>/dev/null; overwrite \"$1\" \"$2\"; return\n"
    "  fi\n"
    "  if is_folder \"$2\"; then\n"
    "    if is_folder \"$1\"; then merge \"$1\" \"$2\"; else complain \"$2\" 'Is a directory'; fi\n"
    "  elif is_folder \"$1\" && exists \"$2\"; then complain \"$2\" 'Not a directory'\n"
    "  elif is_folder \"$1\" && [ ! -w \"$1\" ]; then\n"
    "    chmod u+w \"$1\" && mv \"$1\" \"$2\" && chmod u-w \"$2\" || status=1\n"
    "  elif [ -d \"$2\" ]; then rm \"$2\" && mv \"$1\" \"$2\" || status=1\n"
    "  elif [ \"$2\" = \"$target\" ] && is_file \"$1\" && is_device \"$2\"; then\n"
    "    overwrite \"$1\" \"$2\"\n"
    "  elif is_file \"$1\" && is_file \"$2\" && [ -w \"$2\" ]; then\n"
    "    mv -f \"$1\" \"$2\" 2>/dev/null || overwrite \"$1\" \"$2\"\n"
    "  elif [ -e \"$2\" ] && [ ! -f \"$2\" ]; then complain \"$2\" 'is not a regular file'\n"
    "  else mv -f \"$1\" \"$2\" || status=1\n"
    "  fi\n"
    "}\n"
    "trap finish EXIT\n"
    "trap 'exit 1' HUP INT TERM PIPE\n"
    "need tar cat chmod mkdir mv rm\n"
    "[ -z \"$sparse\" ] || case $(tar --version 2>&1 </dev/null) in\n"
    "  *'GNU tar'* | bsdtar*) printf " SPARSE_YES ";;\n"
    "  *) printf " SPARSE_NO "\n"
    "esac\n"
    "if [ -d \"$target\" ]; then parent=$target/; fi\n"
    "[ -d \"$parent\" ] || die \"$target\" 'No such file or directory'\n"
    "stage_in() {\n"
    "  n=$$; while exists \"$1.orch-cp.$n\"; do n=$((n + 1)); done\n"
    "  mkdir -m 700 \"$1.orch-cp.$n\" && stage=$1.orch-cp.$n\n"
    "}\n"
    "if [ -e \"$target\" ]; then\n"
    "  { ! is_device \"$target\" && stage_in \"$parent\" || stage_in \"${TMPDIR:-/tmp}/\" ||\n"
    "    stage_in \"${NOMAD_TASK_DIR:-/tmp}/\" || stage_in /dev/shm/; } 2>/dev/null\n"
    "fi\n"
    "[ -n \"$stage\" ] || [ -w \"$parent\" ] || die \"$target\" 'Permission denied'\n"
    "[ -n \"$stage\" ] || stage_in \"$parent\" || exit 1\n"
    "mkdir \"$stage/in\" || exit 1\n"
    "(cd -P \"$stage/in\" && exec tar -xvpof -) >\"$stage/names\" || exit 1\n"
    "chmod -R ug-s \"$stage/in\" || exit 1\n"
    "IFS= read -r first <\"$stage/names\" || die \"$target\" 'nothing was sent'\n"
    "if [ -d \"$target\" ]; then merge \"$stage/in\" \"$target\"\n"
    "elif [ \"${first%/}\" = . ]; then place \"$stage/in\" \"$target\"\n"
    "else\n"
    "  set --\n"
    "  for entry in \"$stage\"/in/* \"$stage\"/in/.[!.]* \"$stage\"/in/..?*; do\n"
    "    if exists \"$entry\"; then set -- \"$@\" \"$entry\"; fi\n"
    "  done\n"
    "  [ $# = 1 ] || die \"$target\" 'more than one file or folder was sent'\n"
    "  place \"$1\" \"$target\"\n"
    "fi\n"
    "exit $status\n";

/* Adds the folder that holds `path`, with a slash at its end, and the name in there. */
static void add_parent_and_name(struct strings *command, const char *path) {
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    AUTO_FREE char *trimmed = xasprintf("%.*s", (int)length, path);
    const char *slash = strrchr(trimmed, '/');
    if (!slash || text_equal(slash, "/..")) {
        strings_adopt(command, xasprintf("%s/", trimmed));
        strings_add(command, ".");
    } else {
        strings_adopt(command, xasprintf("%.*s/", (int)(slash - trimmed), trimmed));
        strings_add(command, slash + 1);
    }
}

static void tar_command(const struct exec_spec *spec, struct strings *command) {
    assert(spec->kind == EXEC_UPLOAD || spec->kind == EXEC_DOWNLOAD);
    /* So that no path passes for an option, or is looked for in CDPATH. */
    AUTO_FREE char *path = xasprintf("%s%s", *spec->target == '/' ? "" : "./", spec->target);
    strings_add(command, "sh");
    strings_add(command, "-c");
    strings_add(command, spec->kind == EXEC_UPLOAD ? upload_script : download_script);
    strings_add(command, "sh");
    strings_add(command, path);
    add_parent_and_name(command, path);
    strings_add(command, spec->is_sparse ? "--sparse" : "");
    strings_add(command, spec->keeps_modes ? "keep" : "");
}

#define TASK_SHELL "for s in \"$SHELL\" /bin/bash /bin/sh; do [ -x \"$s\" ] && exec \"$s\"; done"

#define PREPARE_TERMINAL                                                                           \
    "[ -n \"${LC_ALL-}${LC_CTYPE-}${LANG-}\" ] || export LANG=" TERMINAL_LOCALE                    \
    "; stty iutf8 2>/dev/null; "

int plain_command_check(const struct exec_spec *spec, const char *place, struct error *err) {
    if (spec->kind == EXEC_FORWARD)
        return error_set(err, ERR_UNSUPPORTED, "no port can be forwarded to a task in %s", place);
    if (spec->kind == EXEC_SFTP)
        return error_set(err, ERR_UNSUPPORTED, "a task in %s has no SFTP: use orch alloc cp",
                         place);
    if (spec->kind == EXEC_LISTEN)
        return error_set(err, ERR_UNSUPPORTED, "no port can be forwarded from a task in %s", place);
    if (spec->env.count)
        return error_set(err, ERR_UNSUPPORTED,
                         "an exec in %s takes no Env: run the command through env", place);
    if (*spec->user)
        return error_set(err, ERR_UNSUPPORTED, "an exec in %s takes no User", place);
    if (*spec->workdir)
        return error_set(err, ERR_UNSUPPORTED,
                         "an exec in %s takes no Workdir: change directory in a shell", place);
    return 0;
}

void plain_command(const struct exec_spec *spec, struct strings *command) {
    if (spec->kind != EXEC_COMMAND) {
        tar_command(spec, command);
    } else if (!spec->command.count) {
        strings_add(command, "/bin/sh");
        strings_add(command, "-c");
        strings_add(command, spec->tty ? PREPARE_TERMINAL TASK_SHELL : TASK_SHELL);
    } else if (spec->tty && exec_spec_asks_for_shell(spec)) {
        /* Only a shell can prepare the terminal, and only one that was asked for is sure to be
         * there. */
        strings_add(command, spec->command.items[0]);
        strings_add(command, "-c");
        strings_add(command, PREPARE_TERMINAL "exec \"$0\" \"$@\"");
    }
    VEC_EACH (char, word, &spec->command)
        strings_add(command, word);
}
