/* Callers' connections to a managed session: the one that starts it, and those that come later. */
#include <utlist.h>

#include "base/process_limits.h"
#include "base/text.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/members.h"
#include "gateway/core/metrics.h"
#include "gateway/session/endpoints.h"
#include "gateway/session/keeper_private.h"
#include "gateway/session/rights.h"
#include "gateway/session/sftp_audit.h"

enum attachment_state {
    ATTACHMENT_AUDITING, /* its call waits for its line in the audit log */
    ATTACHMENT_WAITING,  /* and then for the home to be made, or reached again */
    ATTACHMENT_BRIDGED,
};

struct managed_attachment {
    struct managed_session *session;
    struct managed_attachment *prev, *next;
    enum attachment_state state;
    struct participant *who;
    bool starts_session;
    bool is_guest;             /* not by the owner's rights, whatever its mode */
    enum session_ending claim; /* what the home has told it of the end */
    struct exec_spec spec;     /* if it does; borrows from the call */
    struct grant *grant;       /* beside the session's, which may move to another token */
    struct call *call;         /* until it is bridged */
    struct audit_write *line;
    struct operation preparation;
    struct bridge *bridge; /* once it is bridged */
};

static void on_caller_left(void *ctx);
static void on_revoked(void *ctx, const struct error *why);
static void on_suspended(void *ctx, bool is_suspended);

static bool is_guest(const struct call *call) {
    return call->permission.action != ACTION_RUN_SESSION;
}

static struct managed_attachment *attachment_new(struct managed_session *session, struct call *call,
                                                 const struct participant *who) {
    static const struct grant_events events = {on_revoked, .on_suspended = on_suspended};
    struct managed_attachment *attachment = NEW(struct managed_attachment);
    *attachment = (struct managed_attachment){session, .who = record_copy(&participant_type, who),
                                              .is_guest = is_guest(call), .claim = ENDING_EXITED,
                                              .call = call};
    attachment->grant =
        grant_new(session->backend, call->principal,
                  &(struct permission){call->permission.action, .session = session->info}, &events,
                  attachment);
    DL_APPEND(session->attachments, attachment);
    call->pending = (struct operation){on_caller_left, attachment};
    return attachment;
}

/* A session that has ended stays open for a while if an attachment is suspended. */
static void settle_if_ended(struct managed_session *session) {
    if (session->state == MANAGED_ENDED)
        managed_settle(session);
}

static bool is_bridged_owner(const struct managed_attachment *attachment) {
    return attachment->state == ATTACHMENT_BRIDGED && attachment->who->mode == ATTACH_OWN;
}

static void attachment_free(struct managed_attachment *attachment) {
    struct managed_session *session = attachment->session;
    settle_if_ended(session);
    DL_DELETE(session->attachments, attachment);
    if (session->witness && is_bridged_owner(attachment))
        witness_owner_left(session->witness);
    if (attachment->state == ATTACHMENT_BRIDGED && !is_bridged_owner(attachment))
        recording_note_guest(session, attachment->who, false);
    operation_cancel(&attachment->preparation);
    audit_write_cancel(attachment->line);
    grant_free(attachment->grant);
    participant_freep(&attachment->who);
    free_later(attachment);
}

/* The start line is closed by a refusal line, which is the only one that the call gets. */
static void fail_start(struct managed_session *session, const struct error *err) {
    text_replace(&session->info->cause, err->message);
    metrics_count(session->keeper->server->metrics, COUNT_REFUSALS);
    managed_finish(session, SESSION_ENDED, "refusal");
}

static void cut(struct managed_attachment *attachment, const struct error *why) {
    struct managed_session *session = attachment->session;
    struct call *call = attachment->call;
    if (attachment->state == ATTACHMENT_BRIDGED) {
        bridge_cut(attachment->bridge, why);
        return;
    }
    bool is_start = attachment->starts_session;
    attachment_free(attachment);
    if (!is_start) {
        call_fail(call, why);
        return;
    }
    if (session->state < MANAGED_ENDED)
        fail_start(session, why);
    frame_stream_fail(call->frames, why);
    call_answer(call, (struct answer){0});
}

/* A denial of the owner would read as the guest's own. The rest is in the session's record, which
 * every guest may read. */
static struct error as_told_to(bool to_guest, const struct managed_session *session,
                               const struct error *why) {
    struct error told = *why;
    if (!to_guest || why->code != ERR_DENIED)
        return told;
    if (!session->termination && timer_is_running(&session->next_login))
        error_set(&told, ERR_CONFLICT, AWAITS_LOGIN);
    else
        error_set(&told, ERR_GONE, "the owner's %s", why->message);
    return told;
}

