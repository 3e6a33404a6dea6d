#include "tests/unit/unit.h"

#include "home/inbox.h"
#include "home/outbox.h"

static void append_frame(struct buf *wire, struct frame frame) {
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    buf_append(wire, span_of(head, frame_write_head(&frame, head)));
    buf_append(wire, frame.data);
}

/* Reads what has arrived, and describes it so that the pieces of data do not show. */
static void describe(struct frame_reader *reader, struct buf *arrived, struct buf *log) {
    struct frame frame;
    struct error err;
    ssize_t used;
    while (arrived->len && (used = frame_read(reader, buf_span(arrived), &frame, &err))) {
        assert_true(used > 0);
        for (size_t i = 0; frame.type == FRAME_DATA && i < frame.data.len; i++)
            buf_printf(log, "%d@%ju=%c ", frame.stream, (uintmax_t)frame.offset + i,
                       frame.data.data[i]);
        if (frame.type && frame.type != FRAME_DATA)
            buf_printf(log, "<%d %ju %d %d %.*s> ", frame.type, (uintmax_t)frame.offset,
                       frame.numbers[0], frame.numbers[1], (int)frame.data.len, frame.data.data);
        buf_consume(arrived, (size_t)used);
    }
}

static void test_frames_read_the_same_wherever_they_are_split(void **state) {
    AUTO_BUF struct buf wire = {0};
    append_frame(&wire, (struct frame){FRAME_DATA, 7, STREAM_STDERR, .data = span_of_text("abc")});
    append_frame(&wire, (struct frame){FRAME_RESIZE, .rows = 24, .columns = 300});
    buf_append(&wire, span_of("\xf0\0\0\0\3???", 8)); /* of a later release */
    append_frame(&wire, (struct frame){FRAME_DATA, .offset = 10});
    append_frame(&wire, (struct frame){FRAME_SIGNAL, .data = span_of_text("INT")});
    append_frame(&wire, (struct frame){FRAME_EXIT, UINT64_C(1) << 40, .code = 130, .signal = 2});
    for (size_t cut = 0; cut <= wire.len; cut++) {
        AUTO_BUF struct buf arrived = {0};
        AUTO_BUF struct buf log = {0};
        struct frame_reader reader = {0};
        struct span rest = buf_span(&wire);
        buf_append(&arrived, span_take(&rest, cut));
        describe(&reader, &arrived, &log);
        buf_append(&arrived, rest);
        describe(&reader, &arrived, &log);
        assert_string_equal(buf_text(&log), "2@7=a 2@8=b 2@9=c <6 0 24 300 > <7 0 0 0 INT> "
                                            "<9 1099511627776 130 2 > ");
    }
}

static void test_a_data_frame_has_the_documented_bytes(void **state) {
    AUTO_BUF struct buf wire = {0};
    append_frame(&wire, (struct frame){FRAME_DATA, 258, STREAM_STDOUT, .data = span_of_text("hi")});
    assert_int_equal(wire.len, 16);
    assert_memory_equal(buf_span(&wire).data, "\3\0\0\0\x0b\0\0\0\0\0\0\1\2\1hi", 16);
}

