#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/loop.h"
#include "base/text.h"
#include "cli/core/api.h"
#include "cli/core/choice.h"
#include "cli/core/commands.h"
#include "cli/core/complete.h"
#include "cli/core/help.h"
#include "cli/core/output.h"
#include "cli/core/standing.h"

#if HAS_AGENT
#include <malloc.h>

#include "cli/render/main.h"
#include "gateway/audit/search/rendering.h"
#include "node/sessions/main.h"
#include "node/task/setup/download.h"
#include "node/task/setup/installer.h"
#include "node/task/supervisor/main.h"
#endif

/* In the order that help lists them. */
static const struct command *const commands[] = {
    &alloc_exec_command,
    &alloc_port_forward_command,
    &alloc_cp_command,
    &ssh_config_command,
    &ssh_proxy_command,
    &alloc_logs_command,
    &alloc_fs_command,
    &alloc_status_command,
    &alloc_checks_command,
    &alloc_signal_command,
    &alloc_restart_command,
    &alloc_stop_command,
    &alloc_stats_command,
    &alloc_gc_command,
    &action_command,
    &session_list_command,
    &session_search_command,
    &session_status_command,
    &session_attach_command,
    &session_kill_command,
    &session_export_command,
    &session_play_command,
    &audit_verify_command,
    &access_request_command,
    &access_approve_command,
    &access_deny_command,
    &access_revoke_command,
    &access_list_command,
    &access_status_command,
    &job_run_command,
    &job_plan_command,
    &job_validate_command,
    &job_exec_command,
    &job_action_command,
    &job_periodic_force_command,
    &job_status_command,
    &job_history_command,
    &job_revert_command,
    &job_scale_command,
    &job_restart_command,
    &job_stop_command,
    &volume_create_command,
    &volume_register_command,
    &volume_status_command,
    &volume_delete_command,
    &volume_deregister_command,
    &volume_detach_command,
    &volume_snapshot_create_command,
    &volume_snapshot_list_command,
    &volume_snapshot_delete_command,
    &node_status_command,
    &node_drain_command,
    &node_eligibility_command,
    &node_pool_apply_command,
    &node_pool_list_command,
    &node_pool_info_command,
    &node_pool_delete_command,
    &node_gc_command,
    &node_purge_unknown_command,
    &system_gc_command,
    &server_members_command,
    &namespace_apply_command,
    &namespace_list_command,
    &namespace_status_command,
    &namespace_delete_command,
    &login_command,
    &logout_command,
    &acl_bootstrap_command,
    &acl_policy_apply_command,
    &acl_policy_list_command,
    &acl_policy_info_command,
    &acl_policy_delete_command,
    &acl_token_create_command,
    &acl_token_update_command,
    &acl_token_list_command,
    &acl_token_info_command,
    &acl_token_self_command,
    &acl_token_delete_command,
    &acl_role_create_command,
    &acl_role_update_command,
    &acl_role_list_command,
    &acl_role_info_command,
    &acl_role_delete_command,
    &acl_auth_method_create_command,
    &acl_auth_method_update_command,
    &acl_auth_method_list_command,
    &acl_auth_method_info_command,
    &acl_auth_method_delete_command,
    &acl_binding_rule_create_command,
    &acl_binding_rule_update_command,
    &acl_binding_rule_list_command,
    &acl_binding_rule_info_command,
    &acl_binding_rule_delete_command,
    &snapshot_save_command,
    &snapshot_restore_command,
    &tls_ca_create_command,
    &tls_cert_create_command,
    &plugin_status_command,
    &plugin_serve_command,
    &agent_command,
    &version_command,
    NULL,
};

static int call_with_api(struct invocation *invocation, struct error *err) {
    CLEANUP(api_deinit) struct api api = {0};
    if (api_init(&api, invocation, err) < 0 || choose_group(&api, invocation, err) < 0)
        return -1;
    int status;
    do
        status = invocation->command->call(&api, invocation, err);
    while (status < 0 && choose_after_failure(&api, invocation, err));
    /* `job exec` prints the failure of each session itself. */
    bool may_be_token = status < 0 ? err->code != ERR_INVALID && err->code != ERR_UNAVAILABLE
                                   : status && invocation->command == &job_exec_command;
    const char *advice = may_be_token ? standing_advice(&api) : NULL;
    if (!advice)
        return status;
    if (status >= 0) {
        print_problem("%s", advice);
        return status;
    }
    /* A refusal's own advice is about rights, and would mislead. */
    if (!text_after(err->message, "Permission denied") && !text_after(err->message, "ACL token"))
        print_problem("%s", err->message);
    return error_set(err, ERR_DENIED, "%s", advice);
}

/* Output that was lost must not look like success: it may have been a token's only showing. */
static int flush_output(int status, struct error *err) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    return errno == EPIPE ? 128 + SIGPIPE : error_errno(err, "write to standard output");
}

