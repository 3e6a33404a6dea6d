/* Starts the shim in a task through Nomad's exec, and uploads it first if the task asks for it.
 * Where there is no shell, a companion puts it in place. A companion's way to it is preferred to
 * Nomad's. */
#include <stdio.h>

#include "base/id.h"
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/backend/nomad/launch_script.h"
#include "shim/programs.h"
#include "stream/nomad/exec_channel.h"

#define TIMEOUT_MS 30000          /* the script waits as long for each read */
#define COMPANION_PATIENCE_MS 500 /* a slower one gets the session later */
#define MAX_SAID_BYTES (4 * KIB)
#define MAX_KNOWN_ENTRIES 4096
#define MAX_SILENT_ENDS 3
#define NO_COMPANION "the task's node has no companion"

struct launch {
    struct nomad_backend *nomad;
    const struct session_info *session;
    char *token;
    const char *entry; /* what Nomad runs: SHELL or PLACED_SHIM */
    bool is_fragile, can_resume, needs_toolbox, is_probing, has_uploaded;
    struct shim_ticket ticket;
    struct operation companion_call;
    unsigned silent_ends;
    struct rpc_connect *connect;
    struct channel *exec;
    struct buf said; /* what is not the script's, such as the complaint of a container's runtime */
    struct timer timeout;
    struct operation *operation;
    launched_fn *done;
    void *ctx;
};

static void launch_free(void *ctx) {
    struct launch *launch = ctx;
    launch->operation->cancel = NULL;
    rpc_connect_cancel(launch->connect);
    operation_cancel(&launch->companion_call);
    channel_close(launch->exec);
    timer_stop(&launch->timeout);
    buf_clear(&launch->said);
    free(launch->token);
    free_later(launch);
}

static void finish(struct launch *launch, const struct shim_way *way, const struct error *err) {
    launch_free(launch);
    launch->done(launch->ctx, way, err);
}

static void finish_unfit(struct launch *launch, const char *why) {
    AUTO_FREE char *printable = text_printable(why);
    struct error err;
    error_set(&err, ERR_UNSUPPORTED, "%.200s", printable);
    finish(launch, NULL, &err);
}

static char *task_key(const struct session_info *session) {
    return xasprintf("%s/%s", session->alloc_id, session->task);
}

static void upload(struct launch *launch, const char *machine) {
    size_t count;
    const struct shim_program *programs = shim_programs(&count);
    for (size_t i = 0; i < count && !launch->has_uploaded; i++) {
        if (!text_equal(programs[i].machine, machine))
            continue;
        AUTO_FREE char *size = xasprintf("%zu\n", programs[i].bytes.len);
        channel_write_parts(launch->exec, (struct span[]){span_of_text(size), programs[i].bytes},
                            2);
        launch->has_uploaded = true;
        return;
    }
    AUTO_FREE char *why = xasprintf("this orch has no shim for the processor \"%s\"", machine);
    finish_unfit(launch, why);
}

static void note_entry(const struct launch *launch) {
    struct tree *entries = &launch->nomad->entries;
    AUTO_FREE char *key = task_key(launch->session);
    if (entries->count == MAX_KNOWN_ENTRIES)
        tree_clear(entries, NULL);
    tree_put(entries, key, (void *)launch->entry);
}

static void read_ticket(struct shim_ticket *ticket, const char *text) {
    struct shim_ticket read = {0};
    if (sscanf(text, "%36s %36s", read.key, read.proof) == 2 && id_is_valid(read.key) &&
        id_is_valid(read.proof))
        *ticket = read;
}

static void on_reached(void *ctx, struct channel *stream) {
    struct launch *launch = ctx;
    channel_pause(launch->exec, false);
    struct shim_way way = {stream, .is_companion = true};
    if (!stream)
        way = (struct shim_way){TAKE(launch->exec), .ticket = launch->ticket};
    finish(launch, &way, NULL);
}

static void choose_way(struct launch *launch) {
    if (launch->can_resume && *launch->ticket.key &&
        companion_serial(launch->nomad, launch->session))
        companion_reach(launch->nomad, launch->session, &launch->ticket, COMPANION_PATIENCE_MS,
                        &launch->companion_call, on_reached, launch);
    else
        on_reached(launch, NULL);
}

