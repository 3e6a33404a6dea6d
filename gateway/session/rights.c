#include "gateway/session/rights.h"

#include "auth/rules.h"
#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/requests/rights.h"
#include "model/exec/words.h"
#include "store/tables.h"

#define RECORDED_PIPE_BYTES ((int64_t)(16 * MIB))

/* By what a session may be run. */
struct verdict {
    enum capability missing; /* CAP_NONE if it may */
    bool is_by_orch_rights;  /* `policy` and `capabilities` alone do not allow it */
    bool needs_recording;    /* and it can run anything */
};

static bool holds(const struct acl *acl, enum capability capability,
                  const struct session_info *info) {
    return acl_allows_in_job(acl, capability, info->namespace, info->job_id);
}

/* To Nomad a forward is an exec, and it has no right to listen. */
static bool is_allowed_as_in_nomad(const struct acl *acl, const struct session_info *info) {
    enum capability right = info->kind == EXEC_LISTEN ? CAP_ALLOC_REVERSE_FORWARD
                            : info->kind == EXEC_FORWARD && !info->is_in_nomad
                                ? CAP_ALLOC_PORT_FORWARD
                                : CAP_ALLOC_EXEC;
    bool wants_host =
        info->reaches_host ||
        (info->may_reach_host && (info->is_in_nomad || holds(acl, CAP_ALLOC_NODE_EXEC, info)));
    return acl_allows(acl, right, info->namespace) &&
           (!*info->user || acl_allows(acl, CAP_ALLOC_EXEC_AS, info->namespace)) &&
           (!wants_host || acl_allows(acl, CAP_ALLOC_NODE_EXEC, info->namespace));
}

/* An orch node knows, and has the last word. Nomad would only look at the gateway's token. */
static bool needs_host_right(const struct session_info *info) {
    return info->is_in_nomad
               ? info->may_reach_host || (info->reaches_host && info->kind != EXEC_FORWARD)
               : info->reaches_host;
}

static struct verdict judge(const struct acl *acl, const struct session_info *info,
                            bool has_request) {
    if (is_allowed_as_in_nomad(acl, info))
        return (struct verdict){0};
    bool is_forward = info->kind == EXEC_FORWARD;
    bool is_listed =
        info->is_plain && acl_allows_command(acl, info->namespace, info->job_id, &info->command);
    if (is_forward && !holds(acl, CAP_ALLOC_PORT_FORWARD, info)) {
        bool lacks_only_host = info->is_in_nomad &&
                               acl_allows(acl, CAP_ALLOC_EXEC, info->namespace) &&
                               !holds(acl, CAP_ALLOC_NODE_EXEC, info);
        return (struct verdict){.missing =
                                    lacks_only_host ? CAP_ALLOC_NODE_EXEC : CAP_ALLOC_PORT_FORWARD};
    }
    if (info->kind == EXEC_LISTEN && !holds(acl, CAP_ALLOC_REVERSE_FORWARD, info))
        return (struct verdict){.missing = CAP_ALLOC_REVERSE_FORWARD};
    if (!exec_kind_is_network(info->kind) && !is_listed && !holds(acl, CAP_ALLOC_EXEC, info) &&
        !(has_request && holds(acl, CAP_ACCESS_REQUEST, info)))
        return (struct verdict){.missing = CAP_ALLOC_EXEC};
    if (*info->user && !holds(acl, CAP_ALLOC_EXEC_AS, info))
        return (struct verdict){.missing = CAP_ALLOC_EXEC_AS};
    if (needs_host_right(info) && !holds(acl, CAP_ALLOC_NODE_EXEC, info))
        return (struct verdict){.missing = CAP_ALLOC_NODE_EXEC};
    return (struct verdict){CAP_NONE, true, info->kind == EXEC_COMMAND && !is_listed};
}

/* Starting. */

static const struct access_request *request_for(const struct call *call,
                                                const struct session_info *info) {
    return holds(call->rights.acl, CAP_ACCESS_REQUEST, info)
               ? access_request_find(call, info->namespace, info->job_id)
               : NULL;
}

