/* A session in its home, under any frames and requests from callers and keepers, any events of its
 * source, cut links and passing time. The first step's number has the `option` bits. */
#include "tests/fuzz/script.h"
#include "tests/unit/home/session_rig.h"

#define MAX_PEERS 6
#define WIDE_PIPES 1

enum option {
    HAS_TERMINAL = 1,
    RECORDS_OUTPUT = 2,
    RECORDS_INPUT = 4,
    HAS_GRACE = 8,
    IS_SHIM = 16, /* has little memory, and needs a keeper */
    HAS_SIGNAL_KEYS = 32,
    HAS_LIMITS = 64,
    IS_SFTP = 128,
};

/* One connection of a caller or a keeper. */
struct peer {
    struct frame_stream *frames;
    size_t person;
    uint64_t received;      /* the offset after its last frame */
    uint64_t output_offset; /* of a keeper: that of its next entry of output */
    bool is_keeper, has_place, has_end;
};

static struct world {
    size_t options;
    struct peer peers[MAX_PEERS];
    struct {
        uint64_t typed, taken;
        bool has_ended;
    } people[MAX_PEOPLE];
    size_t people_count, owner;

    struct source source;
    uint64_t produced;
    size_t room; /* for input */
    bool has_ended[STDIO_COUNT], is_paused, is_closed, has_exited, is_cut;
} world;

/* The command. */

/* A signal key discards input, and an end takes an offset. Then only the amount can be checked. */
static size_t source_write(struct source *source, struct span data) {
    size_t len = MIN(data.len, world.room), person = data.data[0] >> 4;
    uint64_t *taken = &world.people[person].taken;
    assert(!world.is_closed && *taken + len <= world.people[person].typed);
    if (!(world.options & HAS_SIGNAL_KEYS) && !world.people[person].has_ended)
        assert_input(span_of(data.data, len), person, *taken);
    *taken += len;
    world.room -= len;
    return len;
}

static void source_check_open(struct source *source) {
    assert(!world.is_closed);
}

static void source_pause(struct source *source, bool paused) {
    source_check_open(source);
    world.is_paused = paused;
}

static void source_resize(struct source *source, uint16_t rows, uint16_t columns) {
    source_check_open(source);
}

static void source_signal(struct source *source, int number) {
    assert(!world.is_closed && number > 0 && number < NSIG);
}

static void source_close(struct source *source) {
    source_check_open(source);
    world.is_closed = true;
}

static bool source_read_keys(struct source *source, struct terminal_keys *keys) {
    *keys = (struct terminal_keys){{0x03, 0x1c, 0x1a}, 0x16, .discards = world.room % 2};
    return world.options & HAS_SIGNAL_KEYS;
}

static void source_press(struct source *source, uint8_t key) {
    source_check_open(source);
}

static void produce(enum stream_id stream, size_t len) {
    uint8_t bytes[MAX_CHUNK_BYTES];
    fill_output(bytes, len, stream, world.produced);
    world.produced += len;
    world.source.events->on_output(world.source.ctx, stream, span_of(bytes, len));
}

static void run_source(const struct step *step) {
    const struct source_events *events = world.source.events;
    void *ctx = world.source.ctx;
    bool tty = world.options & HAS_TERMINAL;
    enum stream_id stream = STREAM_STDOUT + step_number(step, 0, tty ? 1 : 2);
    if (step->verb == 'o' && !world.has_ended[stream]) {
        for (size_t times = 1 + step_number(step, 2, 16); times-- && !world.is_paused;)
            produce(stream, 1 + step_number(step, 1, MAX_CHUNK_BYTES));
    } else if (step->verb == 'e' && !world.has_ended[stream]) {
        world.has_ended[stream] = true;
        world.produced += !tty;
        events->on_output_end(ctx, stream);
    } else if (step->verb == 'w') {
        world.room = step_number(step, 0, MIB);
        events->on_writable(ctx);
    } else if (step->verb == 'x') {
        world.has_exited = true;
        events->on_exit(ctx,
                        (struct exit_status){.code = EXIT_CODE, .follows_task = step->numbers[0]});
    } else if (step->verb == 'X') {
        events->on_failure(ctx, &(struct error){ERR_FAILED, "the source has failed"});
    }
}