static void blame_companion(struct launch *launch, const struct error *err) {
    AUTO_FREE char *why = xasprintf("the node's companion failed: %s", err->message);
    finish_unfit(launch, why);
}

static void on_toolbox_placed(void *ctx, const struct error *err) {
    if (err)
        blame_companion(ctx, err);
    else
        choose_way(ctx);
}

/* A task gets the toolbox only now that Nomad has let the caller in. */
static void on_ready(struct launch *launch) {
    note_entry(launch);
    channel_pause(launch->exec, true);
    if (!launch->needs_toolbox)
        choose_way(launch);
    else if (companion_serial(launch->nomad, launch->session))
        companion_place(launch->nomad, launch->session, "Toolbox", &launch->companion_call,
                        on_toolbox_placed, launch);
    else
        finish_unfit(launch, NO_COMPANION);
}

static void leave_entry(struct launch *launch, const char *why);

static size_t on_data(void *ctx, struct span data) {
    struct launch *launch = ctx;
    const uint8_t *end = memchr(data.data, '\n', data.len);
    size_t len = end ? (size_t)(end - data.data) : data.len;
    if (launch->said.len + len > MAX_SAID_BYTES) {
        finish_unfit(launch, "the task's " SHELL " does not behave as a shell");
        return data.len;
    }
    if (!end)
        return 0;
    AUTO_FREE char *line = xstrndup((const char *)data.data, len);
    if (text_equal(line, SHIM_READY))
        on_ready(launch);
    else if (text_after(line, SHIM_TICKET))
        read_ticket(&launch->ticket, text_after(line, SHIM_TICKET));
    else if (text_after(line, SHIM_UPLOAD))
        upload(launch, text_after(line, SHIM_UPLOAD));
    else if (text_after(line, SHIM_UNFIT))
        leave_entry(launch, text_after(line, SHIM_UNFIT));
    else
        buf_printf(&launch->said, "%s ", line);
    return len + 1;
}

static bool blames_entry(const struct launch *launch, const char *text) {
    const char *rest = strstr(text, launch->entry) ?: "";
    return strstr(rest, "no such file or directory") || strstr(rest, "not found") ||
           strstr(rest, "ermission denied");
}

static void connect_to_nomad(struct launch *launch);

static void close_exec(struct launch *launch) {
    launch->has_uploaded = false;
    launch->ticket = (struct shim_ticket){0};
    channel_close(TAKE(launch->exec));
}

/* A session that is returned to has a shim in place. */
static void on_shim_placed(void *ctx, const struct error *err) {
    struct launch *launch = ctx;
    if (err && !launch->session->has_shim)
        blame_companion(launch, err);
    else
        connect_to_nomad(launch);
}

static bool may_do_without_shell(const struct launch *launch) {
    const struct session_info *session = launch->session;
    return !session->reaches_host &&
           (session->has_shim || companion_serial(launch->nomad, session));
}

static void enter_by(struct launch *launch, const char *entry, bool is_known) {
    bool is_shell = text_equal(entry, SHELL);
    launch->entry = entry;
    /* Such a driver's execs all hang after one whose program was missing, unless that had a
     * terminal. A task can delete its shim. */
    launch->is_probing = launch->is_fragile && !(is_known && is_shell);
    bool has_companion = companion_serial(launch->nomad, launch->session);
    if (has_companion && !is_shell)
        companion_place(launch->nomad, launch->session, "Shim", &launch->companion_call,
                        on_shim_placed, launch);
    else if (!has_companion && launch->needs_toolbox)
        finish_unfit(launch, NO_COMPANION);
    else
        connect_to_nomad(launch);
}

/* A shim that a companion places needs none of the task's programs. */
static void leave_entry(struct launch *launch, const char *why) {
    if (!text_equal(launch->entry, SHELL) || !may_do_without_shell(launch)) {
        finish_unfit(launch, why);
        return;
    }
    close_exec(launch);
    buf_clear(&launch->said);
    enter_by(launch, PLACED_SHIM, false);
}

