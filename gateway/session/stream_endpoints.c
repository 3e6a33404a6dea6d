/* The streams that users open: to start a session, to attach to one, and to read a log. */
#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/access/revoker.h"
#include "gateway/audit/archive/archive.h"
#include "gateway/core/metrics.h"
#include "gateway/session/endpoints.h"
#include "gateway/session/keeper.h"
#include "gateway/session/rights.h"
#include "stream/log_feed.h"

#define MIN_SECRET_BYTES 16

static const struct field request_fields[] = {
    EXEC_SPEC_FIELDS,
    FIELD(session_request, task, "Task", FIELD_STRING),
    FIELD(session_request, action, "Action", FIELD_STRING),
    FIELD(session_request, group, "Group", FIELD_STRING),
    FIELD(session_request, reason, "Reason", FIELD_STRING),
    FIELD(session_request, mode, "Mode", FIELD_STRING),
    FIELD(session_request, resume_secret, "ResumeSecret", FIELD_STRING),
    FIELD(session_request, resumes, "Resume", FIELD_BOOL),
    FIELD(session_request, splits, "Split", FIELD_BOOL),
    FIELD(session_request, wants_toolbox, "Toolbox", FIELD_BOOL),
    FIELD(session_request, allows_restart, "AllowRestart", FIELD_BOOL),
    FIELD(session_request, offset, "Offset", FIELD_INT),
    FIELD(session_request, attempt, "Attempt", FIELD_INT),
};
const struct record_type session_request_type = RECORD_TYPE(session_request, request_fields);