void attachments_cut(struct managed_session *session, const struct error *why) {
    for (struct managed_attachment *each; (each = session->attachments);) {
        if (why) {
            struct error told = as_told_to(each->is_guest, session, why);
            cut(each, &told);
            continue;
        }
        if (each->state != ATTACHMENT_BRIDGED) {
            cut(each, &(struct error){ERR_GONE, "the session has ended"});
            continue;
        }
        /* The home closes the bridge itself, behind output that may still be on its way. */
        bridge_watch(each->bridge, NULL, NULL);
        attachment_free(each);
    }
}

void attachments_end(struct managed_session *session, enum session_ending ending,
                     const struct error *why) {
    for (struct managed_attachment *each; (each = session->attachments);) {
        struct error told = as_told_to(each->is_guest, session, why);
        if (each->state == ATTACHMENT_BRIDGED)
            bridge_notify(each->bridge, ending_notice(ending, told.message));
        cut(each, &told);
    }
}

void attachments_release(struct managed_session *session) {
    for (struct managed_attachment *each = session->attachments, *next; each; each = next) {
        next = each->next;
        if (each->state == ATTACHMENT_BRIDGED)
            bridge_release(each->bridge);
    }
}

static bool awaits_verdict(const struct managed_attachment *attachment) {
    const struct grant *owners = attachment->session->grant;
    return (owners && grant_is_suspended(owners)) || grant_is_suspended(attachment->grant);
}

bool attachments_are_suspended(const struct managed_session *session) {
    for (const struct managed_attachment *each = session->attachments; each; each = each->next)
        if (awaits_verdict(each))
            return true;
    return false;
}

bool attachments_can_resume(const struct managed_session *session) {
    for (const struct managed_attachment *each = session->attachments; each; each = each->next)
        if (each->who->mode != ATTACH_WATCH &&
            !(each->who->mode == ATTACH_OWN && *each->who->secret_hash))
            return false;
    return true;
}

static void follow_grants(const struct managed_attachment *attachment) {
    if (attachment->state == ATTACHMENT_BRIDGED)
        bridge_suspend(attachment->bridge, awaits_verdict(attachment));
    settle_if_ended(attachment->session);
}

void attachments_follow_grants(struct managed_session *session) {
    for (struct managed_attachment *each = session->attachments; each; each = each->next)
        follow_grants(each);
}

static void on_revoked(void *ctx, const struct error *why) {
    cut(ctx, why);
}

static void on_suspended(void *ctx, bool is_suspended) {
    follow_grants(ctx);
}

static void on_bridge_ended(void *ctx, const struct error *refusal) {
    struct managed_attachment *attachment = ctx;
    if (refusal && attachment->starts_session && attachment->session->state == MANAGED_STARTING)
        fail_start(attachment->session, refusal);
    attachment_free(attachment);
}

static void on_caller_left(void *ctx) {
    struct managed_attachment *attachment = ctx;
    struct managed_session *session = attachment->session;
    if (attachment->starts_session) {
        text_replace(&session->info->cause, "the caller left before the command started");
        session->info->ending = ENDING_LEFT;
        managed_finish(session, SESSION_ENDED, "end");
    }
    attachment_free(attachment);
}

static struct session_start start_of(const struct managed_attachment *attachment) {
    const struct session_request *request = attachment->call->request;
    return (struct session_start){attachment->session->info, &attachment->spec, attachment->who,
                                  request->allows_restart};
}

static struct frame_stream *reach_home(struct managed_attachment *attachment, struct error *err) {
    struct managed_session *session = attachment->session;
    const struct backend_ops *backend = session->backend->ops;
    if (!attachment->starts_session)
        return backend->attach(attachment->call, session->info, attachment->who, err);
    managed_move(session, MANAGED_STARTING);
    journal_await(session);
    if (session->info->has_shim)
        recording_open(session);
    managed_changed(session);
    struct session_start start = start_of(attachment);
    return backend->start(attachment->call, &start, err);
}

static void on_relayed(void *ctx, const struct frame *frame, bool is_from_caller) {
    struct managed_attachment *attachment = ctx;
    recording_see(attachment->session, attachment->who, frame, is_from_caller);
    if (frame->type == FRAME_DATA && (is_from_caller || is_bridged_owner(attachment)))
        inquest_note_data(attachment->session);
    if (is_from_caller || frame->type != FRAME_NOTICE)
        return;
    struct error ignored;
    json_auto_t *fields = frame_fields(frame, &ignored);
    for (enum session_ending each = ENDING_LEFT; each < ENDING_OTHER; each++)
        if (text_equal(json_text_at(fields, "Ending"), session_ending_name(each)))
            attachment->claim = each;
}