/* With Docker, Nomad 1.11 now and then reports the end of an exec that has yet to start. */
static void on_end(void *ctx, const struct error *err) {
    struct launch *launch = ctx;
    operation_cancel(&launch->companion_call);
    buf_append(&launch->said, channel_peek(launch->exec));
    buf_append(&launch->said, nomad_exec_stderr(launch->exec));
    close_exec(launch);
    const char *said = err ? err->message : buf_text(&launch->said);
    AUTO_FREE char *why = xasprintf("the shim did not start%s%s", *said ? ": " : "", said);
    if (blames_entry(launch, said)) {
        leave_entry(launch, text_equal(launch->entry, SHELL) ? NO_SHELL
                                                             : NO_SHELL
                                ", and cannot run " PLACED_SHIM);
    } else if (err) {
        finish(launch, NULL, err);
    } else if (launch->is_probing || (!*said && launch->silent_ends++ < MAX_SILENT_ENDS)) {
        launch->is_probing = false;
        buf_clear(&launch->said);
        connect_to_nomad(launch);
    } else {
        finish_unfit(launch, why);
    }
}

static json_t *script_command(const struct session_info *session) {
    size_t count;
    const struct shim_program *programs = shim_programs(&count);
    AUTO_BUF struct buf name = {0}, sizes = {0};
    buf_printf(&name, "shim");
    for (size_t i = 0; i < count; i++) {
        buf_printf(&name, "-%s", programs[i].digest);
        buf_printf(&sizes, "%s%zu", i ? " " : "", programs[i].bytes.len);
    }
    return json_pack("[ssssssss]", SHELL, "-c", launch_script, "orch-shim", session->id,
                     buf_text(&name), buf_text(&sizes), session->reaches_host ? "host" : "task");
}

static json_t *entry_command(const struct launch *launch) {
    if (text_equal(launch->entry, SHELL))
        return launch->is_probing ? json_pack("[sss]", SHELL, "-c", ":")
                                  : script_command(launch->session);
    return json_pack("[ss]", PLACED_SHIM, launch->is_probing ? "probe" : "start");
}

static void on_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct launch *launch = ctx;
    launch->connect = NULL;
    if (err) {
        finish(launch, NULL, err);
        return;
    }
    json_auto_t *request =
        nomad_exec_arguments(&launch->nomad->backend, launch->token, launch->session);
    json_object_set_new(request, "Tty", json_boolean(launch->is_probing));
    json_object_set_new(request, "Cmd", entry_command(launch));
    launch->exec = nomad_exec_channel(peer, request, launch->session->tty);
    channel_listen(launch->exec, &events, launch);
}

static void connect_to_nomad(struct launch *launch) {
    const struct nomad_backend *nomad = launch->nomad;
    launch->connect =
        rpc_pool_connect(nomad->backend.server->pool, nomad->servers, on_connected, launch);
}

static void on_timeout(void *ctx) {
    finish(ctx, NULL,
           &(struct error){ERR_UNAVAILABLE, "the task has not started the shim in time"});
}

void nomad_launch_shim(struct nomad_backend *nomad, const struct launch_order *order,
                       struct operation *operation, launched_fn *done, void *ctx) {
    struct launch *launch = NEW(struct launch);
    *launch = (struct launch){nomad,
                              order->session,
                              xstrdup(order->token),
                              .is_fragile = nomad_driver_is_fragile(order->driver),
                              .can_resume = order->can_resume,
                              .needs_toolbox = order->needs_toolbox,
                              .operation = operation,
                              .done = done,
                              .ctx = ctx};
    *operation = (struct operation){launch_free, launch};
    timer_start(&launch->timeout, TIMEOUT_MS, on_timeout, launch);
    AUTO_FREE char *key = task_key(order->session);
    const char *known = tree_get(&nomad->entries, key);
    if (known && (text_equal(known, SHELL) || may_do_without_shell(launch)))
        enter_by(launch, known, true);
    else
        enter_by(launch, SHELL, false);
}
