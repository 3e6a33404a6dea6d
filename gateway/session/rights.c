#include "gateway/session/rights.h"

#include "base/text.h"

static bool may_run(const struct acl *acl, const struct session_info *info, const char *namespace) {
    if (*info->user && !acl_allows(acl, CAP_ALLOC_EXEC_AS, namespace))
        return false;
    if (info->reaches_host && !acl_allows(acl, CAP_ALLOC_NODE_EXEC, namespace))
        return false;
    if (info->kind == EXEC_FORWARD)
        return acl_allows(acl, CAP_ALLOC_PORT_FORWARD, namespace);
    return acl_allows(acl, CAP_ALLOC_EXEC, namespace) ||
           (info->is_plain && acl_allows_command(acl, namespace, info->job_id, &info->command));
}

bool acl_permits(const struct acl *acl, const struct permission *permission,
                 const char *namespace) {
    switch (permission->action) {
    case ACTION_CALL:
        return true;
    case ACTION_READ_LOGS:
        return acl_allows(acl, CAP_READ_LOGS, namespace) || acl_allows(acl, CAP_READ_FS, namespace);
    case ACTION_READ_FILES:
        return acl_allows(acl, CAP_READ_FS, namespace);
    case ACTION_RUN_SESSION:
        return may_run(acl, permission->session, namespace);
    case ACTION_WATCH_SESSION:
        return acl_allows(acl, CAP_SESSION_WATCH, namespace);
    case ACTION_JOIN_SESSION:
        return acl_allows(acl, CAP_SESSION_JOIN, namespace) &&
               may_run(acl, permission->session, namespace);
    }
    return false;
}

bool session_is_own(const struct call *call, const struct session_info *info) {
    const struct principal *principal = call->principal;
    if (*principal->accessor_id || *info->accessor_id)
        return text_equal(principal->accessor_id, info->accessor_id);
    /* Many people may share a certificate, so it counts only while they may run the session. */
    if (call->rights.is_complete && !may_run(call->rights.acl, info, info->namespace))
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
        return call_allows(call, capability, info->namespace);
    return call_allows(call, CAP_SESSION_READ, info->namespace) ||
           call_allows(call, CAP_SESSION_WATCH, info->namespace) ||
           call_allows(call, CAP_SESSION_KILL, info->namespace);
}

struct actor actor_of(const struct call *call, const char *reason) {
    const struct principal *principal = call->principal;
    return (struct actor){principal ? principal->accessor_id : "", principal ? principal->name : "",
                          call->caller.source, reason, call->account.name};
}

char *actor_name(const struct actor *actor) {
    char name[128];
    text_copy(name, sizeof(name),
              *actor->token_name    ? actor->token_name
              : *actor->accessor_id ? actor->accessor_id
                                    : actor->source);
    return xstrdup(name);
}