/* Callers and keepers. */

static void check_entry(struct peer *keeper, const struct frame *entry) {
    struct error err;
    if (entry->entry_kind == ENTRY_STATE) {
        json_auto_t *state = frame_fields(entry, &err);
        assert(state);
        keeper->has_end = text_equal(json_text_at(state, "State"), "ended");
    } else if (entry_output_units(entry) && !world.is_cut) {
        assert_output(entry->data, entry->entry_kind, keeper->output_offset);
        keeper->output_offset += entry_output_units(entry);
    }
}

/* On one connection nothing comes twice, is skipped without a gap, or follows the exit. */
static void peer_on_frame(void *ctx, const struct frame *frame) {
    struct peer *peer = ctx;
    struct error err;
    if (frame->type == FRAME_STARTED) {
        json_auto_t *fields = frame_fields(frame, &err);
        assert(fields);
        peer->output_offset = (uint64_t)json_int_at(fields, "Output");
    }
    if (!frame_units(frame) && frame->type != FRAME_GAP)
        return;
    assert(!peer->has_end && peer->is_keeper == (frame->type == FRAME_ENTRY));
    assert(!peer->has_place || frame->offset == peer->received ||
           (frame->type == FRAME_GAP && frame->offset > peer->received));
    peer->has_place = true;
    peer->received = frame->offset + frame_units(frame);
    if (frame->type == FRAME_DATA)
        assert_output(frame->data, frame->stream, frame->offset);
    if (frame->type == FRAME_ENTRY)
        check_entry(peer, frame);
    if (frame->type == FRAME_EXIT) {
        assert(world.has_exited && frame->code == EXIT_CODE && frame->offset == world.produced);
        peer->has_end = true;
    }
}

static void peer_on_end(void *ctx, const struct error *err) {
    frame_stream_close(TAKE(((struct peer *)ctx)->frames));
}

/* Returns the session's end. */
static struct frame_stream *peer_connect(struct peer *peer, bool is_keeper) {
    static const struct frame_stream_events events = {peer_on_frame, .on_end = peer_on_end};
    struct frame_stream *ends[2];
    frame_stream_pair(ends);
    frame_stream_close(peer->frames);
    *peer = (struct peer){ends[0], .is_keeper = is_keeper};
    frame_stream_listen(peer->frames, &events, peer);
    return ends[1];
}

/* The numbers after the peer's are its mode, whether it resumes, its offset and its attempt. The
 * text has fields that replace the request's. */
static void attach(struct peer *peer, const struct step *step) {
    struct participant who = {step_number(step, 1, 3), "name",           "secret",
                              step->numbers[2],        step->numbers[3], step->numbers[4]};
    json_auto_t *request = attach_request(&who);
    json_auto_t *changes = json_loadb((const char *)step->text.data, step->text.len, 0, NULL);
    json_object_update_recursive(request, changes);
    const struct attachment *before = the_session() ? the_session()->owner : NULL;
    struct frame_stream *stream = peer_connect(peer, false);
    sessions_attach(&sessions, request, stream);
    const struct attachment *owner = the_session() ? the_session()->owner : NULL;
    bool is_owner = owner && owner->stream == stream;
    peer->person = is_owner && owner == before ? world.owner : world.people_count++;
    world.owner = is_owner ? peer->person : world.owner;
}

