/* Runs the session core against a made-up command, callers, keepers and network, all driven by one
 * seed. */
#include "tests/unit/channels.h"

#include "tests/unit/home/session_rig.h"

#define SEEDS 120
#define MAX_STEPS 200000
#define MAX_LINKS 24

/* Two streams with the network between them. Each end learns of a cut in its own time. */
struct link {
    struct frame_stream *middle[2]; /* towards the caller or keeper; towards the session */
    struct sink from[2];
    struct frame_stream *unattached; /* the session's end, while `request` is on its way */
    json_t *request;
    bool is_cut;
};

struct person {
    enum attach_mode mode;
    struct frame_stream *frames;
    struct inbox output;
    struct outbox input;
    int64_t attempt;
    uint64_t quota, taken; /* of their input */
    unsigned exits;
    bool has_started, is_flowing, is_leaving;
};

static struct world {
    uint64_t seed;
    bool tty;
    struct link links[MAX_LINKS];
    struct person people[MAX_PEOPLE], *owner;
    size_t people_count;

    struct source source;
    uint64_t total, produced, bytes_in;
    bool is_paused, input_ended, has_exited, is_closed;

    struct frame_stream *keeper;
    uint64_t entries, received, recorded_out, recorded_in;
    bool end_was_kept, is_output_cut;
} world;

static uint32_t below(uint64_t limit) {
    return random_below(&world.seed, (uint32_t)limit);
}

static bool one_in(uint32_t count) {
    return !below(count);
}

static size_t some_of(uint64_t len) {
    size_t most = 1 + below(one_in(3) ? 20 : MAX_CHUNK_BYTES);
    return MIN(len, most);
}

/* The network. */

static void link_close(struct link *link) {
    frame_stream_close(TAKE(link->unattached));
    json_decref(TAKE(link->request));
    for (size_t side = 0; side < 2; side++) {
        frame_stream_close(TAKE(link->middle[side]));
        buf_clear(&link->from[side].data);
    }
}

static struct link *link_open(struct frame_stream **near) {
    struct link *link = world.links;
    while (link->middle[0] || link->middle[1] || link->request)
        if (++link == world.links + MAX_LINKS)
            return NULL;
    link_close(link);
    link->is_cut = false;
    for (size_t side = 0; side < 2; side++) {
        struct frame_stream *ends[2];
        frame_stream_pair(ends);
        *(side ? &link->unattached : near) = ends[0];
        link->middle[side] = ends[1];
        sink_listen(&link->from[side], ends[1]->channel);
    }
    frame_stream_pause(link->unattached, true);
    return link;
}

static void link_step(struct link *link) {
    size_t side = below(2);
    struct buf *waiting = &link->from[side].data;
    struct frame_stream *to = link->middle[!side];
    if (link->request && one_in(link->is_cut ? 60 : 4)) {
        json_auto_t *request = TAKE(link->request);
        sessions_attach(&sessions, request, TAKE(link->unattached));
    }
    link->is_cut |= one_in(150);
    if (link->is_cut) {
        if (one_in(side ? 40 : 3))
            frame_stream_close(TAKE(link->middle[side]));
    } else if (to && waiting->len) {
        size_t len = some_of(waiting->len);
        channel_write(to->channel, span_of(buf_span(waiting).data, len));
        buf_consume(waiting, len);
    } else if (link->from[side].ended) {
        link->is_cut = true;
    }
}

/* The command. */

static size_t source_write(struct source *source, struct span data) {
    size_t len = one_in(4) ? 0 : some_of(data.len);
    struct person *person = &world.people[data.data[0] >> 4];
    assert_input(span_of(data.data, len), person - world.people, person->taken);
    person->taken += len;
    world.bytes_in += len;
    return len;
}

static void source_end_input(struct source *source) {
    assert_false(world.input_ended);
    assert_int_equal(world.owner->taken, world.owner->quota);
    world.input_ended = true;
}

static void source_pause(struct source *source, bool paused) {
    world.is_paused = paused;
}

