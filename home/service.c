#include "home/service.h"

#include <utlist.h>

#include "base/text.h"

struct home_request {
    struct home *home;
    struct home_request *prev, *next;
    struct frame_stream *stream;
    json_t *fields; /* of a request for a journal that waits for its session */
};

/* Returns the stream. */
static struct frame_stream *request_free(struct home_request *request) {
    DL_DELETE(request->home->requests, request);
    json_decref(request->fields);
    free_later(request);
    return request->stream;
}

static void give_journal(struct home *home, const json_t *fields, struct frame_stream *stream) {
    sessions_give_journal(&home->sessions, json_text_at(fields, "SessionID"),
                          json_text_at(fields, "HomeSecret"), stream);
}

static void give_awaited_journal(struct home *home, const char *id) {
    for (struct home_request *each = home->requests; each; each = each->next) {
        if (!text_equal(json_text_at(each->fields, "SessionID"), id))
            continue;
        json_auto_t *fields = json_incref(each->fields);
        give_journal(home, fields, request_free(each));
        return;
    }
}

static int start(struct home *home, const json_t *fields, struct frame_stream *stream,
                 struct error *err) {
    CLEANUP(session_order_freep)
    struct session_order *order = sessions_decode_order(&home->sessions, fields, err);
    CLEANUP(exec_spec_freep)
    struct exec_spec *spec = order ? record_decode(&exec_spec_type, fields, err) : NULL;
    if (!spec || exec_spec_validate(spec, err) < 0)
        return -1;
    struct source *source = home->open_source(home, fields, order, spec, err);
    if (!source)
        return -1;
    session_start(&home->sessions, order, source, stream);
    give_awaited_journal(home, order->info->id);
    return 0;
}

static int dispatch(struct home *home, const json_t *fields, struct frame_stream *stream,
                    struct error *err) {
    const char *method = json_text_at(fields, "Method");
    if (text_equal(method, EXEC_METHOD))
        return start(home, fields, stream, err);
    if (text_equal(method, ATTACH_METHOD))
        sessions_attach(&home->sessions, fields, stream);
    else if (text_equal(method, JOURNAL_METHOD))
        give_journal(home, fields, stream);
    else
        return error_set(err, ERR_UNSUPPORTED, "the session's home has no method \"%s\"", method);
    return 0;
}

static bool must_wait(const struct home *home, const json_t *fields) {
    return text_equal(json_text_at(fields, "Method"), JOURNAL_METHOD) &&
           json_bool_at(fields, "Wait") &&
           !tree_get(&home->sessions.by_id, json_text_at(fields, "SessionID"));
}

static void on_frame(void *ctx, const struct frame *frame) {
    struct home_request *request = ctx;
    struct home *home = request->home;
    struct error err;
    error_set(&err, ERR_INVALID, "a stream must begin with its request, and then await the answer");
    json_auto_t *fields =
        frame->type == FRAME_START && !request->fields ? frame_fields(frame, &err) : NULL;
    if (fields && must_wait(home, fields)) {
        request->fields = TAKE(fields);
        return;
    }
    struct frame_stream *stream = request_free(request);
    if (!fields || dispatch(home, fields, stream, &err) < 0)
        frame_stream_fail(stream, &err);
}

static void on_end(void *ctx, const struct error *err) {
    frame_stream_close(request_free(ctx));
}

void home_serve(struct home *home, struct frame_stream *stream) {
    static const struct frame_stream_events events = {.on_frame = on_frame, .on_end = on_end};
    struct home_request *request = NEW(struct home_request);
    *request = (struct home_request){home, .stream = stream};
    DL_APPEND(home->requests, request);
    frame_stream_listen(stream, &events, request);
}

void home_abort(struct home *home, const struct error *why) {
    while (home->requests)
        frame_stream_fail(request_free(home->requests), why);
    sessions_abort(&home->sessions, why);
}

json_t *home_journal_request(const char *id, const char *home_secret, bool waits) {
    return json_pack("{ss ss sb}", "SessionID", id, "HomeSecret", home_secret, "Wait", waits);
}

struct frame_stream *home_call(struct channel *channel, const char *method, json_t *request) {
    json_auto_t *fields = request;
    struct frame_stream *stream = frame_stream_on_channel(channel);
    json_set_text(fields, "Method", method);
    frame_stream_send_fields(stream, FRAME_START, fields);
    return stream;
}
