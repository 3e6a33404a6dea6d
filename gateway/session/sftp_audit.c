#include "gateway/session/sftp_audit.h"

#include "base/clock.h"
#include "copy/sftp_request.h"
#include "gateway/audit/log.h"
#include "gateway/session/keeper.h"
#include "home/outbox.h"

/* These share a sync. At their longest, they are well within an account's share of the queue. */
#define MAX_PENDING_LINES 32

struct pending_line {
    struct sftp_audit *owner;
    struct audit_write *write; /* NULL once it is done */
};

struct sftp_audit {
    struct frame_stream frames; /* the caller's view */
    struct frame_stream *home;
    struct server *server;
    struct session_info *info;

    bool has_place;
    struct sftp_follower follower;
    uint64_t offset;           /* up to which the input has been followed */
    struct frame_queue unread; /* waits for the place, or behind `logged` */
    struct frame_queue logged; /* waits for `lines` */
    struct pending_line lines[MAX_PENDING_LINES];
    size_t line_count, lines_done;

    struct error failure; /* once it has a code, no more input passes */
    struct deferred end;
};

/* What a request's line says. */

static const char *const operation_names[SFTP_OPERATION_COUNT] = {
    [SFTP_UNKNOWN] = "unknown",     [SFTP_MALFORMED] = "unknown", [SFTP_SETSTAT] = "change",
    [SFTP_FSETSTAT] = "change",     [SFTP_LSETSTAT] = "change",   [SFTP_REMOVE] = "remove",
    [SFTP_MKDIR] = "mkdir",         [SFTP_RMDIR] = "rmdir",       [SFTP_RENAME] = "rename",
    [SFTP_POSIX_RENAME] = "rename", [SFTP_SYMLINK] = "symlink",   [SFTP_HARDLINK] = "link",
};

/* NULL if it needs no line. */
static const char *operation_name(const struct sftp_request *request) {
    if (request->operation != SFTP_OPEN)
        return operation_names[request->operation];
    uint32_t flags = request->open_flags;
    if (!(flags & (SFTP_OPEN_WRITE | SFTP_OPEN_CREATE | SFTP_OPEN_TRUNCATE)))
        return "read";
    /* What is not opened to write can be read, whatever its other flags. */
    return flags & SFTP_OPEN_READ || !(flags & SFTP_OPEN_WRITE) ? "read-write" : "write";
}

static void add_number(json_t *fields, const char *key, uint64_t value) {
    json_object_set_new(fields, key, json_integer((json_int_t)MIN(value, INT64_MAX)));
}

static void add_attributes(json_t *fields, const struct sftp_attributes *attributes) {
    if (attributes->present & SFTP_HAS_MODE)
        json_object_set_new(fields, "Permissions", json_sprintf("%04o", attributes->mode));
    if (attributes->present & SFTP_HAS_OWNER) {
        add_number(fields, "UID", attributes->uid);
        add_number(fields, "GID", attributes->gid);
    }
    if (attributes->present & SFTP_HAS_SIZE)
        add_number(fields, "Size", attributes->size);
    if (attributes->present & SFTP_HAS_TIMES) {
        AUTO_FREE char *time = time_format(attributes->modified * SECOND_NS);
        json_set_text(fields, "Modified", time);
    }
}

static json_t *describe(const struct sftp_request *request, uint64_t offset) {
    json_t *fields = json_pack("{ss}", "Operation", operation_name(request));
    add_number(fields, "Offset", offset);
    if (!sftp_forms[request->operation].fields) {
        add_number(fields, "Type", request->type);
        if (request->extension.len)
            audit_add_bytes(fields, "Extension", request->extension);
        return fields;
    }
    bool has_handle = request->operation == SFTP_FSETSTAT;
    audit_add_bytes(fields, "Path", has_handle ? request->handle.path : request->path);
    if (request->new_path.len)
        audit_add_bytes(fields, "NewPath", request->new_path);
    if (has_handle)
        add_number(fields, "OpenedAt", request->handle.opened_at);
    if (request->handle.path.len >= SFTP_HANDLE_PATH_BYTES)
        json_object_set_new(fields, "Cut", json_true());
    add_attributes(fields, &request->attributes);
    return fields;
}

/* The stream. */

static struct sftp_audit *audit_of(struct frame_stream *frames) {
    return CONTAINER_OF(frames, struct sftp_audit, frames);
}

static void end_session(void *ctx) {
    struct sftp_audit *audit = ctx;
    keeper_terminate(audit->server->keeper, audit->info->id, &audit->failure);
}

static void fail(struct sftp_audit *audit, const struct error *why) {
    if (audit->failure.code)
        return;
    audit->failure = *why;
    defer(&audit->end, end_session, audit);
}

static void on_line_written(void *ctx, const struct error *failure);

static int log_request(struct sftp_audit *audit, struct span packet, uint64_t offset,
                       struct error *err) {
    struct sftp_request request = sftp_request_parse(packet);
    if (!operation_name(&request))
        return 0;
    if (audit_check_share(audit->server->audit, session_account(audit->info), err) < 0)
        return -1;
    json_auto_t *fields = describe(&request, offset);
    struct pending_line *line = &audit->lines[audit->line_count++];
    line->owner = audit;
    line->write = audit_write(audit->server->audit,
                              &(struct audit_event){"file", audit->info, .more = fields},
                              on_line_written, line);
    return 0;
}

/* Reads on from `offset`, to the frame's end or until enough lines wait. What came before is left
 * out: the home has it, and the caller may have changed it since. */