static void test_a_bad_frame_is_refused_by_its_head(void **state) {
    static const struct {
        uint8_t bytes[14];
        const char *why;
    } cases[] = {
        {{FRAME_START, 0, 0x10, 0, 1}, "over 1048576 bytes"},
        {{FRAME_ACK, 0, 0, 0, 7}, "too short"},
        {{FRAME_END, 0, 0, 0, 9, [13] = 3}, "out of range"},
        {{FRAME_DATA, 0, 0, 0, 9, 0x80}, "out of range"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct frame frame;
        struct error err;
        struct span bytes = span_of(cases[i].bytes, sizeof(cases[i].bytes));
        assert_int_equal(frame_read(&(struct frame_reader){0}, bytes, &frame, &err), -1);
        assert_contains(err.message, cases[i].why);
    }
}

struct consumer {
    struct buf got;
    size_t appetite;
    struct outbox *sender;
};

static size_t consume(void *ctx, const struct frame *frame) {
    struct consumer *consumer = ctx;
    size_t taken = MIN(consumer->appetite, frame_units(frame));
    consumer->appetite -= taken;
    buf_append(&consumer->got,
               span_of(frame->type == FRAME_END ? (const uint8_t *)"$" : frame->data.data, taken));
    return taken;
}

static void send_ack(void *ctx, const struct frame *ack) {
    struct error err;
    assert_int_equal(outbox_acknowledge(((struct consumer *)ctx)->sender, ack->offset, &err), 0);
}

static const struct inbox_events consumer_events = {consume, send_ack};

static void test_bytes_arrive_once_despite_repeats_and_a_fitful_consumer(void **state) {
    for (uint64_t first_seed = 1; first_seed <= 50; first_seed++) {
        uint64_t seed = first_seed;
        struct outbox outbox = {.max_window = TERMINAL_WINDOW_BYTES};
        struct consumer consumer = {.sender = &outbox};
        struct inbox inbox = {.events = &consumer_events, .ctx = &consumer};
        AUTO_BUF struct buf sent = {0};
        struct error err;
        while (sent.len < 200 * KIB) {
            uint8_t bytes[3000];
            struct frame frame = {FRAME_DATA,
                                  .data = span_of(bytes, 1 + random_below(&seed, 3000))};
            for (size_t i = 0; i < frame.data.len; i++)
                bytes[i] = (uint8_t)random_below(&seed, 256);
            if (outbox_window_left(&outbox)) {
                buf_append(&sent, frame.data);
                outbox_add(&outbox, &frame);
                for (uint32_t copies = 1 + random_below(&seed, 2); copies; copies--)
                    assert_int_equal(inbox_receive(&inbox, &frame, &err), 0);
            }
            assert_true(outbox.unacknowledged.weight < TERMINAL_WINDOW_BYTES + 4 * KIB);
            consumer.appetite = random_below(&seed, 2500);
            inbox_retry(&inbox);
        }
        struct frame end = {.type = FRAME_END};
        outbox_add(&outbox, &end);
        buf_append(&sent, span_of_text("$"));
        assert_int_equal(inbox_receive(&inbox, &end, &err), 0);
        consumer.appetite = SIZE_MAX;
        inbox_retry(&inbox);
        assert_true(outbox_is_empty(&outbox));
        assert_int_equal(consumer.got.len, sent.len);
        assert_memory_equal(buf_span(&consumer.got).data, buf_span(&sent).data, sent.len);
        buf_clear(&consumer.got);
        inbox_deinit(&inbox);
    }
    loop_run();
}

static void test_an_acknowledgement_rides_on_data_once_it_is_half_due(void **state) {
    static const uint8_t zeros[4 * KIB];
    struct outbox outbox = {.max_window = TERMINAL_WINDOW_BYTES};
    struct consumer consumer = {.appetite = SIZE_MAX, .sender = &outbox};
    struct inbox inbox = {.events = &consumer_events, .ctx = &consumer};
    const struct {
        size_t len;
        uint64_t waited_ms;
        bool rides;
    } steps[] = {{1, 0, false}, {sizeof(zeros), 0, true}, {1, 24, false}, {1, 1, true}};
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        struct frame frame = {FRAME_DATA, .data = span_of(zeros, steps[i].len)};
        struct error err;
        outbox_add(&outbox, &frame);
        assert_int_equal(inbox_receive(&inbox, &frame, &err), 0);
        assert_false(outbox_is_empty(&outbox));
        inbox.delayed_since_ms -= steps[i].waited_ms;
        inbox_piggyback(&inbox);
        assert_int_equal(outbox_is_empty(&outbox), steps[i].rides);
    }
    buf_clear(&consumer.got);
    inbox_deinit(&inbox);
    loop_run();
}