static void source_close(struct source *source) {
    assert_true(world.has_exited && !world.is_closed);
    world.is_closed = true;
}

static void source_step(void) {
    const struct source_events *events = world.source.events;
    void *ctx = world.source.ctx;
    const struct person *owner = world.owner;
    if (world.has_exited)
        return;
    events->on_writable(ctx);
    if (world.produced < world.total && !world.is_paused) {
        uint8_t bytes[MAX_CHUNK_BYTES];
        enum stream_id stream = world.tty || one_in(2) ? STREAM_STDOUT : STREAM_STDERR;
        size_t len = some_of(world.total - world.produced);
        fill_output(bytes, len, stream, world.produced);
        world.produced += len;
        events->on_output(ctx, stream, span_of(bytes, len));
    } else if (world.produced == world.total && !owner->is_leaving &&
               (world.tty ? owner->taken == owner->quota : world.input_ended)) {
        world.has_exited = true;
        events->on_output_end(ctx, STREAM_STDOUT);
        events->on_exit(ctx, (struct exit_status){.code = EXIT_CODE});
    }
}

/* The keepers, who share one disk. */

static void keep(const struct frame *entry) {
    struct error err;
    assert_false(world.end_was_kept);
    if (entry->entry_kind == ENTRY_STDIN) {
        world.recorded_in += entry->data.len;
    } else if (entry->entry_kind == ENTRY_STATE) {
        json_auto_t *state = frame_fields(entry, &err);
        world.end_was_kept = text_equal(json_text_at(state, "State"), "ended");
        assert_string_equal(json_text_at(state, "Cause"), "");
        assert_int_equal(json_int_at(state, "BytesIn"), world.recorded_in);
        assert_true(world.is_output_cut ||
                    (uint64_t)json_int_at(state, "BytesOut") == world.recorded_out);
        assert_true(!world.end_was_kept || json_int_at(state, "ExitCode") == EXIT_CODE);
    } else {
        assert_output(entry->data, entry->entry_kind, world.recorded_out);
        world.recorded_out += entry->data.len;
    }
}

static void keeper_on_frame(void *ctx, const struct frame *frame) {
    if (frame->type == FRAME_STARTED)
        return;
    assert_int_equal(frame->type, FRAME_ENTRY);
    assert_true(frame->offset <= world.entries);
    world.received = frame->offset + 1;
    if (frame->offset < world.entries)
        return;
    world.entries++;
    keep(frame);
}

static void keeper_on_end(void *ctx, const struct error *err) {
    frame_stream_close(TAKE(world.keeper));
}

static void change_keeper(void) {
    static const struct frame_stream_events events = {keeper_on_frame, .on_end = keeper_on_end};
    frame_stream_close(TAKE(world.keeper));
    struct link *link = one_in(5) ? NULL : link_open(&world.keeper);
    if (!link)
        return;
    world.received = 0;
    frame_stream_listen(world.keeper, &events, NULL);
    sessions_give_journal(&sessions, SESSION_ID, "", TAKE(link->unattached));
}

static void keeper_step(void) {
    if (one_in(world.keeper ? 300 : 20))
        change_keeper();
    else if (world.keeper && one_in(30))
        frame_stream_send(world.keeper, &(struct frame){FRAME_ACK, .offset = world.received});
}

/* The callers. */

static size_t person_consume(void *ctx, const struct frame *frame) {
    struct person *person = ctx;
    if (frame->type != FRAME_DATA) {
        assert_int_equal(frame->offset, world.total + (frame->type == FRAME_EXIT && !world.tty));
        assert_true(frame->type == FRAME_END || (frame->code == EXIT_CODE && !person->exits++));
        return 1;
    }
    size_t len = one_in(4) ? 0 : some_of(frame->data.len);
    assert_int_equal(frame->offset, person->output.consumed);
    assert_output(span_of(frame->data.data, len), frame->stream, frame->offset);
    return len;
}

