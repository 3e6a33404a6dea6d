/* Shares a home's limited memory among its sessions. Each reserves what its windows can come to
 * hold, so that only a new session or guest is ever refused. */
#include "home/session_private.h"

#define MAX_WINDOW_BYTES MIB
/* A guest's input, its window, and the scrollback in one frame beyond that. */
#define GUEST_BYTES (SMALL_WINDOW_BYTES + TERMINAL_WINDOW_BYTES + SCROLLBACK_BYTES)
#define SFTP_SERVER_BYTES (2 * SFTP_MAX_PACKET_BYTES) /* a request and a reply, in its process */
#define READS_PER_WINDOW 4
#define MULTIPLEXER_OUTPUT_BYTES (512 * KIB) /* see home/multiplexer.h */

/* A window's bytes are in the outbox and may be in the link's queue too, as may one read more. */
static size_t outbox_cost(size_t window) {
    return 2 * (window + window / READS_PER_WINDOW);
}

static size_t first_output_window(const struct session_info *info) {
    return info->tty ? TERMINAL_WINDOW_BYTES : SMALL_WINDOW_BYTES;
}

static size_t session_cost(const struct session_info *info) {
    return outbox_cost(first_output_window(info)) + SMALL_WINDOW_BYTES +
           (info->tty ? SCROLLBACK_BYTES : 0) + (info->kind == EXEC_SFTP ? SFTP_SERVER_BYTES : 0) +
           (exec_kind_is_network(info->kind) ? MULTIPLEXER_OUTPUT_BYTES : 0) +
           (info->records_output ? outbox_cost(SMALL_WINDOW_BYTES) : 0);
}

static void reserve(struct session *session, int64_t bytes) {
    session->reserved_bytes += (size_t)bytes;
    quota_charge(session->sessions->memory, session->id, bytes);
}

static int check_room(const struct quota *memory, size_t bytes, struct error *err) {
    if (!memory || memory->used + (int64_t)bytes <= memory->capacity)
        return 0;
    return error_set(err, ERR_FULL,
                     "too many sessions in this task: they have used up %s (%jd MiB)",
                     memory->resource, (intmax_t)(memory->capacity / (int64_t)MIB));
}

/* Growth leaves three eighths of the memory to sessions that come later. */
static bool reserve_growth(struct session *session, size_t window, size_t cost) {
    const struct quota *memory = session->sessions->memory;
    if (!memory || window >= MAX_WINDOW_BYTES ||
        memory->used + (int64_t)cost > memory->capacity / 8 * 5)
        return false;
    reserve(session, (int64_t)cost);
    return true;
}

static void limit_reads(struct session *session) {
    if (session->source)
        session->source->read_limit = session->output.max_window / READS_PER_WINDOW;
}

int budget_check_session(const struct sessions *sessions, const struct session_info *info,
                         struct error *err) {
    return check_room(sessions->memory, session_cost(info), err);
}

void budget_add_session(struct session *session, const struct session_info *info) {
    if (!session->sessions->memory)
        return;
    reserve(session, (int64_t)session_cost(info));
    session->output.max_window = first_output_window(info);
    session->input_window = session->journal.entries.max_window = SMALL_WINDOW_BYTES;
    limit_reads(session);
}

void budget_remove_session(struct session *session) {
    if (session->sessions->memory)
        reserve(session, -(int64_t)session->reserved_bytes);
}

int budget_add_guest(struct session *session, struct error *err) {
    if (check_room(session->sessions->memory, GUEST_BYTES, err) < 0)
        return -1;
    if (session->sessions->memory)
        reserve(session, GUEST_BYTES);
    return 0;
}

void budget_remove_guest(struct session *session) {
    if (session->sessions->memory)
        reserve(session, -(int64_t)GUEST_BYTES);
}

void budget_widen_outbox(struct session *session, struct outbox *outbox) {
    if (outbox_window_left(outbox) || (session->tty && outbox == &session->output) ||
        !reserve_growth(session, outbox->max_window, outbox_cost(outbox->max_window)))
        return;
    outbox->max_window *= 2;
    limit_reads(session);
}

bool budget_widen_input(struct session *session) {
    if (session->tty || session->bytes_in < session->input_window ||
        !reserve_growth(session, session->input_window, session->input_window))
        return false;
    session->input_window *= 2;
    return true;
}