/* An exit keeps its status, so that scripts see what the command did. */
static bool may_pass_end(void *ctx, struct frame *last) {
    const struct managed_attachment *attachment = ctx;
    struct managed_session *session = attachment->session;
    bool is_exit = last->type == FRAME_EXIT;
    if (!is_exit && last->code != ERR_FAILED)
        return true;
    bool is_unexplained = !is_exit && attachment->claim == ENDING_EXITED;
    inquest_open(session, is_unexplained ? ENDING_OTHER : attachment->claim,
                 is_exit ? last->code : NO_EXIT_CODE);
    const char *fate = session->inquest.fate;
    if (fate)
        bridge_notify(attachment->bridge, ending_notice(ENDING_TASK, fate));
    if (fate && !is_exit)
        last->data = span_of_text(fate);
    return !inquest_is_open(session);
}

static void bridge_to_home(void *ctx, const struct error *failure) {
    struct managed_attachment *attachment = ctx;
    struct managed_session *session = attachment->session;
    struct call *call = attachment->call;
    struct error err;
    struct frame_stream *home = failure ? NULL : reach_home(attachment, &err);
    if (!home) {
        cut(attachment, failure ? failure : &err);
        return;
    }
    if (session->info->kind == EXEC_SFTP)
        home = frame_stream_sftp_audited(call->server, session->info, home,
                                         attachment->starts_session);
    metrics_count(call->server->metrics, attachment->starts_session ? COUNT_SESSIONS_STARTED
                                         : attachment->who->resumes ? COUNT_RESUMES
                                                                    : COUNT_ATTACHES);
    attachment->state = ATTACHMENT_BRIDGED;
    attachment->call = NULL;
    attachment->bridge =
        bridge_start(&call->server->bridges, call->frames, home, home_name(session->info));
    bridge_watch(attachment->bridge, on_bridge_ended, attachment);
    bridge_tap(attachment->bridge, on_relayed);
    bridge_gate(attachment->bridge, may_pass_end);
    if (!is_bridged_owner(attachment)) {
        recording_note_guest(session, attachment->who, true);
    } else if (session->witness) {
        if (!attachment->starts_session)
            witness_expect_replay(session->witness);
        witness_owner_came(session->witness, attachment->who);
    }
    follow_grants(attachment);
    call_answer(call, (struct answer){0});
}

void attachments_proceed(struct managed_session *session) {
    for (struct managed_attachment *each = session->attachments, *next; each; each = next) {
        next = each->next;
        if (each->state == ATTACHMENT_WAITING && !each->starts_session)
            bridge_to_home(each, NULL);
    }
}

static void on_audited(void *ctx, const struct error *failure) {
    struct managed_attachment *attachment = ctx;
    struct managed_session *session = attachment->session;
    struct backend *backend = session->backend;
    struct session_start start = start_of(attachment);
    struct error err;
    attachment->line = NULL;
    attachment->state = ATTACHMENT_WAITING;
    if (failure) {
        error_set(&err, ERR_FAILED, "the audit log cannot be written: %s", failure->message);
        cut(attachment, &err);
    } else if (attachment->starts_session && backend->ops->make_home) {
        backend->ops->make_home(attachment->call, &start, &attachment->preparation, bridge_to_home,
                                attachment);
    } else if (session->info->has_shim) {
        backend->ops->reach_shim(backend, session->info, attachment->call->principal,
                                 attachment->call->permission.action == ACTION_RUN_SESSION);
        if (session->state == MANAGED_CONNECTED)
            bridge_to_home(attachment, NULL);
    } else {
        bridge_to_home(attachment, NULL);
    }
}

static void await_audit(struct managed_attachment *attachment, const struct audit_event *event) {
    attachment->line = audit_write(attachment->call->server->audit, event, on_audited, attachment);
}

static int check_attach(struct call *call, const struct managed_session *session,
                        const struct participant *who, struct error *err) {
    if (session && session->end_event)
        return error_set(err, ERR_UNAVAILABLE, "the session is ending");
    if (session && session->state == MANAGED_ENDED)
        return session_explain_end(session->info, err);
    if (session && session->termination) {
        *err = as_told_to(is_guest(call), session, session->termination);
        return -1;
    }
    if (session && timer_is_running(&session->next_login) && is_guest(call))
        return error_set(err, ERR_CONFLICT, AWAITS_LOGIN);
    bool can_wait = session && session->info->has_shim && session->state == MANAGED_DISCONNECTED;
    if (!session || (session->state != MANAGED_CONNECTED && !can_wait))
        return error_set(err, ERR_UNAVAILABLE, "%s has not reported the session yet",
                         session ? home_name(session->info) : "its home");
    return who->resumes ? 0 : audit_check_share(call->server->audit, call->account.name, err);
}

