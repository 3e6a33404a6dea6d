/* What a shim or a node's home sends to a gateway. A script that starts with `L` is a shim's
 * launch. Any other plays a session's home and callers against a real keeper. The first step has
 * the `option` bits, and the recording's limit. */
#include "gateway/audit/recording/segment.h"
#include "gateway/session/keeper_private.h"
#include "stream/pacer.h"
#include "tests/fuzz/shim_launch.h"
#include "tests/unit/gateway/fake_backend.h"

#define MAX_DATA_BYTES (64 * KIB)
#define SECRET "'ResumeSecret':'sixteen or more bytes'"

enum option {
    HAS_TERMINAL = 1,
    RECORDS_OUTPUT = 2,
    RECORDS_INPUT = 4,
    HAS_SHIM = 8,
};

/* All bytes of a stream are the letter of their sender, so a recording shows whose it has. */
enum sender {
    CALLER = 'C',
    HOME = 'H',
    JOURNAL = 'J',
};

static struct world {
    size_t options;
    int64_t limit;
    struct caller_end callers[MAX_HOMES]; /* each is bridged to that one of `fake.homes` */
    struct far_end journal;
    uint64_t typed[MAX_HOMES], output, entries;
    bool has_left_shim;

    const struct recorder_events *recorder; /* NULL while there is none */
    uint64_t recorded_end, verified[DIRECTION_COUNT];
    uint64_t shown, recorded; /* of the home's bytes: to the first owner, and in any entry */
    bool may_miss_output;     /* an owner came back, the keeper changed, or the disk failed */
} world;

static struct managed_session *the_session(void) {
    return tree_get(&server.keeper->sessions, SESSION);
}

/* In place of all that waits for a disk. */
STAND_IN(recorder_open);
STAND_IN(recorder_add);
STAND_IN(recorder_flush);
STAND_IN(recorder_close);
STAND_IN(audit_write);
STAND_IN(audit_write_cancel);
STAND_IN(reconciler_add);

struct recorder *__wrap_recorder_open(struct recordings *recordings,
                                      const struct session_info *info,
                                      const struct recorder_events *events, void *ctx) {
    assert(!world.recorder);
    world.recorder = events;
    world.recorded_end = 0;
    return (struct recorder *)&world;
}

/* An unverified entry has the journal's bytes only where none were relayed. */
static size_t count_home_bytes(struct span data) {
    static const char home[] = {HOME, 0};
    AUTO_FREE char *text = data.len ? text_of(data) : xstrdup("");
    size_t count = 0;
    for (const char *at = text; (at = strchr(at, HOME)); at += strspn(at, home))
        count += strspn(at, home);
    return count;
}

/* An entry out of order would make the recorder fail, and the session go on without it. */
void __wrap_recorder_add(struct recorder *recorder, const struct frame *entry) {
    assert(recorder && (!world.recorded_end || entry->offset == world.recorded_end));
    world.recorded_end = entry->offset + 1;
    struct span data = entry->data;
    struct mark mark;
    while (entry->entry_kind & ENTRY_MARKED && segment_take_mark(&data, &mark))
        assert(is_utf8(mark.label));
    world.recorded += count_home_bytes(data);
    int kind = entry->entry_kind & ~(ENTRY_CUT | ENTRY_MARKED);
    if (!(world.options & HAS_SHIM) || kind > ENTRY_STDERR || !data.len)
        return;
    /* These bytes count as verified, so the keeper must have relayed them. */
    assert(*data.data == (kind == ENTRY_STDIN ? CALLER : HOME));
    assert(memcmp(data.data, data.data + 1, data.len - 1) == 0);
    uint64_t *verified = &world.verified[direction_of(kind)];
    *verified += data.len;
    assert(!world.limit || *verified <= (uint64_t)world.limit || world.may_miss_output);
}

void __wrap_recorder_flush(struct recorder *recorder) {
    assert(recorder);
}

void __wrap_recorder_close(struct recorder *recorder) {
    world.recorder = recorder ? NULL : world.recorder;
}

struct audit_write {
    struct deferred deferred;
    audit_done_fn *done;
    void *ctx;
};

static void on_line_written(void *ctx) {
    AUTO_FREE struct audit_write *line = ctx;
    if (line->done)
        line->done(line->ctx, NULL);
}

struct audit_write *__wrap_audit_write(struct audit *audit, const struct audit_event *event,
                                       audit_done_fn *done, void *ctx) {
    struct audit_write *line = NEW(struct audit_write);
    *line = (struct audit_write){.done = done, .ctx = ctx};
    defer(&line->deferred, on_line_written, line);
    return line;
}

