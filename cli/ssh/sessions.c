#include "cli/ssh/sessions.h"

#include <signal.h>
#include <utlist.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "cli/exec/caller.h"
#include "cli/terminal/screen.h"
#include "stream/nomad/line_editor.h"

#define FAILURE_STATUS 255
#define HANG_UP_WAIT_MS 10000
#define MAX_OWN_TEXT_BYTES (16 * KIB)
#define MAX_EARLY_SIGNALS 16

struct channel_session {
    struct channel_sessions *owner;
    struct channel_session *prev, *next;
    struct client_channel *channel; /* NULL after ssh has closed it */
    struct caller *caller;
    struct timer give_up;

    /* What ssh has asked for. */
    json_t *command; /* the start fields that say what to run; NULL until then */
    struct string_map env;
    size_t env_bytes;
    char *term; /* NULL without a terminal */
    uint16_t rows, columns;
    struct screen screen;   /* what the output has done to ssh's terminal */
    struct strings signals; /* that wait for the session to start or resume */

    struct line_editor *editor;       /* if ssh's terminal is raw, and the command has none */
    struct buf own_text[STDIO_COUNT]; /* echoes and messages, which go before further output */
    bool has_ended[STDIO_COUNT];
    bool is_connected, has_started, is_output_waiting, has_no_reader, has_finished;
    struct exit_status exit;
};

static void session_free(struct channel_session *session) {
    struct channel_sessions *owner = session->owner;
    DL_DELETE(owner->all, session);
    if (session->caller)
        caller_free(session->caller);
    timer_stop(&session->give_up);
    json_decref(session->command);
    string_map_clear(&session->env);
    strings_clear(&session->signals);
    for (size_t i = 0; i < STDIO_COUNT; i++)
        buf_clear(&session->own_text[i]);
    free(session->term);
    free(session->editor);
    free_later(session);
    if (!owner->all)
        owner->on_none_left(owner->ctx);
}

static void wake(void *ctx) {
    struct channel_session *session = ctx;
    if (session->channel)
        client_wake(session->owner->client);
}

/* Output */

/* A terminal's waits for the end, after which its modes are undone. */
static bool has_sent_eof(const struct channel_session *session) {
    return !session->term && session->has_ended[STREAM_STDOUT] && session->has_ended[STREAM_STDERR];
}

/* By way of the channel if it can: with ControlMaster, our stderr is not the user's. */
static void tell(struct channel_session *session, const char *prefix, const char *text) {
    struct buf *waiting = &session->own_text[STREAM_STDERR];
    if (has_sent_eof(session))
        print_problem("%s%s", prefix, text);
    else if (waiting->len < MAX_OWN_TEXT_BYTES)
        buf_printf(waiting, "orch: %s%s%s", prefix, text, session->term ? "\r\n" : "\n");
    wake(session);
}

/* Returns whether none is left. */
static bool flush_own_text(struct channel_session *session) {
    for (enum stream_id stream = STREAM_STDOUT; stream <= STREAM_STDERR; stream++) {
        struct buf *text = &session->own_text[stream];
        if (text->len)
            buf_consume(text, client_channel_write(session->channel, stream, buf_span(text)));
        if (text->len)
            return false;
    }
    return true;
}

static size_t pass_output(struct channel_session *session, const struct frame *frame) {
    if (!flush_own_text(session))
        return 0;
    if (frame->type == FRAME_END) {
        session->has_ended[frame->stream] = true;
        if (has_sent_eof(session))
            client_channel_send_eof(session->channel);
        return 1;
    }
    if (!session->editor) {
        size_t taken = client_channel_write(session->channel, frame->stream, frame->data);
        AUTO_BUF struct buf unused = {0};
        if (session->term)
            screen_show(&session->screen, span_of(frame->data.data, taken), REACH_ANYTHING,
                        &unused);
        return taken;
    }
    line_editor_print(frame->data, &session->own_text[frame->stream]);
    wake(session);
    return frame->data.len;
}

static size_t on_output(void *ctx, const struct frame *frame) {
    struct channel_session *session = ctx;
    if (!session->channel || (frame->stream != STREAM_STDERR && session->has_no_reader))
        return frame_units(frame);
    size_t taken = pass_output(session, frame);
    session->is_output_waiting |= taken < frame_units(frame);
    return taken;
}

/* Input */

static void on_signal(void *ctx, const char *name) {
    struct channel_session *session = ctx;
    if (signal_from_name(name) && session->signals.count < MAX_EARLY_SIGNALS)
        strings_add(&session->signals, name);
    wake(session);
}

static void send_signals(struct channel_session *session) {
    VEC_EACH (char, name, &session->signals)
        if (!caller_control(session->caller,
                            &(struct frame){FRAME_SIGNAL, .data = span_of_text(name)}))
            return;
    strings_clear(&session->signals);
}