static void test_a_gap_an_overrun_and_a_false_acknowledgement_are_refused(void **state) {
    static const uint8_t zeros[64 * KIB];
    struct inbox inbox = {.events = &consumer_events, .ctx = &(struct consumer){.appetite = 0}};
    struct frame frame = {FRAME_DATA, .offset = 1, .data = span_of(zeros, sizeof(zeros))};
    struct error err;
    assert_int_equal(inbox_receive(&inbox, &frame, &err), -1);
    assert_contains(err.message, "skipped");
    for (frame.offset = 0; inbox_receive(&inbox, &frame, &err) == 0; frame.offset += sizeof(zeros))
        assert_true(frame.offset < 4 * PIPE_WINDOW_BYTES);
    assert_true(frame.offset > PIPE_WINDOW_BYTES);
    inbox_deinit(&inbox);
    assert_int_equal(outbox_acknowledge(&(struct outbox){0}, 1, &err), -1);
}

/* Fills the window, has it acknowledged after that time, and returns the new window. */
static size_t send_window(struct outbox *outbox, uint64_t took_ms) {
    static const uint8_t zeros[64 * KIB];
    struct error err;
    while (outbox_window_left(outbox))
        outbox_add(outbox, &(struct frame){FRAME_DATA, .data = span_of(zeros, sizeof(zeros))});
    if (outbox->unacknowledged.first)
        outbox->unacknowledged.first->added_at_ms -= took_ms;
    assert_int_equal(outbox_acknowledge(outbox, outbox->end, &err), 0);
    return outbox_window_left(outbox);
}

static void test_a_pipes_window_grows_only_while_it_is_filled(void **state) {
    struct outbox outbox = {.max_window = PIPE_WINDOW_BYTES};
    struct error err;
    size_t first = outbox_window_left(&outbox);
    outbox_add(&outbox, &(struct frame){FRAME_DATA, .data = span_of_text("little")});
    assert_int_equal(outbox_acknowledge(&outbox, outbox.end, &err), 0);
    assert_int_equal(outbox_window_left(&outbox), first);
    assert_int_equal(send_window(&outbox, 50), 4 * first);
    assert_int_equal(send_window(&outbox, 50), PIPE_WINDOW_BYTES);
    assert_int_equal(send_window(&outbox, 50), PIPE_WINDOW_BYTES);
    outbox_widen(&outbox, UINT64_MAX);
    assert_int_equal(send_window(&outbox, 50), WIDE_WINDOW_BYTES);
}

static void test_a_slow_reader_shrinks_the_window_and_a_stalled_one_never_grows_it(void **state) {
    struct outbox outbox = {.max_window = WIDE_WINDOW_BYTES};
    size_t first = outbox_window_left(&outbox), window = first;
    for (int round = 0; round < 4; round++)
        assert_int_equal(send_window(&outbox, 5000), first);
    for (int round = 0; round < 4; round++)
        window = send_window(&outbox, 1);
    assert_int_equal(window, WIDE_WINDOW_BYTES);
    for (int round = 0; round < 40; round++) { /* at 1 MiB/s */
        window = send_window(&outbox, window / KIB);
        assert_true(round < 6 || window <= 9 * first);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_frames_read_the_same_wherever_they_are_split),
        cmocka_unit_test(test_a_data_frame_has_the_documented_bytes),
        cmocka_unit_test(test_a_bad_frame_is_refused_by_its_head),
        cmocka_unit_test(test_bytes_arrive_once_despite_repeats_and_a_fitful_consumer),
        cmocka_unit_test(test_an_acknowledgement_rides_on_data_once_it_is_half_due),
        cmocka_unit_test(test_a_gap_an_overrun_and_a_false_acknowledgement_are_refused),
        cmocka_unit_test(test_a_pipes_window_grows_only_while_it_is_filled),
        cmocka_unit_test(test_a_slow_reader_shrinks_the_window_and_a_stalled_one_never_grows_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
