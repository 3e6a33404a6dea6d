/* Lets callers in: to start a session, to resume it, or to attach to it. */
#include <utlist.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/nomad/recheck.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/node_call.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/session/keeper_private.h"
#include "gateway/session/rights.h"
#include "stream/native.h"

#define MIN_SECRET_BYTES 16

static int check_request(const struct call *call, struct error *err) {
    size_t secret_len = strlen(json_text_at(call->args, "ResumeSecret"));
    if (strlen(json_text_at(call->args, "Reason")) > MAX_REASON_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the reason is over %d bytes", MAX_REASON_BYTES);
    if (secret_len && secret_len < MIN_SECRET_BYTES)
        return error_set(err, ERR_INVALID, "ResumeSecret must have at least %d bytes",
                         MIN_SECRET_BYTES);
    return 0;
}

static json_t *encode_visitor(const struct call *call, enum attach_mode mode, bool resumes) {
    const char *secret = json_text_at(call->args, "ResumeSecret");
    struct actor actor = actor_of(call);
    AUTO_FREE char *name = actor_name(&actor);
    AUTO_FREE char *hash = *secret ? secret_hash(secret) : xstrdup("");
    return record_encode(&participant_type,
                         &(struct participant){mode, name, hash, resumes,
                                               MAX(json_int_at(call->args, "Offset"), 0),
                                               json_int_at(call->args, "Attempt")});
}

static void visit_free(struct visit *visit) {
    DL_DELETE(visit->kept->visits, visit);
    nomad_recheck_stop(visit->recheck);
    free(visit->accessor_id);
    free_later(visit);
}

void kept_cut_visits(struct kept *kept, const struct error *why) {
    while (why && kept->visits)
        bridge_cut(kept->visits->bridge, why);
    /* After a session's end its node closes them, behind output that may still be on its way. */
    for (struct visit *visit; (visit = kept->visits);) {
        bridge_watch(visit->bridge, NULL, NULL);
        visit_free(visit);
    }
}

static void fail_start(struct kept *kept, const struct error *err) {
    text_replace(&kept->info->cause, err->message);
    metrics_count(kept->keeper->server->metrics, COUNT_REFUSALS);
    kept_finish(kept, "refusal");
}

static void on_visit_ended(void *ctx, const struct error *refusal) {
    struct visit *visit = ctx;
    struct kept *kept = visit->kept;
    if (refusal && visit->is_start && !kept->was_begun && session_is_live(kept->info))
        fail_start(kept, refusal);
    visit_free(visit);
}

static void on_guest_lost_access(void *ctx, const char *cause) {
    struct error err;
    error_set(&err, ERR_DENIED, "%s", cause);
    bridge_cut(((struct visit *)ctx)->bridge, &err);
}

static void on_owner_lost_access(void *ctx, const char *cause) {
    kept_condemn(ctx, ERR_DENIED, cause);
}

/* Takes the call's stream. */
static struct visit *visit_new(struct kept *kept, struct call *call, enum attach_mode mode,
                               const char *accessor_id, bool is_owners,
                               struct frame_stream *upstream) {
    struct visit *visit = NEW(struct visit);
    *visit = (struct visit){kept, .mode = mode, .accessor_id = xstrdup(accessor_id),
                            .is_served_locallyers = is_owners};
    visit->bridge = bridge_start(&call->server->bridges, call->frames, upstream, "the node");
    bridge_watch(visit->bridge, on_visit_ended, visit);
    if (kept->info->tty && mode != ATTACH_WATCH)
        bridge_set_terminal(visit->bridge);
    DL_APPEND(kept->visits, visit);
    if (kept->info->in_nomad && !is_owners)
        visit->recheck =
            nomad_recheck_start(call->server, kept->info, json_text_at(call->args, "AuthToken"),
                                false, on_guest_lost_access, visit);
    return visit;
}

static int choose_mode(const struct call *call, const struct session_info *info, bool resumes,
                       enum attach_mode *mode, struct error *err) {
    const char *asked = resumes ? "own" : json_text_at(call->args, "Mode");
    bool is_own = session_is_own(call, info);
    *mode = is_own ? ATTACH_OWN : ATTACH_WATCH;
    for (enum attach_mode each = ATTACH_OWN; *asked && each <= ATTACH_WATCH; each++)
        if (text_equal(asked, attach_mode_name(each)))
            *mode = each;
    if (*asked && !text_equal(asked, attach_mode_name(*mode)))
        return error_set(err, ERR_INVALID, "Mode must be own, write or watch");
    /* Only the keeper has the whole command, so an owner is judged there. */
    bool is_judged_elsewhere = info->in_nomad || !keeper_find(call->server->keeper, info->id);
    bool is_allowed = is_own ? is_judged_elsewhere || session_may_start(call->rights.acl, info)
                             : session_may_attach(call->rights.acl, info, *mode);
    return is_allowed ? 0 : error_denied(err);
}

/* Answers the call, or forwards it, unless this server keeps the session. */
static struct kept *find_kept(struct call *call, const struct session_info *info) {
    struct server *server = call->server;
    struct kept *kept = tree_get(&server->keeper->kept, info->id);
    struct error err;
    /* A session that was lost with its node's link may come back with it. */
    bool may_return = info->state == SESSION_LOST && !info->in_nomad && !*info->kill_cause &&
                      json_bool_at(call->args, "Resume");
    if (!session_is_live(info) && !may_return) {
        session_explain_end(info, &err);
        call_answer(call, (struct answer){.err = &err});
    } else if (kept && kept->verdict) {
        call_answer(call, (struct answer){.err = kept->verdict});
    } else if (info->in_nomad && !kept) {
        if (text_equal(info->keeper_id, server->id) || !view_member(server->view, info->keeper_id))
            call_refuse(call, ERR_GONE, "the session ended with the gateway that ran it");
        else
            forward_to_member(call, info->keeper_id);
    } else if (!info->in_nomad && !node_call_find_link(call, info->node_id)) {
        return NULL;
    } else if (kept && kept->journal) {
        return kept;
    } else if (kept || keeper_expects(server->keeper, info)) {
        call_refuse(call, ERR_UNAVAILABLE, "the node has not reported the session yet");
    } else {
        call_refuse(call, ERR_GONE, "the session has ended: the node no longer has it");
    }
    return NULL;
}

static void on_attach_audited(void *ctx, const struct error *err) {
    struct call *call = ctx;
    call->pending.ctx = call; /* the mark of one whose line is written */
    if (err)
        call_refuse(call, ERR_FAILED, "the audit log cannot be written: %s", err->message);
    else
        call_run_here(call);
}

static void on_attach_cancelled(void *ctx) {
    audit_write_cancel(ctx);
}

/* Returns false if the call will be run again once its line is written. A resume does not wait. */
static bool audit_attach(struct call *call, const struct session_info *info, const char *mode,
                         bool resumes) {
    struct actor actor = actor_of(call);
    if (call->pending.ctx == call)
        return true;
    call->pending.ctx = audit_write(
        call->server->audit,
        &(struct audit_event){"attach", info, &actor, .mode = resumes ? "resume" : mode},
        resumes ? NULL : on_attach_audited, call);
    call->pending.cancel = on_attach_cancelled;
    return resumes;
}

static void attach(struct call *call, const struct session_info *info, bool resumes) {
    struct server *server = call->server;
    struct error err;
    enum attach_mode mode;
    if (check_request(call, &err) < 0 || choose_mode(call, info, resumes, &mode, &err) < 0) {
        call_answer(call, (struct answer){.err = &err});
        return;
    }
    if (!resumes && audit_check_share(server->audit, call->account.name, &err) < 0) {
        call_answer(call, (struct answer){.err = &err});
        return;
    }
    struct kept *kept = find_kept(call, info);
    if (!kept || !audit_attach(call, info, attach_mode_name(mode), resumes))
        return;
    struct actor actor = actor_of(call);
    metrics_count(server->metrics, resumes ? COUNT_RESUMES : COUNT_ATTACHES);
    json_auto_t *request =
        json_pack("{ss so}", "SessionID", info->id, "Visitor", encode_visitor(call, mode, resumes));
    struct frame_stream *ends[2];
    if (info->in_nomad) {
        frame_stream_pair(ends);
        sessions_attach(&server->keeper->hosted, request, ends[1]);
    } else {
        ends[0] = frame_stream_call(call->node_link, ATTACH_METHOD, request);
    }
    visit_new(kept, call, mode, actor.accessor_id, session_is_own(call, info), ends[0]);
    call_answer(call, (struct answer){0});
    revoke_check(kept);
}

void keeper_attach(struct call *call) {
    attach(call, call->session, json_bool_at(call->args, "Resume"));
}

static struct call *stop_starting(struct kept *kept) {
    json_decref(TAKE(kept->request));
    audit_write_cancel(TAKE(kept->audit));
    return TAKE(kept->starting);
}

static void on_start_cancelled(void *ctx) {
    struct kept *kept = ctx;
    stop_starting(kept);
    text_replace(&kept->info->cause, "the caller left before the command started");
    kept_finish(kept, "end");
}

static void on_start_audited(void *ctx, const struct error *failure) {
    struct kept *kept = ctx;
    kept->audit = NULL;
    json_auto_t *request = json_incref(kept->request);
    struct call *call = stop_starting(kept);
    struct error err;
    if (failure)
        error_set(&err, ERR_FAILED, "the audit log cannot be written: %s", failure->message);
    kept_await_journal(kept);
    struct frame_stream *owner = failure ? NULL : kept->begin(call, request, &err);
    if (!owner) {
        fail_start(kept, &err);
        frame_stream_fail(call->frames, &err);
        call_answer(call, (struct answer){0});
        return;
    }
    metrics_count(call->server->metrics, COUNT_SESSIONS_STARTED);
    visit_new(kept, call, ATTACH_OWN, kept->info->accessor_id, true, owner)->is_start = true;
    if (kept->info->in_nomad)
        kept->recheck =
            nomad_recheck_start(call->server, kept->info, json_text_at(call->args, "AuthToken"),
                                true, on_owner_lost_access, kept);
    kept_changed(kept);
    call_answer(call, (struct answer){0});
}

static void describe_caller(struct session_info *info, const struct call *call) {
    struct actor actor = actor_of(call);
    text_replace(&info->accessor_id, actor.accessor_id);
    text_replace(&info->token_name, actor.token_name);
    text_replace(&info->peer, *actor.accessor_id ? "" : call->origin.name);
    text_replace(&info->source, actor.source);
    text_replace(&info->reason, actor.reason);
    text_replace(&info->region, call->region);
}

static void describe_command(struct session_info *info, const struct exec_spec *spec,
                             const struct recording_config *recording) {
    VEC_EACH (char, argument, &spec->command)
        strings_add(&info->command, argument);
    VEC_EACH (char, frames, &spec->ports)
        strings_add(&info->command, frames);
    if (*spec->target)
        strings_add(&info->command, spec->target);
    info->kind = spec->kind;
    info->tty = spec->tty;
    info->is_plain = exec_spec_is_plain(spec);
    text_replace(&info->user, spec->user);
    text_replace(&info->term, spec->term);
    info->rows = spec->rows ? spec->rows : 24;
    info->columns = spec->columns ? spec->columns : 80;
    info->records_output = spec->tty ? recording->terminals : recording->pipes;
    info->records_input = info->records_output && recording->input;
    info->start_time_ns = clock_now_ns();
}

/* A caller who does not know whether a start arrived sends it again. */
static bool repeats_start(struct call *call, const char *id) {
    const struct session_info *known = keeper_find(call->server->keeper, id);
    known = known ? known : view_session(call->server->view, id);
    if (known && text_equal(known->region, call->region) && session_is_own(call, known) &&
        *json_text_at(call->args, "ResumeSecret"))
        attach(call, known, true);
    else if (known)
        call_refuse(call, ERR_CONFLICT, "session %s exists", id);
    return known;
}

void keeper_start(struct call *call, struct session_info *info, const struct exec_spec *spec,
                  session_begin_fn *begin) {
    const struct server_config *config = call->server->config;
    CLEANUP(session_info_freep) struct session_info *own = info;
    const char *chosen_id = json_text_at(call->args, "SessionID");
    struct error err;
    call->pending.cancel = NULL;
    if (check_request(call, &err) < 0 ||
        (*chosen_id && !id_is_valid(chosen_id) &&
         error_set(&err, ERR_INVALID, "SessionID must be a UUID"))) {
        call_answer(call, (struct answer){.err = &err});
        return;
    }
    if (repeats_start(call, chosen_id))
        return;
    free(own->id);
    own->id = *chosen_id ? xstrdup(chosen_id) : id_new();
    if (keeper_expects(call->server->keeper, own)) {
        /* A start that is sent again: the node has the session, so its command has run. */
        call_refuse(call, ERR_UNKNOWN_OUTCOME, "the node has not reported the session yet");
        return;
    }
    describe_caller(own, call);
    describe_command(own, spec, &config->recording);
    if (keeper_check_room(call->server->keeper, own, &err) < 0 ||
        audit_check_share(call->server->audit, session_account(own), &err) < 0) {
        call_answer(call, (struct answer){.err = &err});
        return;
    }
    struct actor actor = actor_of(call);
    AUTO_FREE char *name = actor_name(&actor);
    strings_adopt(&own->attached, xasprintf("%s (%s)", name, attach_mode_name(ATTACH_OWN)));

    struct kept *kept = kept_new(call->server->keeper, TAKE(own));
    kept->starting = call;
    kept->begin = begin;
    /* Built anew, so that neither the token nor a forged grant reaches the node. */
    kept->request = record_encode(&exec_spec_type, spec);
    json_object_set_new(kept->request, "Session", record_encode(&session_info_type, info));
    json_object_set_new(kept->request, "Terms",
                        record_encode(&session_terms_type, &config->session_terms));
    json_object_set_new(kept->request, "Visitor", encode_visitor(call, ATTACH_OWN, false));
    kept->audit = audit_write(call->server->audit, &(struct audit_event){.name = "start", info},
                              on_start_audited, kept);
    call->pending.cancel = on_start_cancelled;
    call->pending.ctx = kept;
}

void keeper_note_refusal(const struct call *call, const struct error *err) {
    /* A caller who is reconnecting tries many times. */
    if (err->code >= ERR_UNAVAILABLE && json_int_at(call->args, "Attempt"))
        return;
    struct error ignored;
    CLEANUP(session_info_freep) struct session_info *info = record_new(&session_info_type);
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = record_decode(&exec_spec_type, call->args, &ignored);
    describe_caller(info, call);
    if (spec)
        describe_command(info, spec, &(struct recording_config){0});
    text_replace(&info->id, json_text_at(call->args, "SessionID"));
    text_replace(&info->namespace, call->namespace);
    text_replace(&info->job_id, json_text_at(call->args, "JobID"));
    text_replace(&info->alloc_id, json_text_at(call->args, "AllocID"));
    text_replace(&info->task, json_text_at(call->args, "Task"));
    metrics_count(call->server->metrics, COUNT_REFUSALS);
    struct actor actor = actor_of(call);
    audit_write(call->server->audit,
                &(struct audit_event){"refusal", info, &actor, .cause = err->message}, NULL, NULL);
}