static void send_size(struct channel_session *session) {
    if (session->has_started && !session->editor && session->rows && session->columns)
        caller_control(session->caller, &(struct frame){FRAME_RESIZE, .rows = session->rows,
                                                        .columns = session->columns});
}

static void end_input(struct channel_session *session) {
    if (!session->has_ended[STREAM_STDIN])
        caller_end_input(session->caller);
    session->has_ended[STREAM_STDIN] = true;
}

/* Returns how many keys it took. */
static size_t type_keys(struct channel_session *session, struct span keys) {
    struct buf *echo = &session->own_text[STREAM_STDOUT];
    if (echo->len >= MAX_OWN_TEXT_BYTES)
        return 0;
    AUTO_BUF struct buf line = {0};
    struct span rest = keys;
    enum line_event event = line_editor_type(session->editor, &rest, &line, echo);
    caller_write(session->caller, buf_span(&line));
    if (event == LINE_END_OF_INPUT)
        end_input(session);
    else if (event != LINE_NOTHING)
        on_signal(session, event == LINE_INTERRUPT ? "INT" : "QUIT");
    wake(session);
    return keys.len - rest.len;
}

static void pass_input(struct channel_session *session) {
    for (size_t room; (room = caller_typing_window(session->caller));) {
        struct span waiting = client_channel_peek(session->channel),
                    part = span_take(&waiting, room);
        if (session->editor)
            part.len = part.len ? type_keys(session, span_take(&part, LINE_EDITOR_BYTES)) : 0;
        else
            caller_write(session->caller, part);
        if (!part.len)
            break;
        client_channel_consume(session->channel, part.len);
    }
    /* A terminal's input has no end. */
    if (!client_channel_input_ended(session->channel) || (session->term && !session->editor))
        return;
    AUTO_BUF struct buf line = {0};
    if (session->editor)
        line_editor_flush(session->editor, &line);
    caller_write(session->caller, buf_span(&line));
    end_input(session);
}

/* The session's life */

static void on_writable(void *ctx) {
    ((struct channel_session *)ctx)->is_connected = true;
    wake(ctx);
}

static void on_started(void *ctx, const json_t *fields) {
    struct channel_session *session = ctx;
    if (!session->channel)
        return;
    destination_settle(session->owner->destination, fields);
    if (session->term && !json_bool_at(fields, "Tty") && !session->editor)
        session->editor = NEW(struct line_editor);
    session->has_started = true;
    send_size(session);
    wake(session);
}

static void on_notice(void *ctx, const char *text) {
    if (((struct channel_session *)ctx)->term)
        tell(ctx, "", text);
}

static void on_caveat(void *ctx, const char *text) {
    tell(ctx, "warning: ", text);
}

static void explain_failure(struct channel_session *session, const struct error *err) {
    AUTO_FREE char *safe = text_printable(err->message);
    const char *advice = "";
    if (text_equal(safe, "Permission denied"))
        advice = "; it takes a token (orch login, or ORCH_TOKEN) that may exec in this task";
    else if (text_after(safe, "must provide task name"))
        advice = "; add +task=NAME to the host name, before its suffix";
    AUTO_FREE char *text = xasprintf("%s%s", safe, advice);
    tell(session, "", text);
}

static void on_finished(void *ctx, int status, const struct error *err) {
    struct channel_session *session = ctx;
    if (!session->channel) {
        session_free(session);
        return;
    }
    session->exit = (struct exit_status){err ? FAILURE_STATUS : status,
                                         .signal = caller_exit_signal(session->caller)};
    if (session->has_no_reader && status == 128 + SIGHUP)
        session->exit = (struct exit_status){128 + SIGPIPE, .signal = SIGPIPE};
    if (caller_exit_cause(session->caller))
        tell(session, "", caller_exit_cause(session->caller));
    caller_free(TAKE(session->caller));
    session->is_connected = session->has_started = false;
    session->has_finished = !destination_release(session->owner->destination, session, err);
    struct mode_changes undo = {0};
    screen_undo(&session->screen, &undo);
    buf_append(&session->own_text[STREAM_STDOUT], span_of(undo.text, undo.len));
    if (err && session->has_finished)
        explain_failure(session, err);
    wake(session);
}

static void start(struct channel_session *session) {
    static const struct caller_events events = {on_writable, on_started, on_output,
                                                on_finished, on_notice,  on_caveat};
    struct destination *destination = session->owner->destination;
    json_auto_t *fields = destination_claim(destination, session);
    if (!fields)
        return;
    json_object_update(fields, session->command);
    session->caller = caller_start(&destination->api, fields, true, &events, session);
}

static void give_up(void *ctx) {
    session_free(ctx);
}

/* The caller stays until the hang-up has taken effect, so that a resume repeats it. */
static void close_channel(struct channel_session *session) {
    destination_release(session->owner->destination, session, NULL);
    client_channel_close(TAKE(session->channel));
    if (!session->is_connected) {
        session_free(session);
        return;
    }
    caller_control(session->caller, &(struct frame){.type = FRAME_HANGUP});
    timer_start(&session->give_up, HANG_UP_WAIT_MS, give_up, session);
    caller_retry(session->caller);
}