void __wrap_audit_write_cancel(struct audit_write *line) {
    if (line)
        line->done = NULL;
}

void __wrap_reconciler_add(struct reconciler *reconciler, const char *key) {
}

/* The store must be able to read what it writes, whatever a home has put in the record. */
static void store_session(struct managed_session *session) {
    CLEANUP(session_info_freep) struct session_info *info = session_info_for_store(session->info);
    json_auto_t *encoded = record_encode(&session_info_type, info);
    struct error err;
    CLEANUP(session_info_freep)
    struct session_info *loaded = record_decode(&session_info_type, encoded, &err);
    assert(loaded && is_utf8(loaded->cause));
    VEC_EACH (char, name, &loaded->attached)
        assert(is_utf8(name));
    session->is_stored = true;
    managed_settle(session);
}

static void write_to_disk(void) {
    struct managed_session *session = the_session();
    if (session && world.recorder && world.recorded_end)
        world.recorder->on_written(session, world.recorded_end);
    if (session && !session->is_stored && !session->end_event)
        store_session(session);
    loop_step();
}

/* The back end. */

static int prepare_start(struct call *call, const struct session_start *start, struct error *err) {
    struct session_info *info = start->info;
    info->is_in_nomad = info->has_shim = world.options & HAS_SHIM;
    info->records_output = world.options & RECORDS_OUTPUT;
    info->records_input = info->records_output && world.options & RECORDS_INPUT;
    info->record_limit = world.limit;
    return 0;
}

static void make_home(struct call *call, const struct session_start *start,
                      struct operation *operation, home_made_fn *done, void *ctx) {
    done(ctx, NULL);
}

static struct frame_stream *open_home(const struct call *call) {
    struct far_end *home = fake.homes;
    while (world.callers[home - fake.homes].call != call)
        home++;
    far_end_close(home);
    struct frame_stream *stream = far_end_open(home);
    return world.options & HAS_SHIM ? frame_stream_paced(stream) : stream;
}

static struct frame_stream *start_home(struct call *call, const struct session_start *start,
                                       struct error *err) {
    return open_home(call);
}

static struct frame_stream *attach_to_home(struct call *call, const struct session_info *info,
                                           const struct participant *who, struct error *err) {
    return open_home(call);
}

static void find_fate(struct backend *backend, const struct session_info *info,
                      const struct principal *owner, struct operation *operation, fate_fn *done,
                      void *ctx) {
    done(ctx, world.entries % 2 ? NULL : "the task has ended");
}

static void reach_shim(struct backend *backend, const struct session_info *info,
                       const struct principal *caller, bool is_owner) {
    world.has_left_shim = false;
}

static void leave_shim(struct backend *backend, const char *id) {
    world.has_left_shim = true;
}

/* The steps. */

static void give_journal(bool had_other_keeper) {
    if (world.options & HAS_SHIM) {
        keeper_change_way(server.keeper, SESSION, false);
        the_session()->had_other_keeper |= had_other_keeper;
        world.may_miss_output |= had_other_keeper;
    }
    far_end_close(&world.journal);
    struct frame_stream *stream = far_end_open(&world.journal);
    if (!keeper_take_journal(server.keeper, SESSION, false, stream))
        frame_stream_close(stream);
}

/* The numbers after the caller's are its mode, whether it resumes, and its offset. */
static void attach(size_t slot, const struct step *step) {
    enum attach_mode mode = step_number(step, 1, 3);
    AUTO_FREE char *args = xasprintf("{'AuthToken':'ada', 'SessionID':'" SESSION "', " SECRET
                                     ", 'Mode':'%s', 'Resume':%s, 'Offset':%jd}",
                                     attach_mode_name(mode), step->numbers[2] ? "true" : "false",
                                     (intmax_t)step->numbers[3]);
    world.may_miss_output |= !slot || mode == ATTACH_OWN || step->numbers[2];
    caller_end_close(&world.callers[slot]);
    make_call(&world.callers[slot], ATTACH_METHOD, args);
}

