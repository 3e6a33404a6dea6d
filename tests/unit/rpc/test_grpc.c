/* The client against a small HTTP/2 server on a Unix socket, which acts as a call's path says. */
#include "tests/unit/channels.h"

#include <nghttp2/nghttp2.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "rpc/grpc/client.h"
#include "store/etcd/etcd.pb-c.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define FIELD(name, value)                                                                         \
    { (uint8_t *)(name), (uint8_t *)(value), sizeof(name) - 1, sizeof(value) - 1, 0 }
#define METHOD(path) (&(struct grpc_method){(path), &etcd__pair__descriptor})
#define MAX_BYTES (256 * KIB)

struct echo {
    struct buf held;
    bool finished, closed;
};

static struct {
    struct channel *channel;
    nghttp2_session *session;
    struct echo echoes[16]; /* by stream ID */
} server;
static struct grpc_connection *client;

static ssize_t send_echo(nghttp2_session *session, int32_t id, uint8_t *to, size_t room,
                         uint32_t *flags, nghttp2_data_source *source, void *ctx) {
    struct echo *echo = &server.echoes[id];
    size_t len = MIN(room, echo->held.len);
    memcpy(to, buf_span(&echo->held).data, len);
    buf_consume(&echo->held, len);
    nghttp2_session_consume_stream(session, id, len);
    if (len || !echo->finished)
        return len ? (ssize_t)len : NGHTTP2_ERR_DEFERRED;
    *flags = NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(session, id, &(nghttp2_nv)FIELD("grpc-status", "0"), 1);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t len, uint8_t flags, void *ctx) {
    nghttp2_nv reply[] = {FIELD(":status", "200"), FIELD("grpc-status", "5"),
                          FIELD("grpc-message", "caf%C3%A9 100%"),
                          FIELD("grpc-status-details-bin", "CAU")};
    const char *path = (const char *)value;
    int32_t id = frame->hd.stream_id;
    if (text_equal(path, "/echo"))
        nghttp2_submit_response(session, id, reply, 1,
                                &(nghttp2_data_provider){.read_callback = send_echo});
    else if (text_equal(path, "/fail"))
        nghttp2_submit_response(session, id, reply, ARRAY_SIZE(reply), NULL);
    else if (text_equal(path, "/web"))
        nghttp2_submit_response(session, id, &(nghttp2_nv)FIELD(":status", "404"), 1, NULL);
    else if (text_equal(path, "/refuse"))
        nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_REFUSED_STREAM);
    return 0;
}

static int on_chunk(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                    size_t len, void *ctx) {
    buf_append(&server.echoes[id].held, span_of(data, len));
    return nghttp2_session_consume_connection(session, len);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *ctx) {
    struct echo *echo = &server.echoes[frame->hd.stream_id];
    echo->finished |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    echo->closed |= frame->hd.type == NGHTTP2_RST_STREAM;
    nghttp2_session_resume_data(session, frame->hd.stream_id);
    return 0;
}

static size_t serve(void *ctx, struct span data) {
    assert_int_equal(nghttp2_session_mem_recv(server.session, data.data, data.len), data.len);
    const uint8_t *out;
    for (ssize_t len; (len = nghttp2_session_mem_send(server.session, &out)) > 0;)
        channel_write(server.channel, span_of(out, (size_t)len));
    return data.len;
}

static void hang_up(void *ctx, const struct error *err) {
    channel_close(TAKE(server.channel));
}

static void start_server(int fd) {
    static const struct channel_events events = {serve, .on_end = hang_up};
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *option;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_option_new(&option);
    nghttp2_option_set_no_auto_window_update(option, 1);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_chunk);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_server_new2(&server.session, callbacks, NULL, option);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(option);
    nghttp2_submit_settings(server.session, 0, NULL, 0);
    server.channel = link_accept(fd, &(struct link_options){0});
    channel_listen(server.channel, &events, NULL);
}

static int set_up(void **state) {
    struct error err;
    char directory[] = "/tmp/orch-test-XXXXXX";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    assert_non_null(mkdtemp(directory));
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", directory);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(listen(listener, 1), 0);
    struct grpc_client_options options = {.max_message_bytes = MAX_BYTES};
    client = grpc_dial_unix(address.sun_path, &options, &err);
    start_server(accept(listener, NULL, NULL));
    return directory_remove(directory, &err);
}

static int tear_down(void **state) {
    grpc_connection_close(TAKE(client));
    await_empty_loop(state);
    nghttp2_session_del(server.session);
    for (size_t i = 0; i < ARRAY_SIZE(server.echoes); i++)
        buf_clear(&server.echoes[i].held);
    memset(&server, 0, sizeof(server));
    return 0;
}

struct result {
    struct grpc_status status; /* without details */
    size_t details_len, messages, bytes;
};

static void note_end(void *ctx, const struct grpc_status *status) {
    struct result *result = ctx;
    result->status = *status;
    result->details_len = status->details.len;
}

static void note_reply(void *ctx, const void *reply, const struct grpc_status *status) {
    ((struct result *)ctx)->bytes = reply ? strlen(((const Etcd__Pair *)reply)->value) : 0;
    note_end(ctx, status);
}

static void note_message(void *ctx, void *message) {
    struct result *result = ctx;
    assert_int_equal(((Etcd__Pair *)message)->mod_revision, result->messages++);
    grpc_message_free(message);
}

