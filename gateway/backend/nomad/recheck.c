#include "gateway/backend/nomad/recheck.h"

#include "gateway/backend/nomad/identify.h"
#include "gateway/backend/nomad/probe.h"
#include "gateway/cluster/regions.h"

#define INTERVAL_MS 10000

struct nomad_recheck {
    struct rpc_pool *pool;
    const struct rpc_destination *nomad;
    struct session_info *session;
    char *secret;
    bool is_owner;
    struct timer next;
    struct nomad_identify *identify;
    struct nomad_probe *probe;
    void (*lost)(void *ctx, const char *cause);
    void *ctx;
};

static void lose(struct nomad_recheck *recheck, const char *cause) {
    timer_stop(&recheck->next);
    recheck->lost(recheck->ctx, cause);
}

static void on_probed(void *ctx, bool is_denied) {
    struct nomad_recheck *recheck = ctx;
    recheck->probe = NULL;
    if (is_denied)
        lose(recheck, "the token's policies no longer allow this session");
}

static void on_identified(void *ctx, const struct nomad_identity *who, const struct error *err) {
    struct nomad_recheck *recheck = ctx;
    recheck->identify = NULL;
    if (err && err->code == ERR_DENIED)
        lose(recheck, "the token was deleted or has expired");
    else if (err || who->is_management)
        return;
    else if (recheck->is_owner)
        recheck->probe = nomad_probe(recheck->pool, recheck->nomad, recheck->session,
                                     recheck->secret, on_probed, recheck);
    else
        lose(recheck, "the token is no longer a management token");
}

static void on_due(void *ctx) {
    struct nomad_recheck *recheck = ctx;
    timer_start(&recheck->next, INTERVAL_MS, on_due, recheck);
    if (!recheck->identify && !recheck->probe)
        recheck->identify =
            nomad_identify(recheck->pool, recheck->nomad, recheck->secret, on_identified, recheck);
}

struct nomad_recheck *nomad_recheck_start(struct server *server, const struct session_info *session,
                                          const char *secret, bool is_owner,
                                          void (*lost)(void *ctx, const char *cause), void *ctx) {
    struct nomad_recheck *recheck = NEW(struct nomad_recheck);
    *recheck = (struct nomad_recheck){.pool = server->pool,
                                      .nomad = region_named(server, session->region),
                                      .session = record_copy(&session_info_type, session),
                                      .secret = xstrdup(secret),
                                      .is_owner = is_owner,
                                      .lost = lost,
                                      .ctx = ctx};
    timer_start(&recheck->next, INTERVAL_MS, on_due, recheck);
    return recheck;
}

void nomad_recheck_stop(struct nomad_recheck *recheck) {
    if (!recheck)
        return;
    timer_stop(&recheck->next);
    nomad_identify_cancel(recheck->identify);
    nomad_probe_cancel(recheck->probe);
    session_info_freep(&recheck->session);
    free(recheck->secret);
    free_later(recheck);
}
