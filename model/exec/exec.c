#include "model/exec/exec.h"

#include <signal.h>
#include <strings.h>
#include <sys/wait.h>

#include "base/text.h"

const char *const locale_variables[] = {"LC_ALL", "LC_CTYPE", "LANG", NULL};

const char *const exec_kind_names[] = {"command", "upload", "download", "sftp",
                                       "forward", "listen", "toolbox",  NULL};

static const struct field exec_spec_fields[] = {
    EXEC_SPEC_FIELDS,
};
const struct record_type exec_spec_type = RECORD_TYPE(exec_spec, exec_spec_fields);

bool exec_spec_asks_for_shell(const struct exec_spec *spec) {
    static const char *const shells[] = {"sh", "ash", "bash", "dash", "ksh", "zsh"};
    if (!spec->command.count)
        return spec->kind == EXEC_COMMAND;
    const char *program = spec->command.items[0], *slash = strrchr(program, '/');
    for (size_t i = 0; i < ARRAY_SIZE(shells); i++)
        if (text_equal(slash ? slash + 1 : program, shells[i]))
            return true;
    return false;
}

int exec_spec_listen_port(const struct exec_spec *spec, struct error *err) {
    int64_t port;
    if (spec->ports.count != 1 || !text_to_int(spec->ports.items[0], 0, UINT16_MAX, &port))
        return error_set(err, ERR_INVALID,
                         "a listen takes one port's number in Ports, or 0 for any");
    return (int)port;
}

int exec_spec_validate(const struct exec_spec *spec, struct error *err) {
    size_t size = strlen(spec->term) + strlen(spec->workdir) + strlen(spec->user);
    if (spec->kind == EXEC_LISTEN && exec_spec_listen_port(spec, err) < 0)
        return -1;
    if (spec->kind == EXEC_LISTEN && *spec->user)
        return error_set(err, ERR_INVALID,
                         "a listen has the rights of the task's user, and takes no User");
    if (spec->ports.count && (!exec_kind_is_network(spec->kind) || *spec->target || spec->is_trial))
        return error_set(err, ERR_INVALID,
                         "only a forward or a listen with no Target and no Trial has Ports");
    if (spec->ports.count > MAX_FORWARDED_PORTS)
        return error_set(err, ERR_INVALID, "a session forwards at most %d ports",
                         MAX_FORWARDED_PORTS);
    bool has_target = *spec->target || spec->ports.count;
    bool is_command = exec_kind_is_command(spec->kind);
    if (has_target == (is_command || spec->kind == EXEC_SFTP) ||
        (!is_command && (spec->command.count || spec->tty || spec->env.count)))
        return error_set(err, ERR_INVALID,
                         "only a command has Cmd, Tty and Env, and all else but sftp has a Target");
    size += strlen(spec->target);
    VEC_EACH (char, port, &spec->ports)
        size += strlen(port) + 1;
    VEC_EACH (char, argument, &spec->command)
        size += strlen(argument) + 1;
    for (size_t i = 0; i < spec->env.count; i++) {
        const struct string_pair *variable = &spec->env.pairs[i];
        if (!*variable->key || strchr(variable->key, '='))
            return error_set(err, ERR_INVALID, "\"%s\" is not a variable name", variable->key);
        size += strlen(variable->key) + strlen(variable->value) + 2;
    }
    if (size > MAX_COMMAND_BYTES)
        return error_set(err, ERR_TOO_LARGE, "command and environment are over %zu bytes",
                         MAX_COMMAND_BYTES);
    if (MIN(spec->rows, spec->columns) < 0 || MAX(spec->rows, spec->columns) > UINT16_MAX)
        return error_set(err, ERR_INVALID, "terminal size is out of range");
    return 0;
}

struct exit_status exit_status_from_wait(int wait_status) {
    int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    return (struct exit_status){signal ? 128 + signal : WEXITSTATUS(wait_status), .signal = signal};
}

/* By Linux's numbers, which a client on another system gets from a task too. */
static const char *const signal_names[] = {
    NULL,   "HUP",  "INT",  "QUIT", "ILL",    "TRAP",   "ABRT",  "BUS",  "FPE",  "KILL", "USR1",
    "SEGV", "USR2", "PIPE", "ALRM", "TERM",   "STKFLT", "CHLD",  "CONT", "STOP", "TSTP", "TTIN",
    "TTOU", "URG",  "XCPU", "XFSZ", "VTALRM", "PROF",   "WINCH", "IO",   "PWR",  "SYS"};
#if HAS_AGENT
_Static_assert(SIGUSR1 == 10 && SIGCHLD == 17 && SIGSYS == 31, "this processor has other numbers");
#endif

int signal_from_name(const char *name) {
    if (strncasecmp(name, "SIG", 3) == 0)
        name += 3;
    name = strcasecmp(name, "POLL") == 0 ? "IO" : strcasecmp(name, "IOT") == 0 ? "ABRT" : name;
    for (size_t number = 1; number < ARRAY_SIZE(signal_names); number++)
        if (strcasecmp(signal_names[number], name) == 0)
            return (int)number;
    return 0;
}

char *signal_name(int number) {
    return number > 0 && (size_t)number < ARRAY_SIZE(signal_names)
               ? xasprintf("SIG%s", signal_names[number])
               : xasprintf("SIG%d", number);
}