static void person_send(void *ctx, const struct frame *frame) {
    struct person *person = ctx;
    if (person->frames)
        frame_stream_send(person->frames, frame);
}

static void person_on_end(void *ctx, const struct error *err) {
    struct person *person = ctx;
    frame_stream_close(TAKE(person->frames));
    person->is_flowing = false;
}

static void person_on_frame(void *ctx, const struct frame *frame) {
    struct person *person = ctx;
    struct error err;
    if (frame->type == FRAME_STARTED) {
        person->has_started = person->is_flowing = true;
        outbox_resend(&person->input, person->frames);
        person_send(person, &(struct frame){FRAME_ACK, .offset = person->output.consumed});
    } else if (frame->type == FRAME_ACK) {
        assert_int_equal(outbox_acknowledge(&person->input, frame->offset, &err), 0);
    } else if (frame->type == FRAME_GAP) {
        assert_true(person->mode != ATTACH_OWN || !person->has_started);
        inbox_skip(&person->output, frame->offset);
    } else if (frame->type == FRAME_ERROR) {
        frame_error(frame, &err);
        if (person == world.owner && !person->is_leaving && !person->exits)
            fail_msg("the owner was told: %s", err.message);
    } else if (frame_units(frame) && inbox_receive(&person->output, frame, &err) < 0) {
        fail_msg("%s", err.message);
    }
}

static struct person *person_new(enum attach_mode mode) {
    static const struct inbox_events events = {person_consume, person_send};
    struct person *person = &world.people[world.people_count++];
    *person = (struct person){.mode = mode,
                              .output = {.events = &events, .ctx = person},
                              .input.max_window = PIPE_WINDOW_BYTES,
                              .quota = mode == ATTACH_WATCH ? 0 : 1 + below(400 * KIB)};
    return person;
}

static struct link *person_connect(struct person *person) {
    static const struct frame_stream_events events = {person_on_frame, .on_end = person_on_end};
    struct link *link = link_open(&person->frames);
    if (!link)
        return NULL;
    frame_stream_listen(person->frames, &events, person);
    AUTO_FREE char *name = xasprintf("person %td", person - world.people);
    struct participant who = {person->mode,
                              name,
                              name,
                              person->mode == ATTACH_OWN &&
                                  (person->has_started || person == world.people),
                              (int64_t)person->output.consumed,
                              person->attempt++};
    link->request = attach_request(&who);
    return link;
}

static void person_type(struct person *person) {
    uint8_t bytes[MAX_CHUNK_BYTES];
    struct frame frame = {FRAME_DATA, .data = {bytes, some_of(person->quota - person->input.end)}};
    fill_input(bytes, frame.data.len, person - world.people, person->input.end);
    if (!frame.data.len)
        frame.type = FRAME_END;
    outbox_add(&person->input, &frame);
    if (person->is_flowing)
        person_send(person, &frame);
}

static void person_step(struct person *person) {
    bool returns = person == world.owner ? !person->is_leaving : person->mode == ATTACH_WATCH;
    if (person == world.owner || one_in(10))
        inbox_retry(&person->output);
    if (!person->frames && returns && one_in(5))
        person_connect(person);
    if (person->input.end < person->quota + !world.tty && outbox_window_left(&person->input))
        person_type(person);
}

/* Take-overs by two people have no defined order, so the earlier one is delivered first. */
static bool is_taking_over(void) {
    for (const struct link *link = world.links; link < world.links + MAX_LINKS; link++)
        if (link->request && !json_bool_at(json_object_get(link->request, "Visitor"), "Resume") &&
            text_equal(json_text_at(json_object_get(link->request, "Visitor"), "Mode"), "own"))
            return true;
    return !world.owner->has_started;
}

static void company_step(void) {
    struct person *owner = world.owner;
    if (!world.tty || world.people_count == MAX_PEOPLE || world.has_exited)
        return;
    if (one_in(owner->is_leaving ? 40 : 400) && !is_taking_over()) {
        world.owner = person_new(ATTACH_OWN);
    } else if (owner->is_flowing && one_in(300)) {
        owner->is_leaving = true;
        person_send(owner, &(struct frame){.type = FRAME_DETACH});
    } else if (world.people_count < MAX_PEOPLE / 2 && one_in(60)) {
        person_connect(person_new(one_in(2) ? ATTACH_WATCH : ATTACH_WRITE));
    }
}

