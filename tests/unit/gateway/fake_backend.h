/* A server with no ports, on a real store and audit log, whose back end the test steers. The test
 * plays the callers and the sessions' homes. */
#pragma once

#include "base/clock.h"
#include "base/id.h"
#include "base/text.h"
#include "gateway/access/accounts.h"
#include "gateway/access/revoker.h"
#include "gateway/audit/log.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/cluster/node_links.h"
#include "gateway/core/metrics.h"
#include "gateway/dispatch/dispatch.h"
#include "gateway/server.h"
#include "gateway/session/keeper.h"
#include "stream/native.h"
#include "tests/unit/store/fixture.h"

#define ALLOC "a0000000-0000-0000-0000-000000000000"
#define SESSION "50000000-0000-0000-0000-000000000000"
#define PATIENCE_MS 50
#define MAX_HOMES 4

enum fake_step {
    FAKE_AUTHENTICATE,
    FAKE_RESOLVE,
    FAKE_AUTHORIZE,
    FAKE_START,
    FAKE_CALL,
    FAKE_STEPS
};

/* One end of a frame stream, and what has come on it. */
struct far_end {
    struct frame_stream *frames;
    struct buf data;
    struct error err;
    size_t counts[FRAME_TYPE_COUNT];
    uint64_t acknowledged;
    bool has_ended;
};

static struct {
    struct backend backend;
    enum error_code fails[FAKE_STEPS]; /* 0 to succeed */
    bool hangs[FAKE_STEPS];
    unsigned asked[FAKE_STEPS], cancelled;
    int64_t expires_at_ns;
    struct strings tasks, matches;
    struct acl *no_rights;
    struct far_end homes[MAX_HOMES];
    size_t home_count;
} fake;

static char *directory, *audit_file;
static struct server_config config;
static struct server server;

static inline void far_end_on_frame(void *ctx, const struct frame *frame) {
    struct far_end *end = ctx;
    end->counts[frame->type]++;
    if (frame->type == FRAME_DATA)
        buf_append(&end->data, frame->data);
    if (frame->type == FRAME_ACK)
        end->acknowledged = frame->offset;
    if (frame->type == FRAME_ERROR)
        frame_error(frame, &end->err);
}

static inline void far_end_on_end(void *ctx, const struct error *err) {
    ((struct far_end *)ctx)->has_ended = true;
}

/* Returns the other end. */
static inline struct frame_stream *far_end_open(struct far_end *end) {
    static const struct frame_stream_events events = {.on_frame = far_end_on_frame,
                                                      .on_end = far_end_on_end};
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    *end = (struct far_end){.frames = ends[0]};
    frame_stream_listen(ends[0], &events, end);
    return ends[1];
}

static inline void far_end_close(struct far_end *end) {
    frame_stream_close(TAKE(end->frames));
    buf_clear(&end->data);
}

static inline void fake_on_cancel(void *ctx) {
    fake.cancelled++;
}

/* Returns false if the step is left under way. Otherwise `*err` is its error, or NULL. */
static inline bool fake_takes(enum fake_step step, struct operation *operation,
                              const struct error **err) {
    static struct error failure;
    fake.asked[step]++;
    error_set(&failure, fake.fails[step], "the fake refuses");
    *err = fake.fails[step] ? &failure : NULL;
    if (fake.hangs[step])
        *operation = (struct operation){.cancel = fake_on_cancel};
    return !fake.hangs[step];
}

/* A token's secret is also its accessor ID. */
static inline void fake_authenticate(struct backend *backend, const struct credentials *credentials,
                                     struct operation *operation, authenticated_fn *done,
                                     void *ctx) {
    char *token = (char *)(*credentials->secret ? credentials->secret : credentials->accessor_id);
    const struct error *err;
    if (fake_takes(FAKE_AUTHENTICATE, operation, &err))
        done(ctx,
             err ? NULL
                 : &(struct principal){token, token, token, .expires_at_ns = fake.expires_at_ns},
             err);
}

static inline int fake_read_rights(struct backend *backend, const struct principal *principal,
                                   struct rights *rights, struct error *err) {
    *rights = (struct rights){.acl = fake.no_rights};
    return 0;
}

static inline void fake_list_by_prefix(struct call *call, const char *prefix,
                                       allocation_ids_fn *done, void *ctx) {
    done(ctx, &fake.matches, NULL);
}

static inline void fake_get_allocation(struct call *call, const char *id, allocation_fn *done,
                                       void *ctx) {
    struct allocation allocation = {
        {"default", "job", (char *)id, .node_id = "node", .node_name = "node", .alloc_name = ""},
        "running",
        .tasks = fake.tasks};
    const struct error *err;
    if (fake_takes(FAKE_RESOLVE, &call->pending, &err))
        done(ctx, err ? NULL : &allocation, err);
}

static inline bool fake_locate(struct call *call) {
    return true;
}

static inline void fake_authorize(struct backend *backend, const struct principal *principal,
                                  const struct permission *permission, struct operation *operation,
                                  authorized_fn *done, void *ctx) {
    const struct error *err;
    if (fake_takes(FAKE_AUTHORIZE, operation, &err))
        done(ctx, err);
}

static inline struct frame_stream *fake_home(void) {
    assert_true(fake.home_count < MAX_HOMES);
    return far_end_open(&fake.homes[fake.home_count++]);
}

static inline int fake_prepare_start(struct call *call, const struct session_start *start,
                                     struct error *err) {
    return 0;
}