int session_split_if_listed(const struct call *call, struct session_info *info, struct error *err) {
    const struct acl *acl = call->rights.acl;
    json_auto_t *listed = acl_commands(acl, info->namespace, info->job_id);
    if (!json_array_size(listed) || holds(acl, CAP_ALLOC_EXEC, info) || request_for(call, info))
        return 0;
    if (acl_allows_command(acl, info->namespace, info->job_id, &info->command)) {
        info->is_plain = true;
        return 0;
    }
    CLEANUP(strings_clear) struct strings words = {0};
    struct error cause;
    if (words_split(info->command.items[info->command.count - 1], &words, &cause) < 0)
        return error_set(err, ERR_DENIED,
                         "Permission denied: %s, and a shell needs alloc-exec. allow_exec grants "
                         "only plain words",
                         cause.message);
    if (!acl_allows_command(acl, info->namespace, info->job_id, &words))
        return 0;
    strings_clear(&info->command);
    VEC_EACH (char, word, &words)
        strings_add(&info->command, word);
    info->is_plain = true;
    return 0;
}

/* Nomad knows nothing of a listen but the exec that starts its shim. */
static bool nomad_lets_start_shim(const struct call *call, const struct session_info *info) {
    return acl_allows(call->rights.acl, CAP_ALLOC_EXEC, info->namespace) &&
           (call->target->is_isolated ||
            acl_allows(call->rights.acl, CAP_ALLOC_NODE_EXEC, info->namespace));
}

void session_fit_to_rights(const struct call *call, struct session_info *info) {
    const struct recording_config *recording = &call->server->config->recording;
    const struct acl *acl = call->rights.acl;
    /* With the caller's own token, Nomad starts it only if it does not reach the host. */
    if (info->is_in_nomad && info->kind != EXEC_LISTEN &&
        acl_allows(acl, CAP_ALLOC_EXEC, info->namespace) &&
        !holds(acl, CAP_ALLOC_NODE_EXEC, info) && !info->reaches_host)
        info->may_reach_host = false;
    bool could_be_plain = info->is_plain;
    info->is_plain &= !info->tty;
    struct verdict verdict = judge(acl, info, false);
    const struct access_request *request =
        verdict.missing == CAP_ALLOC_EXEC ? request_for(call, info) : NULL;
    if (request)
        text_replace(&info->access_request_id, request->id);
    /* A terminal would let a listed command's pager or editor start a shell. */
    if (info->tty && verdict.missing == CAP_ALLOC_EXEC && !request && could_be_plain &&
        acl_allows_command(acl, info->namespace, info->job_id, &info->command)) {
        info->tty = false;
        info->is_plain = true;
    }
    verdict = judge(acl, info, request);
    info->is_by_orch_rights = info->kind == EXEC_LISTEN && info->is_in_nomad
                                  ? !nomad_lets_start_shim(call, info)
                                  : verdict.is_by_orch_rights;
    info->records_output =
        (recording->terminals && (info->tty || *info->action)) || (recording->pipes && !info->tty);
    info->records_input = info->records_output && recording->input;
    if (!verdict.needs_recording)
        return;
    if (!info->tty && !info->records_output)
        info->record_limit = RECORDED_PIPE_BYTES;
    info->must_record = info->records_output = true;
    info->records_input |= !info->tty || recording->input;
}

/* Permissions. */

