/* For how long a session's owner may keep it: by their token, and by their access request. */
#include "base/clock.h"
#include "base/text.h"
#include "gateway/requests/rights.h"
#include "gateway/session/keeper_private.h"
#include "gateway/session/rights.h"

#define REQUEST_CHECK_MS 250

static void take_away(struct managed_session *session, const struct error *why) {
    managed_terminate(session, why);
    attachments_cut(session, why); /* a session that has ended may still have output on its way */
}

static void on_no_login(void *ctx) {
    take_away(ctx, &(struct error){ERR_DENIED, "access was lost: the token expired"});
}

/* A login's token expires in the midst of work. Nobody is let in until the person has another. */
static void on_revoked(void *ctx, const struct error *why) {
    struct managed_session *session = ctx;
    const struct session_info *info = session->info;
    int64_t grace_ns = session->keeper->server->config->session_terms.resume_grace_ns;
    if (!*info->person || !info->tty || !grace_ns || !grant_has_expired(session->grant)) {
        take_away(session, why);
        return;
    }
    struct error err;
    AUTO_FREE char *grace = duration_format(grace_ns);
    error_set(&err, ERR_DENIED,
              "%s. The terminal waits %s for its owner to run orch login, and then orch session "
              "attach %.8s",
              why->message, grace, info->id);
    timer_start(&session->next_login, (uint64_t)(grace_ns / MILLISECOND_NS), on_no_login, session);
    attachments_cut(session, &err);
}

static void on_suspended(void *ctx, bool is_suspended) {
    attachments_follow_grants(ctx);
}

void tenure_grant(struct managed_session *session, const struct principal *owner) {
    static const struct grant_events events = {on_revoked, .on_suspended = on_suspended};
    struct session_info *info = session->info;
    timer_stop(&session->next_login);
    grant_free(session->grant);
    session->grant =
        grant_new(session->backend, owner,
                  &(struct permission){ACTION_RUN_SESSION, .session = info}, &events, session);
    if (text_equal(info->accessor_id, owner->accessor_id))
        return;
    /* The next keeper must judge this token, not the one that started the session. */
    text_replace(&info->accessor_id, owner->accessor_id);
    text_replace(&info->token_name, owner->name);
    managed_changed(session);
}

/* This needs no token, so it holds while the owner is away too. */
static void check_request(void *ctx) {
    struct managed_session *session = ctx;
    const char *id = session->info->access_request_id;
    const struct access_request *request = view_access_request(session->keeper->server->view, id);
    if (access_request_holds(session->keeper->server, request)) {
        timer_start(&session->request_end, REQUEST_CHECK_MS, check_request, session);
        return;
    }
    struct error why;
    error_set(&why, ERR_DENIED, "access was lost: access request %.8s %s", id,
              !request                            ? "is gone"
              : request->state == REQUEST_REVOKED ? "was revoked"
              : access_request_is_in_force(request, clock_now_ns())
                  ? "cannot be checked, as the store is unreachable"
                  : "ran out");
    take_away(session, &why);
}

void tenure_follow_request(struct managed_session *session) {
    if (*session->info->access_request_id)
        timer_start(&session->request_end, 0, check_request, session);
}

void tenure_end(struct managed_session *session) {
    grant_free(session->grant);
    timer_stop(&session->next_login);
    timer_stop(&session->request_end);
}
