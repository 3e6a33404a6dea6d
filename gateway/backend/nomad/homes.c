/* Chooses a session's home: a shim in its task, or where none can run, the gateway. */
#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/cluster/forward.h"
#include "gateway/cluster/members.h"
#include "gateway/session/keeper.h"
#include "model/exec/plain_command.h"

#define MAX_HOPS_TO_KEEPER 2 /* to the region, and within it */
#define NOT_GUARANTEED                                                                             \
    "Nomad may drop the end of its output, cannot signal or end it, and it does not outlive the "  \
    "gateway"

struct choice {
    struct nomad_backend *nomad;
    struct session_start start;
    char *token;
    struct operation step, *operation;
    home_made_fn *done;
    void *ctx;
};

static void choice_free(void *ctx) {
    struct choice *choice = ctx;
    choice->operation->cancel = NULL;
    operation_cancel(&choice->step);
    free_later(choice->token);
    free_later(choice);
}

static void finish(struct choice *choice, const struct error *failure) {
    struct error err = failure ? *failure : (struct error){0};
    /* Nothing has been started, but the audit log has the session's ID, so no repeat can follow. */
    if (err.code >= ERR_PROTOCOL)
        err.code = ERR_UNAVAILABLE;
    if (err.code == ERR_DENIED && choice->start.info->is_by_orch_rights)
        error_set(&err, ERR_DENIED,
                  "Permission denied: Nomad refuses the token in the gateway's token_file, which "
                  "needs read-job, alloc-exec and, for some drivers, alloc-node-exec");
    choice_free(choice);
    choice->done(choice->ctx, failure ? &err : NULL);
}

static void go_without_shim(struct choice *choice, const char *obstacle) {
    struct error err;
    AUTO_FREE char *place = xasprintf("Nomad with no shim (%s)", obstacle);
    const char *way_out =
        text_equal(obstacle, NO_SHELL) && exec_spec_asks_for_shell(choice->start.spec)
            ? ". With a companion on its node, -toolbox brings a shell"
            : "";
    AUTO_FREE char *caveat =
        xasprintf("this exec has no shim, because %s. So " NOT_GUARANTEED "%s", obstacle, way_out);
    if (choice->start.info->has_toolbox) {
        error_set(&err, ERR_UNSUPPORTED, "this task can have no toolbox, because %s", obstacle);
        finish(choice, &err);
    } else if (choice->nomad->servers->shim == SHIM_REQUIRED) {
        error_set(&err, ERR_UNSUPPORTED, "a shim is required in this region, but %s%s", obstacle,
                  way_out);
        finish(choice, &err);
    } else if (plain_command_check(choice->start.spec, place, &err) < 0) {
        finish(choice, &err);
    } else {
        text_replace(&choice->start.info->caveat, caveat);
        finish(choice, NULL);
    }
}

static bool can_resume(const struct choice *choice) {
    return *choice->start.owner->secret_hash &&
           choice->nomad->backend.server->config->session_terms.resume_grace_ns;
}

static void on_launched(void *ctx, const struct shim_way *way, const struct error *err) {
    struct choice *choice = ctx;
    struct session_info *info = choice->start.info;
    if (err && err->code == ERR_UNSUPPORTED) {
        go_without_shim(choice, err->message);
        return;
    }
    if (way) {
        info->has_shim = true;
        info->has_companion = way->is_companion;
        free(info->home_secret);
        info->home_secret = id_new();
        shim_link_open(choice->nomad, info, choice->token, way, can_resume(choice));
    }
    finish(choice, err);
}

static void on_surveyed(void *ctx, const struct task_facts *facts, const struct error *err) {
    struct choice *choice = ctx;
    if (err)
        finish(choice, err);
    else if (choice->nomad->servers->shim == SHIM_OFF)
        go_without_shim(choice, "the gateway has shim = false");
    else if (facts->opts_out)
        go_without_shim(choice, "the job's meta has orch_shim = false");
    else
        nomad_launch_shim(choice->nomad,
                          &(struct launch_order){choice->start.info, facts->driver, choice->token,
                                                 .can_resume = can_resume(choice),
                                                 .needs_toolbox = choice->start.info->has_toolbox},
                          &choice->step, on_launched, choice);
}

const char *nomad_token_for(const struct nomad_backend *nomad, const struct session_info *info,
                            const struct principal *owner) {
    return info->is_by_orch_rights && nomad->servers->token ? nomad->servers->token : owner->secret;
}

void nomad_make_home(struct call *call, const struct session_start *start,
                     struct operation *operation, home_made_fn *done, void *ctx) {
    struct choice *choice = NEW(struct choice);
    struct nomad_backend *nomad = nomad_backend_of(call->backend);
    *choice = (struct choice){nomad,
                              *start,
                              xstrdup(nomad_token_for(nomad, start->info, call->principal)),
                              .operation = operation,
                              .done = done,
                              .ctx = ctx};
    *operation = (struct operation){choice_free, choice};
    nomad_survey(choice->nomad,
                 &(struct survey_order){start->info, .allows_restart = start->allows_restart},
                 choice->token, &choice->step, on_surveyed, choice);
}

/* A repeat that no keeper and no record knows may have gone to another allocation, or had no shim.
 */
int nomad_prepare_start(struct call *call, const struct session_start *start, struct error *err) {
    if (start->owner->attempt)
        return error_set(err, ERR_CONFLICT,
                         "the connection was lost, and the command may have started");
    if (*start->spec->user)
        return error_set(err, ERR_UNSUPPORTED, "an exec in Nomad takes no User");
    if (start->info->is_by_orch_rights && !nomad_backend_of(call->backend)->servers->token)
        return error_set(err, ERR_DENIED,
                         "Permission denied: only orch's own rights allow this, and to carry them "
                         "out the gateway needs a token_file");
    return 0;
}

/* Any gateway reaches any task, and takes over a shim whose keeper is gone. A killed gateway's
 * record outlasts its restart and leads to its successor, which would pass a call on to itself. */
bool nomad_locate(struct call *call) {
    struct server *server = call->server;
    if (!*call->target->session_id || keeper_find(server->keeper, call->target->session_id))
        return true;
    const char *keeper_id = call->session->keeper_id;
    bool is_kept = !text_equal(keeper_id, server->id) && member_is_present(server->view, keeper_id);
    if (!is_kept && call->session->has_shim)
        return true;
    if (!is_kept)
        call_refuse(call, ERR_GONE, "the session ended with the gateway that ran it");
    else if (call->options->hops < MAX_HOPS_TO_KEEPER)
        forward_to_member(call, keeper_id);
    else
        call_refuse(call, ERR_UNAVAILABLE, "the session is moving to another gateway");
    return false;
}

struct frame_stream *nomad_start(struct call *call, const struct session_start *start,
                                 struct error *err) {
    return start->info->has_shim ? shim_link_start(nomad_backend_of(call->backend), start, err)
                                 : plain_start(call, start, err);
}

struct frame_stream *nomad_attach(struct call *call, const struct session_info *info,
                                  const struct participant *who, struct error *err) {
    struct nomad_backend *nomad = nomad_backend_of(call->backend);
    return info->has_shim ? shim_link_attach(nomad, info, who, err)
                          : plain_attach(nomad, info, who);
}