static int explain_no_exec(struct error *err, const struct principal *principal,
                           const struct acl *acl, const struct session_info *info) {
    AUTO_BUF struct buf way = {0};
    /* The line is meant to be pasted into a shell. */
    const char *job = is_acl_name(info->job_id, "-_./") ? info->job_id : "JOB";
    if (!holds(acl, CAP_ACCESS_REQUEST, info))
        buf_printf(&way, WAY_BY_POLICY);
    else if (!*principal->person)
        buf_printf(&way, ". Only a person can ask for it, and %s", principal->why_no_person);
    else
        buf_printf(&way,
                   ". Ask for it: orch access request -namespace %s -job %s -for 1h -reason TEXT",
                   info->namespace, job);
    json_auto_t *commands = acl_commands(acl, info->namespace, info->job_id);
    AUTO_FREE char *list = json_dumps(commands, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (json_array_size(commands))
        buf_printf(&way,
                   ". Without it, and with no -env, -workdir%s or -user, the token may run %s",
                   info->has_toolbox ? ", -toolbox" : "", list);
    return error_lacks_but(err, acl, CAP_ALLOC_EXEC, info->namespace, info->job_id, buf_text(&way));
}

static int check_run(const struct server *server, const struct principal *principal,
                     const struct acl *acl, const struct session_info *info, struct error *err) {
    bool has_request =
        *info->access_request_id &&
        access_request_is_granted_to(
            server, view_access_request(server->view, info->access_request_id), principal);
    struct verdict verdict = judge(acl, info, has_request);
    if (verdict.missing == CAP_ALLOC_EXEC)
        return explain_no_exec(err, principal, acl, info);
    if (verdict.missing)
        return error_lacks(err, acl, verdict.missing, info->namespace, info->job_id);
    if (verdict.needs_recording && !(info->tty ? info->records_output : info->records_input))
        return error_set(
            err, ERR_DENIED,
            "Permission denied: the token may use only recorded shells here, and this one is not");
    return 0;
}

static bool may_read(const struct acl *acl, enum action action, const char *namespace) {
    return acl_allows(acl, CAP_READ_FS, namespace) ||
           (action == ACTION_READ_LOGS && acl_allows(acl, CAP_READ_LOGS, namespace));
}

int permission_check(const struct server *server, const struct principal *principal,
                     const struct acl *acl, const struct permission *permission,
                     struct error *err) {
    const struct session_info *info = permission->session;
    switch (permission->action) {
    case ACTION_CALL:
        return 0;
    case ACTION_READ_LOGS:
    case ACTION_READ_FILES:
        return may_read(acl, permission->action, permission->target->namespace) ? 0
                                                                                : error_denied(err);
    case ACTION_RUN_SESSION:
        return check_run(server, principal, acl, info, err);
    case ACTION_WATCH_SESSION:
        return check_right(acl, CAP_SESSION_WATCH, info->namespace, info->job_id, err);
    case ACTION_JOIN_SESSION:
        return check_right(acl, CAP_SESSION_JOIN, info->namespace, info->job_id, err) < 0
                   ? -1
                   : check_run(server, principal, acl, info, err);
    }
    return error_denied(err);
}

bool acl_may_seek(const struct acl *acl, enum action action, const char *namespace,
                  const char *job_id) {
    if (action != ACTION_RUN_SESSION)
        return may_read(acl, action, namespace);
    json_auto_t *commands = acl_commands(acl, namespace, job_id);
    return json_array_size(commands) || acl_allows_in_job(acl, CAP_ALLOC_EXEC, namespace, job_id) ||
           acl_allows_in_job(acl, CAP_ALLOC_PORT_FORWARD, namespace, job_id) ||
           acl_allows_in_job(acl, CAP_ALLOC_REVERSE_FORWARD, namespace, job_id) ||
           acl_allows_in_job(acl, CAP_ACCESS_REQUEST, namespace, job_id);
}

/* Owners. */

bool session_is_own(const struct call *call, const struct session_info *info) {
    const struct principal *principal = call->principal;
    if (*principal->person && text_equal(principal->person, info->person))
        return true;
    if (*principal->accessor_id || *info->accessor_id)
        return text_equal(principal->accessor_id, info->accessor_id);
    /* Many people may share a certificate, so it counts only while they may run the session. */
    if (acl_is_complete(call->rights.acl) && judge(call->rights.acl, info, false).missing)
        return false;
    /* The session's home checks the secret of a resume. */
    if (call->resumed_session_id && text_equal(call->resumed_session_id, info->id))
        return true;
    /* With ACLs off, whoever is admitted may do everything with any session anyway. */
    return *info->peer ? text_equal(info->peer, call->caller.origin.name)
                       : principal->is_management;
}

bool session_allows(const struct call *call, const struct session_info *info,
                    enum capability capability) {
    if (!text_equal(call->region, info->region))
        return false;
    if (session_is_own(call, info))
        return true;
    if (capability != CAP_NONE)
        return holds(call->rights.acl, capability, info);
    return holds(call->rights.acl, CAP_SESSION_READ, info) ||
           holds(call->rights.acl, CAP_SESSION_WATCH, info) ||
           holds(call->rights.acl, CAP_SESSION_KILL, info);
}

struct actor actor_of(const struct call *call, const char *reason) {
    const struct principal *principal = call->principal ?: &nobody;
    return (struct actor){principal->accessor_id, principal->name,   call->caller.source,   reason,
                          call->account.name,     principal->person, principal->person_name};
}

char *actor_name(const struct actor *actor) {
    char name[128];
    text_copy(name, sizeof(name),
              *actor->person_name   ? actor->person_name
              : *actor->token_name  ? actor->token_name
              : *actor->accessor_id ? actor->accessor_id
                                    : actor->source);
    return xstrdup(name);
}