static void send_frame(struct far_end *from, const struct step *step, uint64_t *offset,
                       uint64_t received) {
    static uint8_t bytes[MAX_DATA_BYTES];
    AUTO_BUF struct buf storage = {0};
    bool is_ack = step_frame_type(step) == FRAME_ACK;
    struct frame frame = step_frame(step, is_ack ? received : *offset, &storage);
    if (frame.type == FRAME_DATA || frame.type == FRAME_END ||
        (frame.type == FRAME_ENTRY && frame.entry_kind <= ENTRY_STDERR)) {
        size_t len = step_number(step, 4, MAX_DATA_BYTES);
        frame.data = span_of(memset(bytes, step->verb, len), len);
    }
    frame.time_ms = virtual_now_ms;
    if (frame_units(&frame))
        *offset = frame.offset + frame_units(&frame);
    if (from->frames)
        frame_stream_send(from->frames, &frame);
}

static void run_step(const struct step *step) {
    size_t slot = step_number(step, 0, MAX_HOMES);
    size_t side = step_number(step, 1, 3); /* of a cut: the journal, the home or the caller */
    if (step->verb == JOURNAL) {
        send_frame(&world.journal, step, &world.entries, 0);
    } else if (step->verb == HOME) {
        send_frame(&fake.homes[slot], step, &world.output, world.typed[slot]);
    } else if (step->verb == CALLER && !world.callers[slot].call) {
        send_frame(&world.callers[slot].end, step, &world.typed[slot], world.output);
    } else if (step->verb == 'j' && !world.has_left_shim) {
        give_journal(step->numbers[0]);
    } else if (step->verb == 'a') {
        attach(slot, step);
    } else if (step->verb == 'c' && side == 2) {
        caller_end_close(&world.callers[slot]);
    } else if (step->verb == 'c') {
        far_end_close(side ? &fake.homes[slot] : &world.journal);
    } else if (step->verb == 'k') {
        keeper_terminate(server.keeper, SESSION, &(struct error){ERR_GONE, "it was killed"});
    } else if (step->verb == 't') {
        virtual_clock_advance(step_number(step, 0, DAY_MS));
    } else if (step->verb == 'w') {
        write_to_disk();
    } else if (step->verb == 'F' && world.recorder) {
        world.may_miss_output = true;
        world.recorder->on_failed(the_session(), &(struct error){ERR_FAILED, "the disk is full"});
    }
    loop_step();
}

static void let_time_pass(void) {
    for (int days = 0; days < 3 && the_session(); days++) {
        virtual_clock_advance(DAY_MS);
        write_to_disk();
    }
}

static void finish(void) {
    /* Nothing is recorded after the end, so no home may keep an ended session open. */
    if (the_session() && the_session()->state == MANAGED_ENDED) {
        let_time_pass();
        assert(!the_session());
    }
    far_end_close(&world.journal);
    for (size_t i = 0; i < MAX_HOMES; i++) {
        caller_end_close(&world.callers[i]);
        far_end_close(&fake.homes[i]);
    }
    loop_step();
    let_time_pass();
    assert(!the_session() && !world.recorder && !server.bridges.count);

    bool is_witnessed = world.options & HAS_SHIM && world.options & RECORDS_OUTPUT;
    if (is_witnessed && !world.limit && !world.may_miss_output)
        assert(world.recorded >= world.shown);
}

static void keep_session(size_t options, int64_t limit, struct span script) {
    world = (struct world){options, .limit = limit};
    make_call(&world.callers[0], EXEC_METHOD,
              options & HAS_TERMINAL ? "{" START_ARGS ", " SECRET ", 'Tty':true}"
                                     : "{" START_ARGS ", " SECRET "}");
    loop_step();
    assert(the_session() && fake.homes[0].frames);
    while (script.len && the_session()) {
        struct step step = take_step(&script);
        run_step(&step);
        if (the_session() && the_session()->state < MANAGED_ENDED)
            world.shown = MAX(world.shown, world.callers[0].end.data.len);
    }
    finish();
}

static void stop_server(void) {
    tear_down(NULL);
}

static void start_server(void) {
    static struct backend_ops ops;
    set_up(NULL);
    atexit(stop_server);
    config.session_terms.resume_grace_ns = MINUTE_NS;
    ops = *fake.backend.ops;
    ops.prepare_start = prepare_start;
    ops.make_home = make_home;
    ops.start = start_home;
    ops.attach = attach_to_home;
    ops.find_fate = find_fate;
    ops.reach_shim = reach_shim;
    ops.leave_shim = leave_shim;
    fake.backend.ops = &ops;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!server.keeper)
        start_server();
    struct span script = span_of(data, size);
    struct step first = take_step(&script);
    size_t options = step_number(&first, 0, 16);
    if (first.verb == 'L')
        launch_shim(options, script);
    else
        keep_session(options, (int64_t)step_number(&first, 1, MIB), script);
    return 0;
}
