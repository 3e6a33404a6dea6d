/* The part of the `shim` target that starts a shim: Nomad's exec messages, and the lines in them.
 */
#pragma once

#include "base/base64.h"
#include "base/id.h"
#include "gateway/backend/nomad/backend_private.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/wire.h"
#include "tests/unit/virtual_clock.h"

#define MAX_EXECS 10
/* Declares the function that the linker puts in place of `name`; see meson.build. */
#define STAND_IN(name) __typeof__(name) __wrap_##name

enum launch_option {
    IS_FRAGILE = 1,
    HAD_SHIM = 2, /* so it is looked for without a shell too */
    COMES_IN_PIECES = 4,
};

static struct launching {
    struct wire exec; /* the latest */
    size_t exec_count, piece_bytes;
    struct deferred connect;
    rpc_connected_fn *connected;
    bool is_done;
} launching;

/* In place of the link to Nomad, and of the node's companion. */
STAND_IN(rpc_pool_connect);
STAND_IN(rpc_open_stream);
STAND_IN(yamux_widen);
STAND_IN(companion_serial);

static inline void on_connect_due(void *ctx) {
    launching.connected(ctx, NULL, NULL);
}

// NOLINTBEGIN(misc-definitions-in-headers)
struct rpc_connect *__wrap_rpc_pool_connect(struct rpc_pool *pool,
                                            const struct rpc_destination *destination,
                                            rpc_connected_fn *done, void *ctx) {
    launching.connected = done;
    defer(&launching.connect, on_connect_due, ctx);
    return NULL;
}

struct channel *__wrap_rpc_open_stream(struct rpc_peer *peer, const char *method,
                                       const json_t *args) {
    assert(launching.exec_count < MAX_EXECS);
    assert(!launching.exec_count || launching.exec.channel.closed);
    launching.exec_count++;
    buf_clear(&launching.exec.written);
    launching.exec = wire_make(launching.piece_bytes);
    channel_deliver(&launching.exec.channel, span_of_text("\x80")); /* the acknowledgement */
    return &launching.exec.channel;
}

void __wrap_yamux_widen(struct channel *channel, uint32_t window) {
}

uint64_t __wrap_companion_serial(const struct nomad_backend *nomad,
                                 const struct session_info *session) {
    return 0;
}
// NOLINTEND(misc-definitions-in-headers)

static inline void on_launched(void *ctx, const struct shim_way *way, const struct error *err) {
    assert(!launching.is_done && !way != !err);
    launching.is_done = true;
    if (err) {
        check_error(err);
        assert(err->code != ERR_UNSUPPORTED || !strpbrk(err->message, "\033\r"));
        return;
    }
    const struct shim_ticket *ticket = &way->ticket;
    assert(!*ticket->key || (id_is_valid(ticket->key) && id_is_valid(ticket->proof)));
    channel_close(way->channel);
}

static inline void send_message(json_t *fields) {
    json_auto_t *message = fields;
    AUTO_BUF struct buf packed = {0};
    pack_value(&packed, message);
    wire_feed(&launching.exec, buf_span(&packed));
}

/* The step's numbers are how often its text is repeated, and whether the line is left unfinished.
 */
static inline void send_output(const char *stream, const struct step *step) {
    AUTO_BUF struct buf line = {0}, payload = {0};
    for (size_t times = 1 + step_number(step, 0, 64); times--;)
        buf_append(&line, step->text);
    buf_append(&line, span_of_text(step->numbers[1] ? "" : "\n"));
    buf_printf(&payload, "{\"%s\":{\"data\":\"", stream);
    base64_encode(&payload, buf_span(&line));
    buf_printf(&payload, "\"}}");
    send_message(json_pack("{ss}", "Payload", buf_text(&payload)));
}

static inline void run_launch_step(const struct step *step) {
    AUTO_FREE char *text = text_of(step->text);
    if (step->verb == 'o' || step->verb == 'e')
        send_output(step->verb == 'o' ? "stdout" : "stderr", step);
    else if (step->verb == 'm')
        send_message(json_pack("{so}", "Payload", json_string_nocheck(text)));
    else if (step->verb == 'E')
        send_message(json_pack("{s{so sI}}", "Error", "Message", json_string_nocheck(text), "Code",
                               (json_int_t)step->numbers[0]));
    else if (step->verb == 'r')
        wire_feed(&launching.exec, step->text);
    else if (step->verb == 'c')
        channel_end(&launching.exec.channel);
}

static inline void launch_shim(size_t options, struct span script) {
    struct server server = {0};
    struct nomad_backend nomad = {.backend = {.server = &server, .region = "here"}};
    CLEANUP(session_info_freep) struct session_info *info = record_new(&session_info_type);
    info->has_shim = options & HAD_SHIM;
    launching = (struct launching){.piece_bytes =
                                       options & COMES_IN_PIECES ? piece_bytes_for(script) : WHOLE};
    struct operation operation;
    nomad_launch_shim(
        &nomad, &(struct launch_order){info, options & IS_FRAGILE ? "exec" : "docker", .token = ""},
        &operation, on_launched, NULL);
    for (loop_step(); script.len && !launching.is_done; loop_step()) {
        struct step step = take_step(&script);
        run_launch_step(&step);
    }
    if (!launching.is_done)
        virtual_clock_advance(DAY_MS);
    assert(launching.is_done && launching.exec.channel.closed);
    buf_clear(&launching.exec.written);
    tree_clear(&nomad.entries, NULL);
}