static void send_frame(struct peer *peer, const struct step *step) {
    uint64_t *typed = &world.people[peer->person].typed;
    AUTO_BUF struct buf storage = {0};
    bool is_ack = step_frame_type(step) == FRAME_ACK;
    struct frame frame = step_frame(step, is_ack ? peer->received : *typed, &storage);
    uint8_t bytes[MAX_CHUNK_BYTES];
    if (frame.type == FRAME_DATA) {
        frame.data = span_of(bytes, step_number(step, 4, MAX_CHUNK_BYTES));
        fill_input(bytes, frame.data.len, peer->person, frame.offset);
    }
    if (!peer->is_keeper && frame.offset <= *typed)
        *typed = MAX(*typed, frame.offset + frame_units(&frame));
    world.people[peer->person].has_ended |= !peer->is_keeper && frame.type == FRAME_END;
    world.is_cut |= peer->is_keeper && frame.type == FRAME_END;
    frame_stream_send(peer->frames, &frame);
}

static void run_step(const struct step *step) {
    struct peer *peer = &world.peers[step_number(step, 0, MAX_PEERS)];
    if (step->verb == 'a' && world.people_count < MAX_PEOPLE)
        attach(peer, step);
    else if (step->verb == 'k')
        sessions_give_journal(&sessions, SESSION_ID, step->text.len ? "wrong" : "",
                              peer_connect(peer, true));
    else if (step->verb == 'f' && peer->frames)
        send_frame(peer, step);
    else if (step->verb == 'p' && peer->frames)
        frame_stream_pause(peer->frames, !peer->frames->paused);
    else if (step->verb == 'c')
        frame_stream_close(TAKE(peer->frames));
    else if (step->verb == 't')
        virtual_clock_advance(step_number(step, 0, DAY_MS));
    else if (step->verb == '.')
        loop_step();
    else if (!world.is_closed)
        run_source(step);
}

static void begin(size_t options) {
    static const struct source_ops ops = {source_write,  source_check_open, source_pause,
                                          source_resize, source_signal,     source_check_open,
                                          source_close};
    static const struct terminal_ops terminal = {source_read_keys, source_press};
    world = (struct world){options, .people_count = 1, .source = {&ops, .terminal = &terminal}};
    CLEANUP(session_info_freep) struct session_info *info = record_new(&session_info_type);
    info->tty = options & HAS_TERMINAL;
    info->kind = options & IS_SFTP && !info->tty ? EXEC_SFTP : EXEC_COMMAND;
    info->records_output = options & RECORDS_OUTPUT;
    info->records_input = info->records_output && options & RECORDS_INPUT;
    int64_t grace_ns = options & HAS_GRACE ? MINUTE_NS : 0;
    int64_t idle_ns = options & HAS_LIMITS ? MINUTE_NS : 0;
    json_auto_t *request =
        attach_request(&(struct participant){ATTACH_OWN, "name", .secret_hash = "secret"});
    start_session(request, info, (struct session_terms){grace_ns, grace_ns, idle_ns, 5 * idle_ns},
                  &world.source, peer_connect(&world.peers[0], false));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    struct step step = take_step(&input);
    size_t options = step_number(&step, 0, 256);
    struct quota memory = {"the memory", .capacity = 2 * MIB};
    sessions = (struct sessions){.memory = options & IS_SHIM ? &memory : NULL,
                                 .needs_keeper = options & IS_SHIM,
                                 .wide_pipes_left = WIDE_PIPES};
    begin(options);
    while (input.len) {
        step = take_step(&input);
        run_step(&step);
        if (the_session())
            assert_bounded(the_session());
        assert(memory.used <= memory.capacity);
    }
    /* Once everybody has left, time alone ends the session and gives back all that it had. */
    loop_step();
    for (size_t i = 0; i < MAX_PEERS; i++)
        frame_stream_close(TAKE(world.peers[i].frames));
    loop_step();
    for (int days = 0; days < 2; days++)
        virtual_clock_advance(DAY_MS);
    loop_step();
    assert(!the_session() && world.is_closed);
    assert(!memory.used && sessions.wide_pipes_left == WIDE_PIPES);
    return 0;
}
