/* Where a token's policies do not tell the gateway enough, it probes: it asks for an exec or a
 * log that is faulty in a way which Nomad notices only after it has judged the token. Whoever asks
 * the same question while a probe is under way shares it. */
#include <utlist.h>

#include "base/text.h"
#include "gateway/access/refusal.h"
#include "gateway/backend/nomad/backend_private.h"
#include "gateway/session/rights.h"
#include "rpc/wire.h"
#include "stream/nomad/messages.h"

#define ANSWER_TIMEOUT_MS 5000
/* No file has a NUL in its name. */
#define NO_PROGRAM "orch-checks-access\0"

struct question {
    struct nomad_backend *nomad;
    char *key; /* all that Nomad's verdict depends on */
    bool is_narrowed;
    struct error denial; /* with why orch could not judge it */
    const char *method;
    json_t *args;
    struct probe *probe;
    struct question *prev, *next;
    struct operation *operation;
    authorized_fn *done;
    void *ctx;
};

struct probe {
    struct nomad_backend *nomad;
    char *key;
    const char *method;
    json_t *args; /* of the question that started it */
    struct question *questions;
    struct rpc_connect *connect;
    struct channel *stream;
    struct rpc_stream_reader reader;
    struct timer timeout;
    bool is_over;
};

json_t *nomad_exec_arguments(const struct backend *backend, const char *token,
                             const struct session_info *session) {
    json_t *args = json_object();
    json_set_text(args, "Region", backend->region);
    json_set_text(args, "AuthToken", token);
    json_set_text(args, "Namespace", session->namespace);
    json_set_text(args, "JobID", session->job_id);
    json_set_text(args, "AllocID", session->alloc_id);
    json_set_text(args, "Task", session->task);
    return args;
}

/* Leaves the probe's questions to the caller. Safe twice. */
static void probe_stop(struct probe *probe) {
    if (probe->is_over)
        return;
    probe->is_over = true;
    rpc_connect_cancel(probe->connect);
    channel_close(probe->stream);
    timer_stop(&probe->timeout);
    tree_remove(&probe->nomad->probes, probe->key);
    json_decref(probe->args);
    free(probe->key);
    free_later(probe);
}

static void question_free(void *ctx) {
    struct question *question = ctx;
    question->operation->cancel = NULL;
    DL_DELETE(question->probe->questions, question);
    if (!question->probe->questions)
        probe_stop(question->probe);
    json_decref(question->args);
    free(question->key);
    free_later(question);
}

static void ask(struct question *question);

/* What kept a shared probe from a verdict may concern only the task that it went to, such as a hung
 * node. So each other task gets a probe of its own. False if the question has had that. */
static bool narrow(struct question *question) {
    if (question->is_narrowed)
        return false;
    AUTO_FREE char *shared = question->key;
    const char *task = json_text_at(question->args, "Task");
    question->key = xasprintf("%s/%zu/%s/%s", json_text_at(question->args, "AllocID"), strlen(task),
                              task, shared);
    question->is_narrowed = true;
    return true;
}

/* `err` is NULL if the token is allowed. */
static void finish(struct probe *probe, const struct error *err) {
    json_auto_t *asked = json_incref(probe->args);
    probe_stop(probe);
    for (struct question *question; (question = probe->questions);) {
        if (err && err->code != ERR_DENIED && !json_equal(question->args, asked) &&
            narrow(question)) {
            DL_DELETE(probe->questions, question);
            ask(question);
            continue;
        }
        question_free(question);
        question->done(question->ctx, err && err->code == ERR_DENIED ? &question->denial : err);
    }
}

static void finish_unjudged(struct probe *probe, const char *cause) {
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "Nomad did not judge the token: %s", cause);
    finish(probe, &err);
}

/* The complaints that Nomad has only for a token that it has accepted. Each is matched from its
 * start: an earlier error may quote the caller's text, or a system call's "invalid argument". */
static bool follows_verdict(const struct error *err) {
    static const char *const patterns[] = {
        "command is not present", "must provide task name", "task \"*\" is not running*",
        "task \"*\" not started yet*",
        "rpc error: code = Unknown desc = *failed to start command*"};
    for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
        if (text_matches(err->message, patterns[i]))
            return true;
    return false;
}

