#include "tests/unit/channels.h"

#include <sys/socket.h>
#include <unistd.h>

#include "home/multiplexer.h"
#include "home/socket_source.h"

#define SHARE_BYTES (4 * MIB)
#define MAX_SOCKETS 256

/* The two ends, joined in memory. Each connection has a socket pair at either end. */
static struct rig {
    struct source *caller, *server;
    struct quota descriptors, memory;
    int clients[MAX_SOCKETS], services[MAX_SOCKETS];
    size_t client_count, service_count, refusals;
    size_t bytes_to_server;
} rig;

static struct source *adopt_new_pair(int *kept) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    /* As little as the kernel allows, so that what is in flight is in the multiplexer. */
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    *kept = ends[0];
    return socket_source_adopt(ends[1]);
}

static struct source *dial(void *ctx, const char *port, struct error *err) {
    return adopt_new_pair(&rig.services[rig.service_count++]);
}

static void ignore(void *ctx) {
}

static void on_problem(const char *port, const char *cause) {
    assert_contains(cause, "has its share");
    rig.refusals++;
}

static void on_output(void *ctx, enum stream_id stream, struct span data) {
    struct source *to = ctx;
    rig.bytes_to_server += to == rig.server ? data.len : 0;
    assert_int_equal(to->ops->write(to, data), data.len);
}

static int set_up(void **state) {
    static const struct multiplexer_server server = {dial, ignore, &rig.descriptors, &rig.memory};
    static const struct source_events events = {on_output, .on_writable = ignore};
    rig = (struct rig){.memory = {.resource = "memory", .capacity = 2 * SHARE_BYTES}};
    rig.caller = multiplexer_new(on_problem);
    rig.server = multiplexer_serve(&server, "account", NULL);
    rig.caller->events = rig.server->events = &events;
    rig.caller->ctx = rig.server;
    rig.server->ctx = rig.caller;
    return 0;
}

static int tear_down(void **state) {
    rig.caller->ops->close(rig.caller);
    rig.server->ops->close(rig.server);
    assert_int_equal(rig.memory.used, 0);
    while (rig.client_count)
        close(rig.clients[--rig.client_count]);
    while (rig.service_count)
        close(rig.services[--rig.service_count]);
    return await_empty_loop(state);
}

static void connect_one(void) {
    multiplexer_connect(rig.caller, "80", adopt_new_pair(&rig.clients[rig.client_count++]));
    RUN_UNTIL(rig.service_count + rig.refusals == rig.client_count);
}

/* Lets the client write what it can, and the service read up to `wanted` bytes. */
static size_t carry(size_t index, size_t wanted) {
    static uint8_t bytes[64 * KIB];
    send(rig.clients[index], bytes, sizeof(bytes), 0);
    loop_step();
    ssize_t len = recv(rig.services[index], bytes, MIN(wanted, sizeof(bytes)), 0);
    return (size_t)MAX(len, 0);
}

static void test_busy_connections_leave_a_small_share_room_for_64(void **state) {
    connect_one();
    int64_t first_charge = rig.memory.used;
    for (size_t index = 0; index < 8; index++, connect_one())
        for (size_t carried = 0; carried < MIB;)
            carried += carry(index, SIZE_MAX);
    assert_true(rig.memory.used > 9 * first_charge);
    while (!rig.refusals)
        connect_one();
    assert_in_range(rig.service_count, 64, MAX_SOCKETS);
    assert_in_range(rig.memory.used, 0, SHARE_BYTES);
}

static void test_a_slow_service_makes_its_connection_hold_no_more_than_it_is_charged(void **state) {
    connect_one();
    rig.memory.capacity = 2 * rig.memory.used; /* no room to grow */
    for (size_t carried = 0; carried < MIB;) {
        carried += carry(0, KIB);
        assert_in_range(rig.bytes_to_server - carried, 0, rig.memory.used);
    }
}

static void test_a_caller_who_sends_but_does_not_read_is_held_back(void **state) {
    struct span ping = hex("00 02 0001 00000000 00000007");
    rig.server->ops->pause(rig.server, true);
    size_t accepted = 0;
    while (accepted < MIB && rig.server->ops->write(rig.server, ping))
        accepted += ping.len;
    assert_in_range(accepted, 1, MIB - 1);
    rig.server->ops->pause(rig.server, false);
    loop_step();
    assert_int_equal(rig.server->ops->write(rig.server, ping), ping.len);
}

/* The caller's end of a listen, fed by hand. */
static struct listen_rig {
    struct source local;
    struct address origin;
    uint16_t port;
    size_t written;
    bool is_closed, has_failed;
} listening;

static size_t local_write(struct source *source, struct span data) {
    listening.written += data.len;
    return data.len;
}

static void local_pause(struct source *source, bool paused) {
}

static void local_close(struct source *source) {
    listening.is_closed = true;
}

static void on_listening(void *ctx, uint16_t port) {
    listening.port = port;
}

static struct source *accept_local(void *ctx, const struct address *origin, struct error *err) {
    static const struct source_ops ops = {local_write, .pause = local_pause, .close = local_close};
    listening.origin = *origin;
    listening.local.ops = &ops;
    return &listening.local;
}

static void drop_output(void *ctx, enum stream_id stream, struct span data) {
}

static void on_failure(void *ctx, const struct error *err) {
    listening.has_failed = true;
}

static struct source *start_accepting(void) {
    static const struct multiplexer_acceptor acceptor = {on_listening, accept_local};
    static const struct source_events events = {drop_output, .on_failure = on_failure};
    struct source *caller = multiplexer_accept(&acceptor, NULL, on_problem);
    listening = (struct listen_rig){0};
    caller->events = &events;
    return caller;
}

static void test_any_source_is_a_local_end_and_may_exit_early(void **state) {
    struct source *caller = start_accepting();
    caller->ops->write(caller, span_of_text("80"));
    caller->ops->write(caller, span_of_text("80\n"));
    assert_int_equal(listening.port, 8080);
    caller->ops->write(caller, hex("00 00 0001 00000002 0000000c"));
    caller->ops->write(caller, span_of_text("[::1]:99\nabc"));
    RUN_UNTIL(listening.written == 3);
    assert_string_equal(listening.origin.host, "::1");
    assert_int_equal(listening.origin.port, 99);
    assert_in_range(listening.local.read_limit, 1, SOCKET_READ_BYTES);
    listening.local.events->on_exit(listening.local.ctx, (struct exit_status){0});
    assert_true(listening.is_closed);
    caller->ops->write(caller, hex("00 00 0004 00000002 00000001 64")); /* data and FIN */
    loop_step();
    assert_int_equal(listening.written, 3);
    assert_false(listening.has_failed);
    caller->ops->close(caller);
}

static void test_a_listen_that_does_not_begin_with_its_port_fails(void **state) {
    static const char *const lines[] = {"\n", "0\n", "65536\n", "http\n", "123456"};
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        struct source *caller = start_accepting();
        caller->ops->write(caller, span_of_text(lines[i]));
        RUN_UNTIL(listening.has_failed);
        assert_int_equal(listening.port, 0);
        caller->ops->close(caller);
    }
}

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_busy_connections_leave_a_small_share_room_for_64),
        RIG_TEST(test_a_slow_service_makes_its_connection_hold_no_more_than_it_is_charged),
        RIG_TEST(test_a_caller_who_sends_but_does_not_read_is_held_back),
        RIG_TEST(test_any_source_is_a_local_end_and_may_exit_early),
        RIG_TEST(test_a_listen_that_does_not_begin_with_its_port_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
