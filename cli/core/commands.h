/* The commands that only main needs to know. */
#pragma once

#include "cli/core/command.h"

extern const struct command job_run_command, job_status_command, job_stop_command;
extern const struct command job_validate_command, job_plan_command, job_history_command,
    job_revert_command, job_scale_command, job_restart_command;
extern const struct command alloc_stop_command, node_drain_command, node_eligibility_command;
extern const struct command alloc_status_command, node_status_command, server_members_command;
extern const struct command alloc_signal_command, alloc_restart_command, alloc_stats_command,
    alloc_gc_command, node_gc_command, node_purge_unknown_command, system_gc_command;
extern const struct command node_pool_apply_command, node_pool_list_command, node_pool_info_command,
    node_pool_delete_command;
extern const struct command namespace_apply_command, namespace_list_command,
    namespace_status_command, namespace_delete_command;
extern const struct command acl_policy_apply_command, acl_policy_list_command,
    acl_policy_info_command, acl_policy_delete_command;
extern const struct command acl_bootstrap_command, acl_token_create_command, acl_token_list_command,
    acl_token_info_command, acl_token_self_command, acl_token_delete_command;
extern const struct command acl_token_update_command;
extern const struct command acl_role_create_command, acl_role_update_command, acl_role_list_command,
    acl_role_info_command, acl_role_delete_command;
extern const struct command acl_auth_method_create_command, acl_auth_method_update_command,
    acl_auth_method_list_command, acl_auth_method_info_command, acl_auth_method_delete_command;
extern const struct command acl_binding_rule_create_command, acl_binding_rule_update_command,
    acl_binding_rule_list_command, acl_binding_rule_info_command, acl_binding_rule_delete_command;
extern const struct command snapshot_save_command, snapshot_restore_command;
extern const struct command tls_ca_create_command, tls_cert_create_command;
extern const struct command session_export_command, session_play_command;
extern const struct command action_command, job_action_command, job_periodic_force_command;
extern const struct command audit_verify_command, version_command;
extern const struct command ssh_config_command, ssh_proxy_command;
extern const struct command login_command, logout_command;
extern const struct command plugin_serve_command, plugin_status_command;
extern const struct command alloc_logs_command, alloc_fs_command, alloc_cp_command;
extern const struct command session_list_command, session_search_command, session_status_command,
    session_attach_command, session_kill_command;
extern const struct command access_request_command, access_approve_command, access_deny_command,
    access_revoke_command, access_list_command, access_status_command;
extern const struct command alloc_checks_command;
extern const struct command alloc_port_forward_command, job_exec_command;
extern const struct command volume_create_command, volume_register_command, volume_status_command,
    volume_delete_command, volume_deregister_command, volume_detach_command;
extern const struct command volume_snapshot_create_command, volume_snapshot_list_command,
    volume_snapshot_delete_command;
