/* Finds out whether a session has ended because its task did. A home cannot tell why a task ends,
 * and in Nomad dies with it, so the back end is asked. That hears of it a moment later, for which
 * the callers' last frames and the record wait. */
#include <signal.h>

#include "base/text.h"
#include "gateway/session/keeper_private.h"

#define PATIENCE_MS 1500
#define ASK_AGAIN_MS 100

void inquest_cancel(struct managed_session *session) {
    operation_cancel(&session->inquest.question);
    timer_stop(&session->inquest.pause);
    timer_stop(&session->inquest.deadline);
}

static void conclude(void *ctx) {
    struct managed_session *session = ctx;
    inquest_cancel(session);
    if (session->state == MANAGED_ENDED)
        managed_publish_end(session);
    attachments_release(session);
}

static void ask(void *ctx);

static void on_answer(void *ctx, const char *fate) {
    struct managed_session *session = ctx;
    struct inquest *inquest = &session->inquest;
    inquest->fate = fate;
    if (fate || !inquest->is_patient)
        conclude(session);
    else
        timer_start(&inquest->pause, ASK_AGAIN_MS, ask, session);
}

static void ask(void *ctx) {
    struct managed_session *session = ctx;
    session->backend->ops->find_fate(session->backend, session->info,
                                     grant_principal(session->grant), &session->inquest.question,
                                     on_answer, session);
}

void inquest_open(struct managed_session *session, enum session_ending claim, int64_t exit_code) {
    struct inquest *inquest = &session->inquest;
    bool was_struck = exit_code == 128 + SIGHUP || exit_code == 128 + SIGKILL;
    bool may_be_task =
        claim == ENDING_TASK || claim == ENDING_OTHER || (claim == ENDING_EXITED && was_struck);
    bool has_run = session->state == MANAGED_CONNECTED || session->state == MANAGED_DISCONNECTED;
    if (!may_be_task || !has_run || inquest->was_opened || session->termination ||
        !session->backend->ops->find_fate)
        return;
    inquest->was_opened = true;
    /* orch's supervisors say if the task has ended. Behind a plugin, only their hang-up shows. */
    inquest->is_patient =
        session->info->is_in_nomad || claim == ENDING_TASK || exit_code == 128 + SIGHUP;
    timer_start(&inquest->deadline, PATIENCE_MS, conclude, session);
    timer_start(&inquest->pause, 0, ask, session);
}

bool inquest_is_open(const struct managed_session *session) {
    return timer_is_running(&session->inquest.deadline);
}

/* A recording stops at the end that a shim reports. One that goes on must not gain time by it. */
void inquest_note_data(struct managed_session *session) {
    if (session->state == MANAGED_ENDED && session->info->has_shim &&
        session->info->records_output && inquest_is_open(session))
        timer_start(&session->inquest.deadline, 0, conclude, session);
}
