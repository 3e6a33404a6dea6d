/* Sessions with no shim. The gateway is their home, and their source is a plain exec in Nomad. */
#include "gateway/access/accounts.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/session/keeper.h"
#include "stream/native.h"
#include "stream/nomad/messages.h"
#include "stream/nomad/source.h"

#define METERING_MS 200

/* What the gateway buffers for a session is charged to its owner, also while the owner is away. */
struct metered_session {
    struct usage usage;
    struct nomad_backend *nomad;
    char *id;
};

static void metered_free(void *value) {
    struct metered_session *metered = value;
    usage_release(&metered->usage);
    free(metered->id);
    free(metered);
}

static void on_metering(void *ctx) {
    struct nomad_backend *nomad = ctx;
    for (struct tree_node *each = tree_first(&nomad->metered, "", ""), *next; each; each = next) {
        struct metered_session *metered = each->value;
        next = tree_next(each, "");
        if (tree_get(&nomad->homes.by_id, metered->id))
            usage_hold(&metered->usage, HELD_BY_RELAY,
                       sessions_held_bytes(&nomad->homes, metered->id, NOMAD_READ_AHEAD_BYTES));
        else
            metered_free(tree_remove(&nomad->metered, metered->id));
    }
    if (nomad->metered.count)
        timer_start_roughly(&nomad->metering, METERING_MS, on_metering, nomad);
}

static void on_evicted(struct usage *usage, const struct error *why) {
    const struct metered_session *metered = CONTAINER_OF(usage, struct metered_session, usage);
    keeper_terminate(metered->nomad->backend.server->keeper, metered->id, why);
}

static void start_metering(struct nomad_backend *nomad, const struct session_info *info) {
    struct metered_session *metered = NEW(struct metered_session);
    *metered = (struct metered_session){{.disconnect = on_evicted}, nomad, xstrdup(info->id)};
    usage_assign(&metered->usage, &nomad->backend.server->accounts->callers, session_account(info));
    struct metered_session *earlier = tree_put(&nomad->metered, info->id, metered);
    if (earlier)
        metered_free(earlier);
    if (!timer_is_running(&nomad->metering))
        timer_start_roughly(&nomad->metering, METERING_MS, on_metering, nomad);
}

static void hand_journal_to_keeper(struct nomad_backend *nomad, const struct session_info *info) {
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    sessions_give_journal(&nomad->homes, info->id, info->home_secret, ends[0]);
    if (!keeper_take_journal(nomad->backend.server->keeper, info->id, info->reaches_host, ends[1]))
        frame_stream_close(ends[1]);
}

struct frame_stream *plain_start(struct call *call, const struct session_start *start,
                                 struct error *err) {
    struct nomad_backend *nomad = nomad_backend_of(call->backend);
    const struct session_info *info = start->info;
    json_auto_t *request = session_start_request(
        info, start->spec, &call->server->config->session_terms, start->owner);
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_decode_order(&nomad->homes, request, err);
    struct rpc_peer *link = order ? nomad_open_link(nomad, err) : NULL;
    if (!link)
        return NULL;
    json_auto_t *args =
        nomad_exec_arguments(call->backend, nomad_token_for(nomad, info, call->principal), info);
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    session_start(&nomad->homes, order, nomad_source_open(link, args, start->spec), ends[1]);
    /* An operator who has turned the shim off does not want a warning with every exec. */
    json_auto_t *caveat = json_pack("{ss sb}", "Text", info->caveat, "Caveat", true);
    if (nomad->servers->shim != SHIM_OFF)
        frame_stream_send_fields(ends[1], FRAME_NOTICE, caveat);
    hand_journal_to_keeper(nomad, info);
    start_metering(nomad, info);
    return ends[0];
}

struct frame_stream *plain_attach(struct nomad_backend *nomad, const struct session_info *info,
                                  const struct participant *who) {
    json_auto_t *request = session_attach_request(info, who);
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    sessions_attach(&nomad->homes, request, ends[1]);
    return ends[0];
}

void plain_abort(struct nomad_backend *nomad, const struct error *why) {
    struct error final = *why;
    final.code = ERR_GONE; /* no other server can take over what runs here */
    sessions_abort(&nomad->homes, &final);
    timer_stop(&nomad->metering);
    tree_clear(&nomad->metered, metered_free);
}