static int run_command(const struct command *command, char **words) {
    if (!command->run && !command->call) {
        print_problem("this build has only the client commands; \"orch %s\" needs the whole orch, "
                      "which runs on Linux",
                      command->name);
        return 1;
    }
    CLEANUP(invocation_deinit) struct invocation invocation;
    struct error err;
    int status = 0, failure_status = command->failure_status ? command->failure_status : 1;
    if (invocation_parse(&invocation, command, words, &err) < 0) {
        print_problem("%s", err.message);
        fprintf(stderr, "Run \"orch %s -h\" for help.\n", command->name);
        return failure_status;
    }
    if (invocation.wants_help)
        help_for_command(stdout, command);
    else
        status = command->call ? call_with_api(&invocation, &err) : command->run(&invocation, &err);
    if (status >= 0)
        status = flush_output(status, &err);
    if (status >= 0)
        return status;
    print_problem("%s", err.message);
    return failure_status;
}

/* The command that `word` most likely meant: one of the group, or one that ends with that word. */
static char *suggest_command(const char *group, const char *word) {
    CLEANUP(strings_clear) struct strings next_words = {0};
    AUTO_FREE char *ending = xasprintf(" %s", word);
    for (const struct command *const *each = commands; *each; each++) {
        const char *rest = text_after((*each)->name, group);
        if (rest && text_ends_with(rest, ending))
            return xstrdup(rest);
        if (rest)
            strings_adopt(&next_words, xstrndup(rest, strcspn(rest, " ")));
    }
    const char *nearest = nearest_name(word, (const char *const *)next_words.items);
    return nearest ? xstrdup(nearest) : NULL;
}

static int refuse_word(const char *group, const char *word) {
    AUTO_FREE char *meant = suggest_command(group, word);
    if (*word == '-') /* its value may be a secret */
        print_problem("put %.*s after the command's name", (int)strcspn(word, "="), word);
    else if (meant)
        print_problem("unknown command \"%s%s\"; did you mean \"%s%s\"?", group, word, group,
                      meant);
    else
        print_problem("unknown command \"%s%s\"", group, word);
    fprintf(stderr, "Run \"orch %s-h\" for the commands.\n", group);
    return 1;
}

static bool is_flag_named(const char *word, const char *name) {
    return *word == '-' && text_equal(word + (word[1] == '-' ? 2 : 1), name);
}

/* `group` is the words so far, each with a space after it. */
static int dispatch(const char *group, char **words, bool wants_help) {
    const char *word = *words;
    if (word && text_equal(word, "help"))
        return dispatch(group, words + 1, true);
    if (word && !*group && (is_flag_named(word, "v") || is_flag_named(word, "version")))
        word = "version";
    wants_help |= word && (is_flag_named(word, "h") || is_flag_named(word, "help"));
    if (!word || (wants_help && *word == '-')) {
        help_for_group(wants_help ? stdout : stderr, commands, group);
        return wants_help ? 0 : 1;
    }
    AUTO_FREE char *name = xasprintf("%s%s", group, word);
    AUTO_FREE char *subgroup = xasprintf("%s ", name);
    for (const struct command *const *each = commands; *each; each++) {
        if (text_equal((*each)->name, name))
            return run_command(*each, wants_help ? (char *[]){"-h", NULL} : words + 1);
        if (text_after((*each)->name, subgroup))
            return dispatch(subgroup, words + 1, wants_help);
    }
    return refuse_word(group, word);
}

/* Otherwise a socket or a database could become standard output. */
static bool open_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

static void on_broken_pipe(int number) {
}

int main(int argc, char **argv) {
    if (argc < 1 || !open_standard_descriptors())
        return 1;
    /* Writes fail with EPIPE. Unlike SIG_IGN, a handler is not passed on to programs that we run.
     */
    if (signal(SIGPIPE, SIG_IGN) != SIG_IGN)
        sigaction(SIGPIPE,
                  &(struct sigaction){.sa_handler = on_broken_pipe, .sa_flags = SA_RESTART}, NULL);
    if (argc > 2 && text_equal(argv[1], "complete"))
        return complete(commands, argv + 2);
#if HAS_AGENT
    if (argc > 1 && text_equal(argv[1], "supervise"))
        return supervisor_main(argc - 1, argv + 1);
    /* Buffers are freed whenever they empty. Handing each back to the kernel would make every byte
     * of a transfer pay for page faults. */
    mallopt(M_MMAP_THRESHOLD, (int)(4 * MIB));
    mallopt(M_TRIM_THRESHOLD, (int)(8 * MIB));
    if (argc == 2 && text_equal(argv[1], "home"))
        return home_main();
    if (argc == 2 && text_equal(argv[1], RENDER_COMMAND))
        render_main();
    if (argc == 2 && text_equal(argv[1], DOWNLOAD_COMMAND))
        installer_main();
#endif
    signals_keep_ignored();
    return dispatch("", argv + 1, false);
}
