/* Starts the shim in a task through Nomad's exec, and uploads it first if the task asks for it. */
#include "base/text.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/backend/nomad/launch_script.h"
#include "shim/programs.h"
#include "stream/nomad/exec_channel.h"

#define SHELL "/bin/sh"
#define NO_SHELL "the task has no shell at " SHELL
#define TIMEOUT_MS 30000
#define MAX_SAID_BYTES (4 * KIB)
#define MAX_KNOWN_SHELLS 4096
#define MAX_SILENT_ENDS 3

struct launch {
    struct nomad_backend *nomad;
    const struct session_info *session;
    char *token;
    bool seeks_shell, has_uploaded;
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
    channel_close(launch->exec);
    timer_stop(&launch->timeout);
    buf_clear(&launch->said);
    free(launch->token);
    free_later(launch);
}

static void finish(struct launch *launch, struct channel *shim, const struct error *err) {
    launch_free(launch);
    launch->done(launch->ctx, shim, err);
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
        finish(launch, TAKE(launch->exec), NULL);
    else if (text_after(line, SHIM_UPLOAD))
        upload(launch, text_after(line, SHIM_UPLOAD));
    else if (text_after(line, SHIM_UNFIT))
        finish_unfit(launch, text_after(line, SHIM_UNFIT));
    else
        buf_printf(&launch->said, "%s ", line);
    return len + 1;
}

static bool blames_shell(const char *text) {
    return text_matches(text, "*" SHELL "*no such file or directory*") ||
           text_matches(text, "*" SHELL "*not found*") ||
           text_matches(text, "*" SHELL "*ermission denied*");
}

static void connect_to_nomad(struct launch *launch);

static void run_again(struct launch *launch) {
    launch->has_uploaded = false;
    channel_close(TAKE(launch->exec));
    connect_to_nomad(launch);
}

static void note_shell(struct launch *launch) {
    struct tree *known = &launch->nomad->tasks_with_shell;
    AUTO_FREE char *key = task_key(launch->session);
    if (known->count == MAX_KNOWN_SHELLS)
        tree_clear(known, NULL);
    tree_put(known, key, known);
    launch->seeks_shell = false;
    run_again(launch);
}

/* With Docker, Nomad 1.11 now and then reports the end of an exec that has yet to start. */
static void on_end(void *ctx, const struct error *err) {
    struct launch *launch = ctx;
    buf_append(&launch->said, channel_peek(launch->exec));
    buf_append(&launch->said, nomad_exec_stderr(launch->exec));
    const char *said = err ? err->message : buf_text(&launch->said);
    AUTO_FREE char *why = xasprintf("the shim did not start%s%s", *said ? ": " : "", said);
    if (blames_shell(said))
        finish_unfit(launch, NO_SHELL);
    else if (err)
        finish(launch, NULL, err);
    else if (launch->seeks_shell)
        note_shell(launch);
    else if (!*said && launch->silent_ends++ < MAX_SILENT_ENDS)
        run_again(launch);
    else
        finish_unfit(launch, why);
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
    json_object_set_new(request, "Tty", json_boolean(launch->seeks_shell));
    json_object_set_new(request, "Cmd",
                        launch->seeks_shell ? json_pack("[sss]", SHELL, "-c", ":")
                                            : script_command(launch->session));
    launch->exec = nomad_exec_channel(peer, request);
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

void nomad_launch_shim(struct nomad_backend *nomad, const struct session_info *session,
                       const char *driver, const char *token, struct operation *operation,
                       launched_fn *done, void *ctx) {
    AUTO_FREE char *key = task_key(session);
    struct launch *launch = NEW(struct launch);
    *launch = (struct launch){nomad,        session,   xstrdup(token), .operation = operation,
                              .done = done, .ctx = ctx};
    /* Such a driver's execs all hang after one whose program was missing, unless that had a
     * terminal. */
    launch->seeks_shell =
        nomad_driver_is_fragile(driver) && !tree_get(&nomad->tasks_with_shell, key);
    *operation = (struct operation){launch_free, launch};
    timer_start(&launch->timeout, TIMEOUT_MS, on_timeout, launch);
    connect_to_nomad(launch);
}