static void begin(uint64_t seed, bool tty) {
    static const struct source_ops ops = {source_write, source_end_input, source_pause,
                                          .close = source_close};
    world = (struct world){.seed = seed * 0x9e3779b97f4a7c15, .tty = tty, .source.ops = &ops};
    world.total = below(one_in(4) ? 100 : 900 * KIB);
    struct link *link = person_connect(world.owner = person_new(ATTACH_OWN));
    json_auto_t *request = TAKE(link->request);
    CLEANUP(session_info_freep) struct session_info *info = record_new(&session_info_type);
    info->tty = tty;
    info->records_output = info->records_input = true;
    start_session(request, info, (struct session_terms){.resume_grace_ns = MINUTE_NS},
                  &world.source, TAKE(link->unattached));
}

static void cut_output(void) {
    world.is_output_cut = true;
    for (size_t steps = 0; !the_session()->journal.is_cut[DIRECTION_OUT]; steps++) {
        assert_true(steps < MAX_STEPS);
        if (!world.keeper)
            change_keeper();
        if (world.keeper)
            frame_stream_send(world.keeper, &(struct frame){FRAME_END, .stream = STREAM_STDOUT});
        for (size_t i = 0; i < MAX_LINKS; i++)
            link_step(&world.links[i]);
        loop_step();
    }
}

static void simulate(void) {
    for (size_t steps = 0; the_session(); steps++) {
        if (steps == MAX_STEPS)
            fail_msg("the session is stuck");
        assert_bounded(the_session());
        source_step();
        keeper_step();
        company_step();
        for (size_t i = 0; i < world.people_count; i++)
            person_step(&world.people[i]);
        for (size_t i = 0; i < MAX_LINKS; i++)
            link_step(&world.links[i]);
        loop_step();
    }
    assert_true(world.is_closed && world.end_was_kept);
    assert_int_equal(world.owner->exits, 1);
    assert_int_equal(world.recorded_out, world.is_output_cut ? 0 : world.total);
    assert_int_equal(world.recorded_in, world.bytes_in);
    frame_stream_close(TAKE(world.keeper));
    for (struct person *each = world.people; each < world.people + world.people_count; each++) {
        frame_stream_close(each->frames);
        inbox_deinit(&each->output);
        outbox_deinit(&each->input);
    }
    for (size_t i = 0; i < MAX_LINKS; i++)
        link_close(&world.links[i]);
    loop_run();
}

static uint64_t running_seed;

static int name_failed_seed(void **state) {
    if (running_seed <= SEEDS)
        print_error("with seed %ju\n", (uintmax_t)running_seed);
    return 0;
}

static void test_pipes_lose_nothing_under_random_cuts(void **state) {
    for (running_seed = 1; running_seed <= SEEDS; running_seed++) {
        begin(running_seed, false);
        simulate();
    }
}

static void test_output_that_the_keeper_has_cut_leaves_the_journal_and_stays_whole(void **state) {
    for (running_seed = SEEDS - 5; running_seed <= SEEDS; running_seed++) {
        begin(running_seed, false);
        cut_output();
        simulate();
    }
}

static void test_shared_terminals_lose_nothing_under_random_cuts(void **state) {
    for (running_seed = 1; running_seed <= SEEDS; running_seed++) {
        begin(running_seed, true);
        simulate();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_pipes_lose_nothing_under_random_cuts, name_failed_seed),
        cmocka_unit_test_teardown(
            test_output_that_the_keeper_has_cut_leaves_the_journal_and_stays_whole,
            name_failed_seed),
        cmocka_unit_test_teardown(test_shared_terminals_lose_nothing_under_random_cuts,
                                  name_failed_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