static size_t on_data(void *ctx, struct span data) {
    struct probe *probe = ctx;
    json_auto_t *message = NULL;
    struct error err;
    ssize_t used = rpc_stream_read(&probe->reader, data, &message, &err);
    if (used >= 0 && !message)
        return (size_t)used;
    if (message && (nomad_message_error(message, &err) == 0 || follows_verdict(&err)))
        finish(probe, NULL);
    else if (message && (err.code == ERR_DENIED || err.code == ERR_NOT_FOUND))
        finish(probe, &err);
    else
        finish_unjudged(probe, err.message);
    return data.len;
}

static void on_end(void *ctx, const struct error *cause) {
    finish_unjudged(ctx, cause ? cause->message : "it closed the stream");
}

static void on_timeout(void *ctx) {
    finish_unjudged(ctx, "no answer in time");
}

static void on_connected(void *ctx, struct rpc_peer *peer, const struct error *err) {
    static const struct channel_events events = {.on_data = on_data, .on_end = on_end};
    struct probe *probe = ctx;
    probe->connect = NULL;
    if (err) {
        finish_unjudged(probe, err->message);
        return;
    }
    probe->stream = rpc_open_stream(peer, probe->method, probe->args);
    channel_listen(probe->stream, &events, probe);
}

static void ask(struct question *question) {
    struct nomad_backend *nomad = question->nomad;
    struct probe *probe = tree_get(&nomad->probes, question->key);
    if (!probe) {
        probe = NEW(struct probe);
        *probe = (struct probe){nomad, xstrdup(question->key), question->method,
                                json_incref(question->args),
                                .reader.unpacker.limit = NOMAD_MAX_MESSAGE_BYTES};
        tree_put(&nomad->probes, probe->key, probe);
        probe->connect =
            rpc_pool_connect(nomad->backend.server->pool, nomad->servers, on_connected, probe);
        timer_start(&probe->timeout, ANSWER_TIMEOUT_MS, on_timeout, probe);
    }
    question->probe = probe;
    DL_APPEND(probe->questions, question);
}

/* Nomad checks alloc-exec, then that there is a command, then alloc-node-exec, which the node
 * judges. A container's driver is spared the command: it would start its runtime to look for it. */
static void describe_exec(struct question *question, const struct principal *principal,
                          const struct session_info *session) {
    question->method = NOMAD_EXEC_METHOD;
    question->args = nomad_exec_arguments(&question->nomad->backend, principal->secret, session);
    question->key = xasprintf("exec/%s/%s/%s", session->namespace,
                              session->reaches_host ? session->node_id : "", principal->secret);
    if (session->reaches_host)
        json_object_set_new(question->args, "Cmd",
                            json_pack("[s%]", NO_PROGRAM, sizeof(NO_PROGRAM) - 1));
}

/* Nomad checks read-logs, and only then that a task is named. */
static void describe_logs(struct question *question, const struct principal *principal,
                          const struct target *target) {
    question->method = NOMAD_LOGS_METHOD;
    question->args = json_object();
    json_set_text(question->args, "Region", question->nomad->backend.region);
    json_set_text(question->args, "AuthToken", principal->secret);
    json_set_text(question->args, "Namespace", target->namespace);
    json_set_text(question->args, "AllocID", target->alloc_id);
    question->key =
        xasprintf("logs/%zu/%s/%s", strlen(target->alloc_id), target->alloc_id, principal->secret);
}

void nomad_probe(struct backend *backend, const struct principal *principal,
                 const struct permission *permission, struct operation *operation,
                 authorized_fn *done, void *ctx) {
    struct question *question = NEW(struct question);
    *question = (struct question){nomad_backend_of(backend), .operation = operation, .done = done,
                                  .ctx = ctx};
    error_denied(&question->denial);
    if (permission->action == ACTION_READ_LOGS) {
        describe_logs(question, principal, permission->target);
    } else {
        describe_exec(question, principal, permission->session);
        error_add_policy_fault(&question->denial, nomad_acl_of(question->nomad, principal));
    }
    *operation = (struct operation){question_free, question};
    ask(question);
}