static int check_request(const struct session_request *request, struct error *err) {
    size_t secret_len = strlen(request->resume_secret);
    if (strlen(request->reason) > MAX_REASON_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the reason is over %d bytes", MAX_REASON_BYTES);
    if (secret_len && secret_len < MIN_SECRET_BYTES)
        return error_set(err, ERR_INVALID, "ResumeSecret must have at least %d bytes",
                         MIN_SECRET_BYTES);
    return 0;
}

static bool wants_toolbox(const struct session_request *request) {
    return request->wants_toolbox || request->spec.kind == EXEC_TOOLBOX;
}

/* The session that a call asks for, as far as the request tells. */
static struct session_info *describe_request(const struct call *call,
                                             const struct session_request *request) {
    const struct exec_spec *spec = &request->spec;
    struct actor actor = actor_of(call, request->reason);
    struct session_info *info = record_new(&session_info_type);
    text_replace(&info->id, call->options->session_id);
    text_replace(&info->accessor_id, actor.accessor_id);
    text_replace(&info->token_name, actor.token_name);
    text_replace(&info->person, actor.person);
    text_replace(&info->person_name, actor.person_name);
    text_replace(&info->peer, *actor.accessor_id ? "" : call->caller.origin.name);
    text_replace(&info->source, actor.source);
    text_replace(&info->reason, actor.reason);
    text_replace(&info->region, call->region);
    text_replace(&info->namespace, call->namespace);
    text_replace(&info->job_id, call->options->job_id);
    text_replace(&info->alloc_id, call->options->alloc_id);
    text_replace(&info->task, request->task);
    text_replace(&info->action, request->action);
    if (!*request->action) /* as in Nomad, the caller's command is then ignored */
        VEC_EACH (char, argument, spec->ports.count ? &spec->ports : &spec->command)
            strings_add(&info->command, argument);
    if (*spec->target)
        strings_add(&info->command, spec->target);
    info->kind = spec->kind == EXEC_TOOLBOX ? EXEC_COMMAND : spec->kind;
    info->has_toolbox = wants_toolbox(request);
    info->tty = spec->tty;
    /* Whether it keeps its terminal is for session_fit_to_rights to say. */
    info->is_plain = spec->kind == EXEC_COMMAND && !info->has_toolbox && !*request->action &&
                     !spec->env.count && !*spec->workdir && !*spec->user;
    text_replace(&info->user, spec->user);
    text_replace(&info->term, spec->term);
    info->rows = spec->rows ? spec->rows : DEFAULT_ROWS;
    info->columns = spec->columns ? spec->columns : DEFAULT_COLUMNS;
    info->start_time_ns = clock_now_ns();
    return info;
}

void audit_refusal(const struct call *call, const struct error *err) {
    const struct session_request *request = call->request;
    /* A caller who is reconnecting tries many times. */
    if (err->code >= ERR_UNAVAILABLE && request->attempt)
        return;
    CLEANUP(session_info_freep) struct session_info *info = describe_request(call, request);
    struct actor actor = actor_of(call, request->reason);
    metrics_count(call->server->metrics, COUNT_REFUSALS);
    audit_write(call->server->audit,
                &(struct audit_event){"refusal", info, &actor, .cause = err->message}, NULL, NULL);
}

/* Attaching. */

static bool resumes(const struct call *call) {
    const struct session_request *request = call->request;
    return request->resumes || call->resumed_session_id;
}

static int aim_attach(struct call *call, struct aim *aim, struct error *err) {
    const struct session_request *request = call->request;
    aim->kind = AIM_AT_SESSION;
    if (request->resumes && *request->resume_secret)
        call->resumed_session_id = call->options->session_id;
    return check_request(request, err);
}

/* By default an owner takes the session over, and anybody else watches. */
static int choose_mode(const struct call *call, bool is_own, enum attach_mode *mode,
                       struct error *err) {
    const char *asked =
        resumes(call) ? "own" : ((const struct session_request *)call->request)->mode;
    *mode = is_own ? ATTACH_OWN : ATTACH_WATCH;
    for (enum attach_mode each = ATTACH_OWN; each <= ATTACH_WATCH; each++)
        if (text_equal(asked, attach_mode_name(each)))
            *mode = each;
    if (*asked && !text_equal(asked, attach_mode_name(*mode)))
        return error_set(err, ERR_INVALID, "Mode must be own, write or watch");
    if (*mode == ATTACH_OWN && !is_own)
        return error_set(err, ERR_DENIED,
                         "Permission denied: only its owner can take a session over");
    return 0;
}

static int describe_attach(struct call *call, struct error *err) {
    const struct session_info *info = call->session;
    bool is_own = session_is_own(call, info);
    enum attach_mode mode;
    if (choose_mode(call, is_own, &mode, err) < 0)
        return -1;
    /* An owner may watch and join their own, for as long as they may run it. */
    call->permission = (struct permission){is_own                 ? ACTION_RUN_SESSION
                                           : mode == ATTACH_WRITE ? ACTION_JOIN_SESSION
                                                                  : ACTION_WATCH_SESSION,
                                           .session = info};
    const struct session_request *request = call->request;
    if (request->attempt && keeper_awaits_cause(call->server->keeper, info->id))
        return error_set(err, ERR_UNAVAILABLE, "the session is ending");
    /* A session that was lost with its node's link may come back with it. */
    bool may_return =
        info->state == SESSION_LOST && !info->is_in_nomad && !*info->kill_cause && resumes(call);
    return session_is_live(info) || may_return ? 0 : session_explain_end(info, err);
}

/* Borrows nothing. */
static struct participant *participant_of(const struct call *call, enum attach_mode mode,
                                          bool is_resume) {
    const struct session_request *request = call->request;
    struct actor actor = actor_of(call, "");
    struct participant *who = NEW(struct participant);
    *who = (struct participant){mode,
                                actor_name(&actor),
                                *request->resume_secret ? secret_hash(request->resume_secret)
                                                        : xstrdup(""),
                                is_resume,
                                MAX(request->offset, 0),
                                request->attempt};
    return who;
}

static void open_attach(struct call *call) {
    const struct session_request *request = call->request;
    enum attach_mode mode;
    struct error err;
    if (choose_mode(call, call->permission.action == ACTION_RUN_SESSION, &mode, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    CLEANUP(participant_freep) struct participant *who = participant_of(call, mode, resumes(call));
    keeper_attach(call, who, request->reason);
}

static const struct session_info *session_with_id(const struct call *call, const char *id) {
    const struct session_info *managed = keeper_find(call->server->keeper, id);
    return managed ? managed : view_session(call->server->view, id);
}

/* A caller who is reconnecting has missed the notice that says why the session ended. */
static void on_attach_refused(const struct call *call, const struct error *err) {
    const struct session_request *request = call->request;
    audit_refusal(call, err);
    if (err->code != ERR_GONE || !request->attempt || !call->target || !call->frames)
        return;
    const struct session_info *info = session_with_id(call, call->target->session_id);
    if (!info || session_is_live(info) || !*info->cause)
        return;
    json_auto_t *notice = ending_notice(session_ending_of(info), info->cause);
    frame_stream_send_fields(call->frames, FRAME_NOTICE, notice);
}

/* Starting. A caller who does not know whether a start arrived sends it again, and then attaches.
 */

static bool is_repeat(struct call *call, const struct session_info *known) {
    const struct session_request *request = call->request;
    call->resumed_session_id = known && *request->resume_secret ? call->options->session_id : NULL;
    return call->resumed_session_id && text_equal(known->region, call->region) &&
           session_is_own(call, known);
}

static int aim_start(struct call *call, struct aim *aim, struct error *err) {
    const struct session_request *request = call->request;
    const struct exec_spec *spec = &request->spec;
    const char *id = call->options->session_id;
    if (check_request(request, err) < 0 || exec_spec_validate(spec, err) < 0)
        return -1;
    if (*id && !id_is_valid(id))
        return error_set(err, ERR_INVALID, "SessionID must be a UUID");
    if (wants_toolbox(request) &&
        (!exec_kind_is_command(spec->kind) || *request->action || request->splits))
        return error_set(err, ERR_INVALID,
                         "only a command with no Action and no Split has a Toolbox");
    if (*request->action &&
        (spec->kind != EXEC_COMMAND || spec->env.count || *spec->workdir || *spec->user))
        return error_set(err, ERR_INVALID,
                         "an action runs as its job has it, with no Kind, Env, Workdir or User");
    if (request->splits &&
        (*request->action || spec->command.count != 3 || !text_equal(spec->command.items[1], "-c")))
        return error_set(err, ERR_INVALID, "Split takes a Cmd of a shell, -c and a line");
    if (is_repeat(call, session_with_id(call, id))) {
        aim->kind = AIM_AT_SESSION;
        return 0;
    }
    /* A group's tasks share their network. And the keeper answers a repeat, whatever has become of
     * the allocation. */
    *aim = (struct aim){AIM_AT_TASK,
                        request->task,
                        .takes_any_task = spec->kind == EXEC_FORWARD,
                        .takes_ended = request->attempt,
                        .group = *request->group ? request->group : NULL,
                        .action = *request->action ? request->action : NULL};
    call->new_session = describe_request(call, request);
    call->permission = (struct permission){ACTION_RUN_SESSION, .session = call->new_session};
    return 0;
}

static int aim_action(struct call *call, struct aim *aim, struct error *err) {
    if (!*((const struct session_request *)call->request)->action)
        return error_set(err, ERR_INVALID, "missing action");
    return aim_start(call, aim, err);
}

static bool may_reach_host(const struct target *target, const struct session_info *info) {
    if (info->kind == EXEC_LISTEN)
        return !target->has_own_network;
    if (info->kind != EXEC_FORWARD)
        return !target->is_isolated;
    VEC_EACH (char, port, &info->command)
        if (!target->has_own_network && !strings_contain(&target->ports, port))
            return true;
    return false;
}

/* A variable such as BASH_ENV can hold all that a shell does, so it must not go unseen. */
static void show_variables(struct strings *command, const struct string_map *variables) {
    struct strings shown = {0};
    if (variables->count)
        strings_add(&shown, "env");
    for (size_t i = 0; i < variables->count; i++)
        strings_adopt(&shown,
                      xasprintf("%s=%s", variables->pairs[i].key, variables->pairs[i].value));
    VEC_EACH (char, word, command)
        strings_add(&shown, word);
    strings_clear(command);
    *command = shown;
}

static int describe_start(struct call *call, struct error *err) {
    const struct target *target = call->target;
    struct session_info *info = call->new_session;
    if (!info)
        return describe_attach(call, err);
    AUTO_FREE char *new_id = id_new();
    text_default(&info->id, new_id);
    text_replace(&info->namespace, target->namespace);
    text_replace(&info->job_id, target->job_id);
    text_replace(&info->alloc_id, target->alloc_id);
    text_replace(&info->alloc_name, target->alloc_name);
    text_replace(&info->task, target->task);
    text_replace(&info->node_id, target->node_id);
    text_replace(&info->node_name, target->node_name);
    info->reaches_host = target->reaches_host;
    VEC_EACH (char, word, &target->command)
        strings_add(&info->command, word);
    info->is_in_nomad = target->is_in_nomad;
    info->may_reach_host = may_reach_host(target, info);
    const struct session_request *request = call->request;
    if (request->splits && !*request->spec.workdir && !*request->spec.user &&
        session_split_if_listed(call, info, err) < 0)
        return -1;
    session_fit_to_rights(call, info);
    if (info->must_record)
        show_variables(&info->command, &request->spec.env);
    else if (info->is_by_orch_rights && request->allows_restart &&
             !call_allows(call, CAP_ALLOC_LIFECYCLE, info->namespace))
        return error_lacks(err, call->rights.acl, CAP_ALLOC_LIFECYCLE, info->namespace,
                           info->job_id);
    return 0;
}

static void open_start(struct call *call) {
    const struct session_request *request = call->request;
    if (!call->new_session) {
        open_attach(call);
        return;
    }
    const struct session_info *known = session_with_id(call, call->new_session->id);
    CLEANUP(participant_freep) struct participant *owner = participant_of(call, ATTACH_OWN, false);
    struct exec_spec spec = request->spec; /* borrows */
    spec.tty = call->new_session->tty;
    if (call->new_session->has_toolbox)
        spec.kind = EXEC_TOOLBOX;
    if (*request->action)
        spec.command = call->target->command;
    if (call->new_session->is_plain) { /* it may have been split */
        spec.command = call->new_session->command;
        spec.env = (struct string_map){0};
    }
    if (is_repeat(call, known)) /* two attempts were admitted side by side */
        call_start_over(call);
    else if (known || archive_has_session(call->server->archive, call->new_session->id))
        call_refuse(call, ERR_CONFLICT, "session %s exists", call->new_session->id);
    else
        keeper_start(call, &spec, owner);
}

/* Logs. */

struct log_reader {
    struct target *target;
    struct grant *grant;
    struct bridge *bridge;
};

static int aim_logs(struct call *call, struct aim *aim, struct error *err) {
    *aim = (struct aim){AIM_AT_ALLOCATION, .takes_ended = true};
    call->permission.action = ACTION_READ_LOGS;
    return 0;
}

static int describe_logs(struct call *call, struct error *err) {
    call->permission.target = call->target;
    return 0;
}

static void on_logs_ended(void *ctx, const struct error *refusal) {
    struct log_reader *reader = ctx;
    grant_free(reader->grant);
    target_freep(&reader->target);
    free_later(reader);
}

static void on_logs_revoked(void *ctx, const struct error *why) {
    bridge_cut(((struct log_reader *)ctx)->bridge, why);
}

static void on_logs_suspended(void *ctx, bool is_suspended) {
    bridge_suspend(((struct log_reader *)ctx)->bridge, is_suspended);
}

void download_relay(struct call *call, struct frame_stream *source) {
    static const struct grant_events events = {on_logs_revoked, .on_suspended = on_logs_suspended};
    struct log_reader *reader = NEW(struct log_reader);
    reader->target = TAKE(call->target);
    reader->grant = grant_new(call->backend, call->principal, &call->permission, &events, reader);
    reader->bridge = bridge_start(&call->server->bridges, call->frames, source, "the node");
    bridge_watch(reader->bridge, on_logs_ended, reader);
    call_answer(call, (struct answer){0});
}

static void open_logs(struct call *call) {
    struct log_query query = *(const struct log_query *)call->request;
    query.origin = *query.origin ? query.origin : "start";
    struct error err;
    struct frame_stream *source = log_query_validate(&query, &err) < 0
                                      ? NULL
                                      : call->backend->ops->open_logs(call, &query, &err);
    if (!source) {
        call_fail(call, &err);
        return;
    }
    download_relay(call, source);
}

const struct endpoint stream_endpoints[] = {
    {
        .method = EXEC_METHOD,
        .routes = {"GET /v1/exec", "GET /v1/client/allocation/{AllocID}/exec"},
        .request = &session_request_type,
        .access = ACCESS_ANY_CALLER,
        .is_stream = true,
        .on_refused = audit_refusal,
        .stream = &(const struct stream_handler){aim_start, describe_start, open_start},
    },
    {
        .method = "Exec.Action",
        .routes = {"GET /v1/job/{JobID}/action"},
        .request = &session_request_type,
        .access = ACCESS_ANY_CALLER,
        .is_stream = true,
        .on_refused = audit_refusal,
        .stream = &(const struct stream_handler){aim_action, describe_start, open_start},
    },
    {
        .method = ATTACH_METHOD,
        .routes = {"GET /v1/exec/attach"},
        .request = &session_request_type,
        .access = ACCESS_ANY_CALLER,
        .is_stream = true,
        .on_refused = on_attach_refused,
        .stream = &(const struct stream_handler){aim_attach, describe_attach, open_attach},
    },
    {
        .method = LOGS_METHOD,
        .routes = {"GET /v1/client/fs/logs/{AllocID}"},
        .request = &log_query_type,
        .access = ACCESS_ANY_CALLER,
        .is_stream = true,
        .is_download = true,
        .is_audited_read = true,
        .stream = &(const struct stream_handler){aim_logs, describe_logs, open_logs},
    },
    {0},
};