static inline struct frame_stream *fake_start(struct call *call, const struct session_start *start,
                                              struct error *err) {
    fake.asked[FAKE_START]++;
    error_set(err, fake.fails[FAKE_START], "the fake refuses");
    return fake.fails[FAKE_START] ? NULL : fake_home();
}

static inline struct frame_stream *fake_attach(struct call *call, const struct session_info *info,
                                               const struct participant *who, struct error *err) {
    return fake_home();
}

static inline struct frame_stream *fake_open_logs(struct call *call, const struct log_query *query,
                                                  struct error *err) {
    return fake_home();
}

static inline const char *fake_find_loss(struct backend *backend,
                                         const struct session_info *stored) {
    return NULL;
}

static inline void fake_call(struct call *call) {
    const struct error *err;
    if (fake_takes(FAKE_CALL, &call->pending, &err))
        call_answer(call, (struct answer){err, .result = json_null()});
}

static inline int set_up(void **state) {
    static const struct backend_ops ops = {.authenticate = fake_authenticate,
                                           .read_rights = fake_read_rights,
                                           .list_by_prefix = fake_list_by_prefix,
                                           .get_allocation = fake_get_allocation,
                                           .locate = fake_locate,
                                           .authorize = fake_authorize,
                                           .start = fake_start,
                                           .attach = fake_attach,
                                           .open_logs = fake_open_logs,
                                           .prepare_start = fake_prepare_start,
                                           .find_loss = fake_find_loss,
                                           .call = fake_call};
    struct error err;
    directory = scratch_new();
    audit_file = xasprintf("%s/audit.log", directory);
    config = (struct server_config){.name = "server",
                                    .region = "here",
                                    .store.data_dir = directory,
                                    .audit_file = audit_file,
                                    .max_staleness_ns = PATIENCE_MS * MILLISECOND_NS};
    server = (struct server){&config,
                             id_new(),
                             .view = open_view(directory),
                             .metrics = metrics_new(),
                             .accounts = accounts_new(&config.connection_limits),
                             .revoker = revoker_new(&config),
                             .disk_space = disk_space_watch(&config)};
    server_list_endpoints(&server.endpoints);
    assert_non_null(server.audit = audit_open(&config, server.disk_space, &err));
    assert_non_null(server.recordings = recordings_open(&server, &err));
    server.node_links = node_links_new(&server);
    server.keeper = keeper_new(&server);
    memset(&fake, 0, sizeof(fake));
    fake.backend = (struct backend){&ops, &server, .region = "here"};
    fake.no_rights = acl_new(false);
    acl_lack_policy(fake.no_rights, ""); /* so that only `authorize` judges */
    strings_add(&fake.tasks, "main");
    tree_put(&server.backends, "here", &fake.backend);
    return 0;
}

static inline int tear_down(void **state) {
    static const struct error why = {ERR_UNKNOWN_OUTCOME, "the test is over"};
    struct outcome closed = {0};
    keeper_free(server.keeper, &why);
    bridges_abort(&server.bridges, &why);
    for (size_t i = 0; i < fake.home_count; i++)
        far_end_close(&fake.homes[i]);
    node_links_free(server.node_links);
    revoker_free(server.revoker);
    audit_close(server.audit);
    disk_space_stop(server.disk_space);
    accounts_free(server.accounts);
    recordings_close(server.recordings, note_done, &closed);
    RUN_UNTIL(closed.known);
    close_view(server.view);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    metrics_free(server.metrics);
    tree_clear(&server.backends, NULL);
    vec_clear(&server.endpoints);
    acl_free(fake.no_rights);
    strings_clear(&fake.tasks);
    strings_clear(&fake.matches);
    free(server.id);
    free(audit_file);
    scratch_free(directory);
    return 0;
}

struct caller_end {
    struct far_end end; /* of a stream */
    struct call *call;  /* until it is answered */
    struct frame_stream *frames;
    struct error err;
};

static inline void caller_on_answer(void *ctx, const struct answer *answer) {
    struct caller_end *caller = ctx;
    caller->call = NULL;
    if (answer->err) {
        caller->err = *answer->err;
        frame_stream_close(caller->frames);
    }
}

/* `args` is JSON with single quotes. */
static inline void make_call(struct caller_end *caller, const char *method, const char *args) {
    AUTO_FREE char *text = xstrdup(args);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_auto_t *json = json_loads(text, 0, NULL);
    assert_non_null(json);
    const struct endpoint *endpoint = endpoint_named(&server, method);
    *caller = (struct caller_end){0};
    caller->frames = endpoint->is_stream ? far_end_open(&caller->end) : NULL;
    caller->call =
        call_new(&(struct incoming_call){&server, endpoint, json, .frames = caller->frames},
                 caller_on_answer, caller);
    call_run(caller->call);
}

static inline void caller_end_close(struct caller_end *caller) {
    if (caller->call) {
        call_cancel(TAKE(caller->call));
        frame_stream_close(caller->frames);
    }
    far_end_close(&caller->end);
}

#define AUTO_CALLER CLEANUP(caller_end_close)
#define START_ARGS                                                                                 \
    "'AuthToken':'ada', 'AllocID':'" ALLOC "', 'SessionID':'" SESSION "', 'Cmd':['cat']"

/* How many lines of the audit log are of this event. */
static inline size_t audit_lines(const char *event) {
    AUTO_BUF struct buf log = {0};
    AUTO_FREE char *wanted = xasprintf("\"Event\":\"%s\"", event);
    struct error err;
    size_t count = 0;
    assert_int_equal(file_read(audit_file, MIB, &log, &err), 0);
    for (const char *at = buf_text(&log); (at = strstr(at, wanted)); at++)
        count++;
    return count;
}
