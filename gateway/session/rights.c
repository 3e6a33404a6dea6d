#include "gateway/session/rights.h"

#include "base/text.h"
#include "home/frame.h"

bool exec_spec_is_plain(const struct exec_spec *spec) {
    return spec->kind == EXEC_COMMAND && !spec->tty && !spec->env.count && !*spec->workdir &&
           !*spec->user;
}

bool session_may_start(const struct acl *acl, const struct session_info *info) {
    if (*info->user && !acl_allows(acl, CAP_ALLOC_EXEC_AS, info->namespace))
        return false;
    if (info->reaches_host && !acl_allows(acl, CAP_ALLOC_NODE_EXEC, info->namespace))
        return false;
    if (info->kind == EXEC_FORWARD)
        return acl_allows(acl, CAP_ALLOC_PORT_FORWARD, info->namespace);
    return acl_allows(acl, CAP_ALLOC_EXEC, info->namespace) ||
           (info->is_plain && acl_allows_command(acl, info->namespace, &info->command));
}

bool session_may_attach(const struct acl *acl, const struct session_info *info,
                        enum attach_mode mode) {
    if (mode == ATTACH_WATCH)
        return acl_allows(acl, CAP_SESSION_WATCH, info->namespace);
    return mode == ATTACH_WRITE && acl_allows(acl, CAP_SESSION_JOIN, info->namespace) &&
           session_may_start(acl, info);
}

/* The session's home checks the secret. */
static bool resumes_with_secret(const struct call *call, const struct session_info *info) {
    return call->frames && *json_text_at(call->args, "ResumeSecret") &&
           text_equal(json_text_at(call->args, "SessionID"), info->id) &&
           (json_bool_at(call->args, "Resume") || text_equal(call->endpoint->method, EXEC_METHOD));
}

bool session_is_own(const struct call *call, const struct session_info *info) {
    if (call->rights.token)
        return text_equal(call->rights.token->accessor_id, info->accessor_id);
    if (*info->accessor_id || !(info->in_nomad || session_may_start(call->rights.acl, info)))
        return false;
    /* With ACLs off, whoever is admitted may do everything with any session. */
    return (*info->peer ? text_equal(info->peer, call->origin.name)
                        : acl_allows(call->rights.acl, CAP_MANAGEMENT, "")) ||
           resumes_with_secret(call, info);
}

bool session_allows(const struct call *call, const struct session_info *info,
                    enum capability capability) {
    const struct acl *acl = call->rights.acl;
    if (!text_equal(call->region, info->region))
        return false;
    if (session_is_own(call, info))
        return true;
    if (capability != CAP_NONE)
        return acl_allows(acl, capability, info->namespace);
    return acl_allows(acl, CAP_SESSION_READ, info->namespace) ||
           acl_allows(acl, CAP_SESSION_WATCH, info->namespace) ||
           acl_allows(acl, CAP_SESSION_KILL, info->namespace);
}

struct actor actor_of(const struct call *call) {
    const struct token *token = call->rights.token;
    return (struct actor){token ? token->accessor_id : "", token ? token->name : "", call->source,
                          json_text_at(call->args, "Reason"), call->account.name};
}

char *actor_name(const struct actor *actor) {
    char name[128];
    text_copy(name, sizeof(name),
              *actor->token_name    ? actor->token_name
              : *actor->accessor_id ? actor->accessor_id
                                    : actor->source);
    return xstrdup(name);
}