static int read_input(struct sftp_audit *audit, struct frame piece, struct error *err) {
    if (piece.offset > audit->offset)
        return error_set(err, ERR_INVALID, "the peer skipped from offset %ju to %ju",
                         (uintmax_t)audit->offset, (uintmax_t)piece.offset);
    if (piece.offset + frame_units(&piece) <= audit->offset)
        return 0;
    frame_advance(&piece, audit->offset - piece.offset);
    struct span rest = piece.type == FRAME_DATA ? piece.data : span_of_text(""), packet;
    while (rest.len && audit->line_count < MAX_PENDING_LINES) {
        if (sftp_follow(&audit->follower, &rest, &packet, err) < 0)
            return -1;
        uint64_t reached = piece.offset + piece.data.len - rest.len;
        if (packet.len && log_request(audit, packet, reached - packet.len, err) < 0)
            return -1;
    }
    piece.data.len -= rest.len;
    audit->offset += frame_units(&piece);
    if (audit->line_count)
        frame_queue_push(&audit->logged, &piece);
    else
        frame_stream_send(audit->home, &piece);
    return 0;
}

/* Returns whether nothing is left to do with the frame. */
static bool offer(struct sftp_audit *audit, const struct frame *frame) {
    struct error err;
    if (audit->failure.code)
        return true;
    if (!audit->has_place || audit->line_count == MAX_PENDING_LINES)
        return false;
    if (read_input(audit, *frame, &err) < 0)
        fail(audit, &err);
    return audit->failure.code || frame->offset + frame_units(frame) <= audit->offset;
}

static void count_held(struct sftp_audit *audit) {
    audit->frames.held_bytes =
        audit->home->held_bytes + audit->unread.weight + audit->logged.weight;
}

static void on_drained(void *ctx) {
    struct sftp_audit *audit = ctx;
    count_held(audit);
    if (audit->unread.weight + audit->logged.weight <= PIPE_WINDOW_BYTES)
        frame_stream_on_channel_drained(&audit->frames);
}

/* For when no line is pending. */
static void go_on(struct sftp_audit *audit) {
    for (struct queued_frame *each; (each = frame_queue_pop(&audit->logged)); free(each))
        if (!audit->failure.code)
            frame_stream_send(audit->home, &each->frame);
    while (audit->unread.first && offer(audit, &audit->unread.first->frame))
        free(frame_queue_pop(&audit->unread));
    count_held(audit);
    if (frame_stream_queued(audit->home) <= PIPE_WINDOW_BYTES) /* or else the home will say */
        on_drained(audit);
}

static void on_line_written(void *ctx, const struct error *failure) {
    struct pending_line *line = ctx;
    struct sftp_audit *audit = line->owner;
    line->write = NULL;
    if (failure) {
        struct error why;
        error_set(&why, ERR_FAILED, "the audit log cannot be written: %s", failure->message);
        fail(audit, &why);
    }
    if (++audit->lines_done < audit->line_count)
        return;
    audit->line_count = audit->lines_done = 0;
    go_on(audit);
}

static void audited_send(struct frame_stream *frames, const struct frame *frame) {
    struct sftp_audit *audit = audit_of(frames);
    if (frame->type != FRAME_DATA && frame->type != FRAME_END)
        frame_stream_send(audit->home, frame);
    else if (audit->unread.first || !offer(audit, frame))
        frame_queue_push(&audit->unread, frame);
    count_held(audit);
}

/* An earlier keeper has logged each request that the home has all of. The place holds what the home
 * has of the next one, which is logged here once it is whole. */
static void take_place(struct sftp_audit *audit, const struct frame *place) {
    struct span rest = place->data, packet;
    struct error err;
    if (sftp_follow(&audit->follower, &rest, &packet, &err) < 0 || rest.len || packet.len)
        fail(audit, &(struct error){ERR_FAILED, "the session's home has lost its place"});
    audit->offset = place->offset;
    audit->has_place = true;
    go_on(audit);
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct sftp_audit *audit = ctx;
    count_held(audit);
    if (frame->type != FRAME_PLACE)
        audit->frames.events->on_frame(audit->frames.ctx, frame);
    else if (!audit->has_place)
        take_place(audit, frame);
}

static void on_end(void *ctx, const struct error *err) {
    frame_stream_on_channel_end(&((struct sftp_audit *)ctx)->frames, err);
}

static void audited_pause_changed(struct frame_stream *frames) {
    frame_stream_pause(audit_of(frames)->home, frames->paused);
}

static void audited_release(struct frame_stream *frames) {
    struct sftp_audit *audit = audit_of(frames);
    frame_stream_close(audit->home);
    for (size_t i = 0; i < audit->line_count; i++)
        audit_write_cancel(audit->lines[i].write);
    defer_cancel(&audit->end);
    frame_queue_clear(&audit->unread);
    frame_queue_clear(&audit->logged);
    sftp_follower_deinit(&audit->follower);
    session_info_freep(&audit->info);
    free_later(audit);
}

struct frame_stream *frame_stream_sftp_audited(struct server *server,
                                               const struct session_info *info,
                                               struct frame_stream *home, bool starts) {
    static const struct frame_stream_ops ops = {audited_send, audited_pause_changed,
                                                audited_release};
    static const struct frame_stream_events events = {on_frame, on_end, on_drained};
    struct sftp_audit *audit = NEW(struct sftp_audit);
    *audit = (struct sftp_audit){{.ops = &ops, .channel = home->channel},
                                 home,
                                 server,
                                 record_copy(&session_info_type, info),
                                 .has_place = starts};
    frame_stream_listen(home, &events, audit);
    return &audit->frames;
}
