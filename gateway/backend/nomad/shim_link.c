/* A keeper's way to the shim of one session: yamux over an exec in Nomad, or over the companion's
 * stream that such an exec has led to. It is made anew when it breaks.
 * Each exec needs a token. The link keeps the owner's in memory, and may use the gateway's own. */
#include <utlist.h>

#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/session/keeper.h"
#include "home/outbox.h"
#include "home/service.h"
#include "net/dial.h"
#include "stream/pacer.h"

#define STEADY_TICKS 5 /* a link that has lasted so long was a success */
#define MOVE_TIMEOUT_MS 10000
/* Nomad cuts an exec's output into 4 KiB. Passed on so, each would be a frame to the caller, and
 * an acknowledgement back through Nomad. */
#define MIN_PIECE_BYTES (64 * KIB)

struct shim_link {
    struct nomad_backend *nomad;
    struct shim_link *prev, *next;
    const struct session_info *session; /* NULL once its keeper has left */
    char *owners_token;                 /* NULL until the owner has come */
    char *token;                        /* of the attempt that is under way */
    bool tries_own_token, is_pinned;    /* to its way, since its owner cannot resume */
    struct operation attempt;
    struct redial redial;
    struct timer timer; /* for the next tick or attempt */

    struct yamux *yamux; /* NULL while the link is down */
    struct shim_way way;
    uint64_t asked_companion; /* the serial of the last that was asked to take over */
    unsigned ticks;
};

static void link_free(struct shim_link *link) {
    if (link->yamux)
        yamux_close(link->yamux);
    timer_stop(&link->timer);
    DL_DELETE(link->nomad->all_links, link);
    free_later(link);
}

static void try_again(void *ctx);

static void go_down(struct shim_link *link) {
    if (!link->session) {
        link_free(link);
        return;
    }
    operation_cancel(&link->attempt);
    if (link->yamux)
        yamux_close(TAKE(link->yamux));
    timer_start(&link->timer, redial_pause_ms(&link->redial, 1), try_again, link);
}

static void seek_companion(struct shim_link *link);

static void on_tick(void *ctx) {
    struct shim_link *link = ctx;
    if (++link->ticks == STEADY_TICKS)
        link->redial = (struct redial){0};
    if (yamux_tick(link->yamux) >= SHIM_SILENT_TICKS) {
        go_down(link);
        return;
    }
    timer_start(&link->timer, SHIM_TICK_MS, on_tick, link);
    seek_companion(link);
}

static void on_stream(void *ctx, struct channel *stream) {
    yamux_reset(stream);
}

static void on_failure(void *ctx, const struct error *err) {
    go_down(ctx);
}

static void go_up(struct shim_link *link, const struct shim_way *way) {
    static const struct yamux_events events = {on_stream, on_failure};
    link->way = *way;
    link->asked_companion = 0;
    link->yamux = yamux_new(way->channel, true, &events, link);
    link->ticks = 0;
    timer_start(&link->timer, SHIM_TICK_MS, on_tick, link);
}

static struct frame_stream *call_shim(struct shim_link *link, const char *method, json_t *request) {
    struct frame_stream *stream = home_call(yamux_open(link->yamux), method, request);
    yamux_widen(stream->channel, PIPE_WINDOW_BYTES);
    stream->min_piece_bytes = link->way.is_companion ? 0 : MIN_PIECE_BYTES;
    return stream;
}

static void ask_for_journal(struct shim_link *link, bool is_starting) {
    const struct session_info *info = link->session;
    struct frame_stream *journal = call_shim(
        link, JOURNAL_METHOD, home_journal_request(info->id, info->home_secret, is_starting));
    if (!keeper_take_journal(link->nomad->backend.server->keeper, info->id, info->reaches_host,
                             journal))
        frame_stream_close(journal);
}

static void go_on_by(struct shim_link *link, const struct shim_way *way) {
    keeper_change_way(link->nomad->backend.server->keeper, link->session->id, way->is_companion);
    if (link->yamux)
        yamux_close(link->yamux);
    go_up(link, way);
    ask_for_journal(link, false);
}

static bool may_move(const struct shim_link *link) {
    return !link->is_pinned && *link->way.ticket.key &&
           keeper_may_change_way(link->nomad->backend.server->keeper, link->session->id);
}

static void on_companion_reached(void *ctx, struct channel *stream) {
    struct shim_link *link = ctx;
    if (stream && may_move(link)) {
        go_on_by(link, &(struct shim_way){stream, .is_companion = true});
    } else if (stream) {
        channel_close(stream);
        link->asked_companion = 0;
    }
}

static void seek_companion(struct shim_link *link) {
    if (link->attempt.cancel || !may_move(link))
        return;
    uint64_t serial = companion_serial(link->nomad, link->session);
    if (serial <= link->asked_companion)
        return;
    link->asked_companion = serial;
    companion_reach(link->nomad, link->session, &link->way.ticket, MOVE_TIMEOUT_MS, &link->attempt,
                    on_companion_reached, link);
}

static void end_attempt(struct shim_link *link, const struct error *err) {
    /* Either token may be the one that Nomad does not let in. */
    link->tries_own_token = link->owners_token && text_equal(link->owners_token, link->token);
    free(TAKE(link->token));
    if (err->code == ERR_GONE || err->code == ERR_CONFLICT)
        keeper_lose(link->nomad->backend.server->keeper, link->session->id, err);
    else
        go_down(link);
}

static void on_launched(void *ctx, const struct shim_way *way, const struct error *err) {
    struct shim_link *link = ctx;
    if (err) {
        end_attempt(link, err);
        return;
    }
    free(TAKE(link->token));
    go_on_by(link, way);
}

