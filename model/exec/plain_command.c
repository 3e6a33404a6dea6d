#include "model/exec/plain_command.h"

#include "model/exec/tar_command.h"

#define TASK_SHELL "for s in \"$SHELL\" /bin/bash /bin/sh; do [ -x \"$s\" ] && exec \"$s\"; done"

int plain_command_check(const struct exec_spec *spec, const char *place, struct error *err) {
    if (spec->kind == EXEC_FORWARD)
        return error_set(err, ERR_UNSUPPORTED,
                         "forwarding a port needs an orch node, and this task runs in %s", place);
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
        strings_add(command, TASK_SHELL);
    }
    VEC_EACH (char, word, &spec->command)
        strings_add(command, word);
}
