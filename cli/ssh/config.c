#include <limits.h>
#include <unistd.h>
#include <uv.h>

#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/exec/caller.h"
#include "cli/ssh/destination.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* ssh expands % in the line, and then hands it to a shell. */
static int add_word(struct buf *line, const char *word, struct error *err) {
    const char *quote = word[strspn(word, ALPHANUMERIC "-_./:=,+")] ? "'" : "";
    buf_printf(line, " %s", quote);
    for (const char *at = word; *at; at++) {
        if ((unsigned char)*at < ' ')
            return error_set(err, ERR_INVALID, "ssh's configuration takes no control characters");
        if (*at == '\'' || *at == '\\') /* fish reads a backslash even within quotes */
            buf_printf(line, "'\\%c'", *at);
        else
            buf_printf(line, "%s%c", *at == '%' ? "%" : "", *at);
    }
    buf_printf(line, "%s", quote);
    return 0;
}

static int add_flag(struct buf *line, const struct invocation *invocation, const struct flag *flag,
                    struct error *err) {
    const char *value = flag->kind != FLAG_BOOL ? flag_string(invocation, flag->name, "")
                        : flag_bool(invocation, flag->name, false) ? "true"
                                                                   : "false";
    if (text_equal(flag->name, "token") ||
        (text_equal(flag->name, "address") && strchr(value, '@')))
        return error_set(err, ERR_INVALID,
                         "-%s would show a secret in the list of processes; use orch login, or "
                         "set its variable where ssh runs",
                         flag->name);
    bool is_path = flag->value_name &&
                   (text_equal(flag->value_name, "FILE") || text_equal(flag->value_name, "DIR"));
    char directory[PATH_MAX] = "";
    if (is_path && *value && *value != '/' && !getcwd(directory, sizeof(directory)))
        return error_errno(err, "find the current directory");
    AUTO_FREE char *word =
        xasprintf("-%s=%s%s%s", flag->name, directory, *directory ? "/" : "", value);
    return add_word(line, word, err);
}

static int write_command(struct buf *line, const struct invocation *invocation, struct error *err) {
    char program[PATH_MAX];
    if (uv_exepath(program, &(size_t){sizeof(program)}) < 0)
        strcpy(program, "orch");
    if (add_word(line, program, err) < 0)
        return -1;
    buf_printf(line, " ssh proxy");
    CLEANUP(vec_clear) struct vec flags = {0};
    command_collect_flags(invocation->command, &flags);
    VEC_EACH (struct flag, flag, &flags)
        if (flag_given(invocation, flag->name) && add_flag(line, invocation, flag, err) < 0)
            return -1;
    buf_printf(line, " -- '%%n'"); /* %h would be in lower case */
    return 0;
}

static int run(const struct invocation *invocation, struct error *err) {
    const char *suffix = flag_string(invocation, "suffix", DEFAULT_HOST_SUFFIX);
    if (!strspn(suffix, ALPHANUMERIC) || suffix[strspn(suffix, ALPHANUMERIC "-_.")])
        return error_set(err, ERR_INVALID, "-suffix takes a name such as prod or prod.example");
    AUTO_BUF struct buf command = {0};
    if (write_command(&command, invocation, err) < 0)
        return -1;
    /* The file's last line may lack its newline. With a key exchange named, ssh does not warn that
     * it is not post-quantum. Before 9.6, ssh would pass a name that ends its quotes to the shell.
     */
    printf("\n"
           "Host *.%s \"!*'*\" !*\\\\*\n"
           "    ProxyCommand%s\n"
           "    # SSH ends in that command, on this machine, so any host key will do.\n"
           "    KnownHostsCommand /usr/bin/env echo * %%t %%K\n"
           "    UserKnownHostsFile /dev/null\n"
           "    CheckHostIP no\n"
           "    KexAlgorithms curve25519-sha256\n"
           "    Ciphers ^aes128-gcm@openssh.com\n",
           suffix, buf_text(&command));
    return 0;
}

const struct command ssh_config_command = {
    .name = "ssh config",
    .arguments = "",
    .summary = "Print the settings with which ssh, scp and others reach tasks.",
    .details =
        "The flags that you give are kept in them; variables are read each time that ssh runs. A\n"
        "host name is a job, or at least 8 digits of an allocation's ID. +task=, +group=,\n"
        "+namespace=, +region= and +user= may follow. It takes OpenSSH 8.5 or later.\n"
        "\n"
        "  orch ssh config >> ~/.ssh/config\n"
        "  ssh web.orch\n"
        "  scp report.csv web+task=api+namespace=prod.orch:local/",
    .flags = (const struct flag[]){HOST_SUFFIX_FLAG, CALLER_FLAGS, {0}},
    .calls_api = true,
    .run = run,
};