/* A node brings its sessions to their next keeper, but a shim waits to be found. */
static struct managed_session *find_or_adopt(const struct call *call) {
    struct keeper *keeper = call->server->keeper;
    const char *id = call->target->session_id;
    const struct session_info *stored = view_session(call->server->view, id);
    if (!keeper_find(keeper, id) && stored && stored->has_shim && session_is_live(stored))
        keeper_adopt(keeper, call->backend, record_copy(&session_info_type, stored));
    return tree_get(&keeper->sessions, id);
}

void keeper_attach(struct call *call, const struct participant *who, const char *reason) {
    struct managed_session *session = find_or_adopt(call);
    struct error err;
    if (check_attach(call, session, who, &err) < 0) {
        /* A kill that is pending can be carried out with this token. */
        if (session && session->info->has_shim && session->state == MANAGED_DISCONNECTED)
            call->backend->ops->reach_shim(call->backend, session->info, call->principal,
                                           call->permission.action == ACTION_RUN_SESSION);
        call_fail(call, &err);
        return;
    }
    /* A person's session follows the token with which they take it back. */
    bool has_new_token = !text_equal(call->principal->accessor_id, session->info->accessor_id) &&
                         (who->mode == ATTACH_OWN || timer_is_running(&session->next_login));
    if (call->permission.action == ACTION_RUN_SESSION && (!session->grant || has_new_token))
        tenure_grant(session, call->principal);
    struct managed_attachment *attachment = attachment_new(session, call, who);
    struct actor actor = actor_of(call, reason);
    struct audit_event event = {"attach", session->info, &actor,
                                .mode = who->resumes ? "resume" : attach_mode_name(who->mode)};
    if (!who->resumes) {
        await_audit(attachment, &event);
        return;
    }
    /* A resume does not wait, so that running sessions outlast a full disk. */
    audit_write(call->server->audit, &event, NULL, NULL);
    on_audited(attachment, NULL);
}

static bool is_at_limit(const struct tree *tallies, const char *key, int64_t limit) {
    const size_t *count = tree_get(tallies, key);
    return limit && count && *count >= (size_t)limit;
}

/* Only for a new session: one that moves here from another server is always taken. */
static int check_quotas(const struct keeper *keeper, const struct session_info *info,
                        struct error *err) {
    struct server *server = keeper->server;
    const struct session_limits *limits = &server->config->session_limits;
    if (is_at_limit(&keeper->live_by_account, session_account(info), limits->per_token))
        return error_set(err, ERR_FULL, "too many live sessions %s: sessions.max_per_token is %jd",
                         *info->person        ? "of this person"
                         : *info->accessor_id ? "with this token"
                                              : "with no token",
                         (intmax_t)limits->per_token);
    if (is_at_limit(&keeper->live_by_node, info->node_id, limits->per_node))
        return error_set(err, ERR_FULL,
                         "too many live sessions on this node: sessions.max_per_node is %jd",
                         (intmax_t)limits->per_node);
    if (recordings_check_space(server->recordings, info, err) < 0 ||
        descriptors_check(DESCRIPTORS_RESERVED_FROM_WORK, "the server", err) < 0)
        return -1;
    return audit_check_share(server->audit, session_account(info), err);
}

/* A server that does not know a stored session's kind cannot start. */
static int check_kind(struct view *view, enum exec_kind kind, struct error *err) {
    if (kind != EXEC_SFTP && kind != EXEC_LISTEN)
        return 0;
    return members_check_protocol(view, SSH_SERVER_PROTOCOL,
                                  kind == EXEC_SFTP ? "SFTP" : "listening in a task", err);
}

void keeper_start(struct call *call, const struct exec_spec *spec,
                  const struct participant *owner) {
    struct keeper *keeper = call->server->keeper;
    struct session_info *info = call->new_session;
    struct error err;
    if (check_kind(call->server->view, info->kind, &err) < 0 ||
        call->backend->ops->prepare_start(call, &(struct session_start){info, spec, .owner = owner},
                                          &err) < 0 ||
        check_quotas(keeper, info, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    strings_adopt(&info->attached,
                  xasprintf("%s (%s)", owner->name, attach_mode_name(owner->mode)));
    /* This claims the ID, before the back end hears of it. */
    struct managed_session *session =
        managed_new(keeper, call->backend, TAKE(call->new_session), MANAGED_PREPARING);
    tenure_grant(session, call->principal);
    struct managed_attachment *attachment = attachment_new(session, call, owner);
    marks_assume_typist(&session->marks, owner);
    attachment->starts_session = true;
    attachment->spec = *spec;
    await_audit(attachment, &(struct audit_event){.name = "start", info});
}