static void on_turn(void *ctx) {
    struct channel_session *session = ctx;
    if (client_channel_is_cut(session->channel)) {
        close_channel(session);
        return;
    }
    bool is_flushed = flush_own_text(session);
    if (session->has_finished && is_flushed) {
        client_channel_send_exit(session->channel, session->exit);
        close_channel(session);
    } else if (session->has_started) {
        send_signals(session);
        if (session->is_output_waiting) {
            session->is_output_waiting = false;
            caller_retry(session->caller);
        }
        pass_input(session);
    } else if (session->command && !session->caller && !session->has_finished) {
        start(session);
    }
}

/* Requests */

static uint16_t clamp_size(int size) {
    return (uint16_t)MIN(MAX(size, 0), UINT16_MAX);
}

static void read_size(struct channel_session *session, ssh_message request) {
    session->rows = clamp_size(libssh.ssh_message_channel_request_pty_height(request));
    session->columns = clamp_size(libssh.ssh_message_channel_request_pty_width(request));
}

static bool add_variable(struct channel_session *session, ssh_message request) {
    const char *name = libssh.ssh_message_channel_request_env_name(request);
    const char *value = libssh.ssh_message_channel_request_env_value(request);
    session->env_bytes += strlen(name) + strlen(value) + 2;
    if (!*name || strchr(name, '=') || session->env_bytes > MAX_COMMAND_BYTES)
        return false;
    string_map_set(&session->env, name, value);
    return true;
}

/* `line` is NULL for the task's shell. */
static void choose_command(struct channel_session *session, const char *line) {
    CLEANUP(exec_spec_freep) struct exec_spec *spec = record_new(&exec_spec_type);
    if (line) {
        strings_add(&spec->command, "/bin/sh");
        strings_add(&spec->command, "-c");
        strings_add(&spec->command, line);
    }
    string_map_merge(&spec->env, &session->env);
    text_replace(&spec->term, session->term ? session->term : "");
    spec->tty = session->term;
    spec->rows = session->rows;
    spec->columns = session->columns;
    session->command = record_encode(&exec_spec_type, spec);
    json_object_del(session->command, "User"); /* the host name gives it */
    json_object_set_new(session->command, "Split", json_boolean(line));
}

static bool prepare(struct channel_session *session, ssh_message request) {
    switch (libssh.ssh_message_subtype(request)) {
    case SSH_CHANNEL_REQUEST_PTY:
        text_replace(&session->term, libssh.ssh_message_channel_request_pty_term(request));
        read_size(session, request);
        return true;
    case SSH_CHANNEL_REQUEST_ENV:
        return add_variable(session, request);
    case SSH_CHANNEL_REQUEST_SHELL:
        choose_command(session, NULL);
        return true;
    case SSH_CHANNEL_REQUEST_EXEC:
        choose_command(session, libssh.ssh_message_channel_request_command(request));
        return true;
    case SSH_CHANNEL_REQUEST_SUBSYSTEM:
        if (!text_equal(libssh.ssh_message_channel_request_subsystem(request), "sftp"))
            return false;
        free(TAKE(session->term));
        session->command = json_pack("{ss}", "Kind", "sftp");
        return true;
    default:
        return false;
    }
}

/* libssh does not name a request that it does not know. Without a terminal, the only one that
 * OpenSSH sends is eow@openssh.com, as in `ssh HOST yes | head`. */
static bool says_reader_left(const struct channel_session *session, ssh_message request) {
    return libssh.ssh_message_subtype(request) == SSH_CHANNEL_REQUEST_UNKNOWN && !session->term &&
           session->has_started && client_is_openssh(session->owner->client);
}

static bool on_request(void *ctx, ssh_message request) {
    struct channel_session *session = ctx;
    if (libssh.ssh_message_subtype(request) == SSH_CHANNEL_REQUEST_WINDOW_CHANGE && session->term) {
        read_size(session, request);
        send_size(session);
        return true;
    }
    if (says_reader_left(session, request)) {
        session->has_no_reader = true;
        caller_control(session->caller, &(struct frame){.type = FRAME_HANGUP});
        return true;
    }
    return !session->command && prepare(session, request);
}

void channel_sessions_open(struct channel_sessions *sessions, ssh_message request) {
    static const struct client_channel_events events = {on_turn, on_request, on_signal};
    struct client_channel *channel = client_accept(sessions->client, request);
    if (!channel)
        return;
    struct channel_session *session = NEW(struct channel_session);
    *session = (struct channel_session){sessions, .channel = channel};
    DL_APPEND(sessions->all, session);
    client_channel_listen(channel, &events, session);
}

void channel_sessions_deinit(struct channel_sessions *sessions) {
    while (sessions->all)
        session_free(sessions->all);
}