static void on_surveyed(void *ctx, const struct task_facts *facts, const struct error *err) {
    struct shim_link *link = ctx;
    if (err)
        end_attempt(link, err);
    else
        nomad_launch_shim(link->nomad,
                          &(struct launch_order){link->session, facts->driver, link->token,
                                                 .can_resume = !link->is_pinned},
                          &link->attempt, on_launched, link);
}

static void attempt_with(struct shim_link *link, const char *token) {
    timer_stop(&link->timer);
    link->token = xstrdup(token);
    nomad_survey(link->nomad, &(struct survey_order){link->session, .is_return = true}, token,
                 &link->attempt, on_surveyed, link);
}

static void try_again(void *ctx) {
    struct shim_link *link = ctx;
    const char *own = link->nomad->servers->token;
    const char *token = link->tries_own_token && own ? own : link->owners_token ?: own;
    if (token)
        attempt_with(link, token);
}

static struct shim_link *link_of(struct nomad_backend *nomad, const struct session_info *info) {
    struct shim_link *link = tree_get(&nomad->links, info->id);
    if (link)
        return link;
    link = NEW(struct shim_link);
    *link = (struct shim_link){nomad, .session = info};
    tree_put(&nomad->links, info->id, link);
    DL_APPEND(nomad->all_links, link);
    return link;
}

void shim_link_open(struct nomad_backend *nomad, const struct session_info *info, const char *token,
                    const struct shim_way *way, bool can_resume) {
    struct shim_link *link = link_of(nomad, info);
    link->owners_token = xstrdup(token);
    link->is_pinned = !can_resume;
    go_up(link, way);
}

void nomad_reach_shim(struct backend *backend, const struct session_info *info,
                      const struct principal *caller, bool is_owner) {
    struct shim_link *link = link_of(nomad_backend_of(backend), info);
    const char *own = link->nomad->servers->token;
    if (is_owner) {
        free(link->owners_token);
        link->owners_token = xstrdup(nomad_token_for(link->nomad, info, caller));
    }
    if (!caller && link->yamux)
        go_down(link);
    else if (caller && !link->yamux && !link->token)
        attempt_with(link, is_owner ? link->owners_token : own ?: caller->secret);
}

void nomad_recover(struct backend *backend, const struct session_info *stored) {
    struct nomad_backend *nomad = nomad_backend_of(backend);
    if (!nomad->servers->token)
        return;
    struct session_info *info = record_copy(&session_info_type, stored);
    keeper_adopt(backend->server->keeper, backend, info);
    try_again(link_of(nomad, info));
}

/* The last acknowledgement lets the shim exit at once, and may wait behind the caller's input. */
static void close_once_sent(void *ctx) {
    struct shim_link *link = ctx;
    if (channel_queued(link->way.channel) && link->ticks++ < SHIM_SILENT_TICKS)
        timer_start(&link->timer, SHIM_TICK_MS, close_once_sent, link);
    else
        link_free(link);
}

void nomad_leave_shim(struct backend *backend, const char *id) {
    struct shim_link *link = tree_remove(&nomad_backend_of(backend)->links, id);
    if (!link)
        return;
    operation_cancel(&link->attempt);
    free(TAKE(link->token));
    free(TAKE(link->owners_token));
    link->session = NULL;
    link->ticks = 0;
    if (link->yamux)
        timer_start(&link->timer, 1, close_once_sent, link);
    else
        link_free(link);
}

void shim_links_close(struct nomad_backend *nomad) {
    while (nomad->all_links)
        link_free(nomad->all_links); // NOLINT(clang-analyzer-unix.Malloc): it unlinks what it frees
}

static struct shim_link *find_open(struct nomad_backend *nomad, const char *id, struct error *err) {
    struct shim_link *link = tree_get(&nomad->links, id);
    if (link && link->yamux)
        return link;
    error_set(err, ERR_UNAVAILABLE, "the link to the shim is down");
    return NULL;
}

/* The task learns nothing of the caller but a name. */
static struct session_info *share_with_shim(const struct session_info *info) {
    struct session_info *shared = record_new(&session_info_type);
    text_replace(&shared->id, info->id);
    text_replace(&shared->alloc_id, info->alloc_id);
    text_replace(&shared->task, info->task);
    text_replace(&shared->home_secret, info->home_secret);
    shared->kind = info->kind;
    shared->tty = info->tty;
    shared->rows = info->rows;
    shared->columns = info->columns;
    shared->records_output = info->records_output;
    shared->records_input = info->records_input;
    return shared;
}

struct frame_stream *shim_link_start(struct nomad_backend *nomad, const struct session_start *start,
                                     struct error *err) {
    struct shim_link *link = find_open(nomad, start->info->id, err);
    if (!link)
        return NULL;
    CLEANUP(session_info_freep) struct session_info *shared = share_with_shim(start->info);
    const struct session_terms *terms = &nomad->backend.server->config->session_terms;
    struct frame_stream *stream = call_shim(
        link, EXEC_METHOD, session_start_request(shared, start->spec, terms, start->owner));
    ask_for_journal(link, true);
    return frame_stream_paced(stream);
}

struct frame_stream *shim_link_attach(struct nomad_backend *nomad, const struct session_info *info,
                                      const struct participant *who, struct error *err) {
    struct shim_link *link = find_open(nomad, info->id, err);
    return link ? frame_stream_paced(
                      call_shim(link, ATTACH_METHOD, session_attach_request(info, who)))
                : NULL;
}