static const struct grpc_stream_events stream_events = {note_message, .on_end = note_end};

/* Valid until the next call. */
static const ProtobufCMessage *message_of(size_t bytes, size_t number) {
    static char text[MAX_BYTES + 1];
    static Etcd__Pair pair = ETCD__PAIR__INIT;
    memset(text, 'x', bytes);
    text[bytes] = '\0';
    pair.value = text;
    pair.mod_revision = (int64_t)number;
    return &pair.base;
}

static struct result call(const char *path, size_t bytes, uint64_t timeout_ms) {
    struct result result = {0};
    grpc_call(client, METHOD(path), message_of(bytes, 0), timeout_ms, note_reply, &result);
    RUN_UNTIL(result.status.known);
    return result;
}

static void test_grpc_call_gets_a_reply_within_the_limit(void **state) {
    assert_int_equal(call("/echo", 200 * KIB, 0).bytes, 200 * KIB);
    assert_int_equal(call("/echo", MAX_BYTES, 0).status.code, GRPC_RESOURCE_EXHAUSTED);
    assert_int_equal(call("/echo", 0, 0).status.code, GRPC_OK);
}

static void test_grpc_call_says_how_it_failed(void **state) {
    struct result result = call("/fail", 1, 0);
    assert_int_equal(result.status.code, GRPC_NOT_FOUND);
    assert_string_equal(result.status.message, "café 100%");
    assert_int_equal(result.details_len, 2);
    result = call("/web", 1, 0);
    assert_contains(result.status.message, "HTTP status 404");
    assert_true(call("/refuse", 1, 0).status.unsent);
    assert_int_equal(call("/silent", 1, 20).status.code, GRPC_DEADLINE_EXCEEDED);
    RUN_UNTIL(server.echoes[7].closed);
}

static void test_grpc_lost_connection_tells_sent_calls_from_unsent(void **state) {
    struct result sent = {0};
    grpc_call(client, METHOD("/silent"), message_of(1, 0), 0, note_reply, &sent);
    RUN_UNTIL(server.echoes[1].finished);
    hang_up(NULL, NULL);
    RUN_UNTIL(sent.status.known);
    assert_int_equal(sent.status.code, GRPC_UNAVAILABLE);
    assert_false(sent.status.unsent);
    assert_true(call("/echo", 1, 0).status.unsent);
}

static void test_grpc_paused_stream_holds_up_its_sender_and_nobody_else(void **state) {
    struct result result = {0};
    struct grpc_stream *stream =
        grpc_stream_open(client, METHOD("/echo"), 0, &stream_events, &result);
    grpc_stream_pause(stream, true);
    for (size_t i = 0; i < 40; i++)
        grpc_stream_send(stream, message_of(100 * KIB, i));
    grpc_stream_finish(stream);
    RUN_UNTIL(grpc_stream_queued(stream) < 3 * MIB);
    for (int i = 0; i < 5; i++)
        assert_int_equal(call("/echo", 200 * KIB, 0).status.code, GRPC_OK);
    assert_int_equal(result.messages, 0);
    assert_true(grpc_stream_queued(stream) > 2 * MIB);

    grpc_connection_close(TAKE(client));
    grpc_stream_pause(stream, false);
    RUN_UNTIL(result.status.known);
    assert_int_equal(result.status.code, GRPC_OK);
    assert_int_equal(result.messages, 40);
}

static void test_grpc_cancel_is_silent_in_every_state(void **state) {
    struct result never = {0};
    grpc_call_cancel(grpc_call(client, METHOD("/echo"), message_of(1, 0), 1, note_reply, &never));
    struct grpc_stream *stream =
        grpc_stream_open(client, METHOD("/echo"), 0, &stream_events, &never);
    grpc_stream_send(stream, message_of(1, 0));
    RUN_UNTIL(never.messages);
    grpc_stream_cancel(stream);
    RUN_UNTIL(server.echoes[3].closed);
    assert_false(never.status.known);
}

static void test_grpc_framing_waits_for_a_whole_message_and_refuses_bad_ones(void **state) {
    struct error err;
    void *message;
    struct span whole = hex("00 00000003 0a0161");
    for (size_t len = 0; len <= whole.len; len++) {
        struct span input = span_of(whole.data, len);
        assert_int_equal(grpc_message_take(&input, &etcd__pair__descriptor, 3, &message, &err), 0);
        assert_int_equal(input.len, message ? 0 : len);
        assert_int_equal(message != NULL, len == whole.len);
        grpc_message_free(message);
    }
    const char *bad[] = {"01 00000000", "00 ffffffff", "00 00000002 0a05"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        struct span input = hex(bad[i]);
        assert_int_equal(grpc_message_take(&input, &etcd__pair__descriptor, 3, &message, &err), -1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_grpc_call_gets_a_reply_within_the_limit),
        TEST(test_grpc_call_says_how_it_failed),
        TEST(test_grpc_lost_connection_tells_sent_calls_from_unsent),
        TEST(test_grpc_paused_stream_holds_up_its_sender_and_nobody_else),
        TEST(test_grpc_cancel_is_silent_in_every_state),
        cmocka_unit_test(test_grpc_framing_waits_for_a_whole_message_and_refuses_bad_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
