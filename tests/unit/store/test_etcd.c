/* What only happens on etcd, as a view shows it. */
#include <inttypes.h>

#include "tests/unit/store/etcd.h"

#define ETCD_TEST(name) cmocka_unit_test_teardown(name, etcd_stop)
#define MARKER(text, content) (&(struct marker){.name = (text), .value = (content)})
#define LOCK (&(struct lock){.name = "l", .server_id = "s", .address = "a"})
/* Python, for a write that is not the view's own. */
#define PUT_MARKER(name)                                                                           \
    "ctl('put', 'orch/marker/" name "', '{\"Format\":1,\"Record\":{\"Name\":\"" name "\"}}')"

static const struct store_config config = {.etcd = &etcd.config};

static struct view *open_on_etcd(void) {
    struct outcome opened = {0};
    struct view *view = view_open(&config, note_ready, &opened);
    RUN_UNTIL(opened.known);
    assert_string_equal(opened.err.message, "");
    return view;
}

static void assert_open_fails(const char *reason) {
    struct outcome opened = {0};
    struct view *view = view_open(&config, note_ready, &opened);
    RUN_UNTIL(opened.known);
    assert_contains(opened.err.message, reason);
    close_view(view);
}

static struct outcome try_put(struct view *view, char *name) {
    struct txn *txn = txn_new(view);
    txn_overwrite(txn, &marker_table, MARKER(name, "v"));
    return commit(txn);
}

static void put_when_possible(struct view *view, char *name) {
    struct outcome outcome;
    while ((outcome = try_put(view, name)).err.code >= ERR_UNAVAILABLE)
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    assert_string_equal(outcome.err.message, "");
}

static void refresh(struct view *view) {
    struct outcome fresh = {0};
    RUN_UNTIL(view_refresh(view, note_done, &fresh)); /* a slow etcd_do leaves it stale */
    RUN_UNTIL(fresh.known);
}

static void test_etcd_refresh_shows_what_another_server_wrote(void **state) {
    etcd_start("");
    struct view *view = open_on_etcd();
    etcd_do(PUT_MARKER("a"));
    struct outcome waiters[50] = {0}, cancelled = {0};
    view_refresh_cancel(view_refresh(view, note_done, &cancelled));
    for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
        view_refresh(view, note_done, &waiters[i]);
    for (size_t i = 0; i < ARRAY_SIZE(waiters); i++) {
        RUN_UNTIL(waiters[i].known);
        assert_non_null(view_get(view, "marker/a"));
    }
    assert_false(cancelled.known);
    assert_int_equal(view_staleness_ms(view), 0);
    close_view(view);
}

static void test_etcd_reaches_revisions_outside_its_prefix(void **state) {
    etcd_start("");
    struct view *view = open_on_etcd();
    int64_t at = put(view, &marker_table, MARKER("a", "1"));
    etcd_do("ctl('put', 'orch-other/marker/b', '1')");
    refresh(view);
    assert_true(view_revision(view) > at);

    struct txn *outdated = txn_new(view);
    txn_put(outdated, &marker_table, MARKER("a", "2"));
    put(view, &marker_table, MARKER("a", "3"));
    etcd_do("ctl('put', 'elsewhere', '1')");
    assert_int_equal(commit(outdated).err.code, ERR_CONFLICT);
    assert_int_equal(count_of(view, ""), 1);
    close_view(view);
}

static void test_etcd_is_awaited_and_can_be_closed_meanwhile(void **state) {
    etcd_start("start=False");
    struct outcome opened = {0}, never = {0}, waited = {0};
    struct view *view = view_open(&config, note_ready, &opened);
    struct view *impatient = view_open(&config, note_ready, &never);
    struct timer timer = {0};
    timer_start(&timer, 200, note_done, &waited);
    RUN_UNTIL(waited.known);
    close_view(impatient);
    assert_false(opened.known || never.known);
    etcd_do("etcd.start()");
    RUN_UNTIL(opened.known);
    put(view, &marker_table, MARKER("a", "1"));
    close_view(view);
}

static void test_etcd_fails_over_and_keeps_its_lease(void **state) {
    etcd_start("members=3");
    struct view *view = open_on_etcd();
    int64_t locked = put(view, &lock_table, LOCK);
    struct outcome past_ttl = {0};
    struct timer timer = {0};
    timer_start(&timer, 6500, note_done, &past_ttl);
    etcd_do("members[0].freeze()");
    refresh(view);
    put_when_possible(view, "after a freeze");
    etcd_do("members[0].restart()");
    RUN_UNTIL(past_ttl.known);
    const struct lock *lock = view_get(view, "lock/l");
    assert_non_null(lock);
    assert_int_equal(lock->stamp.modify_index, locked);

    etcd_do("members[1].kill()");
    put_when_possible(view, "after a kill");
    etcd_do("members[2].kill()");
    RUN_UNTIL(view_staleness_ms(view));
    struct outcome outcome = try_put(view, "without a quorum");
    assert_int_equal(outcome.err.code, ERR_UNAVAILABLE);
    assert_contains(outcome.err.message, "etcd is unavailable");
    close_view(view);
}

static void test_etcd_never_repeats_a_write_of_unknown_outcome(void **state) {
    etcd_start("");
    struct view *view = open_on_etcd();
    etcd_do("members[0].freeze()");
    assert_int_equal(try_put(view, "a").err.code, ERR_UNKNOWN_OUTCOME);
    assert_true(view_staleness_ms(view) > 0);
    assert_null(view_refresh(view, note_done, NULL));
    assert_int_equal(try_put(view, "b").err.code, ERR_UNAVAILABLE);
    etcd_do("members[0].thaw()");
    RUN_UNTIL(!view_staleness_ms(view));
    put_when_possible(view, "c");
    const struct marker *marker = view_get(view, "marker/a");
    assert_true(!marker || marker->stamp.create_index == marker->stamp.modify_index);
    assert_null(view_get(view, "marker/b"));
    close_view(view);
}

static void test_etcd_resumes_its_watch_even_after_a_compaction(void **state) {
    etcd_start("");
    struct view *view = open_on_etcd();
    put(view, &marker_table, MARKER("a", "1"));
    /* Enough that the events come in fragments. */
    etcd_do("members[0].restart(), etcd.wait_ready(), " PUT_MARKER(
        "first") ", "
                 "len([ctl('put', 'orch/padding', 'x' * 120000) for _ in range(15)])");
    etcd_do(PUT_MARKER("b"));
    RUN_UNTIL(view_get(view, "marker/b"));
    assert_non_null(view_get(view, "marker/first"));
    refresh(view);

    etcd_do("members[0].restart(), etcd.wait_ready(), " PUT_MARKER("c"));
    etcd_do("ctl('del', 'orch/marker/a'), ctl('compact', %" PRId64 ")", view_revision(view) + 2);
    RUN_UNTIL(view_get(view, "marker/c"));
    assert_null(view_get(view, "marker/a"));
    put(view, &marker_table, MARKER("d", "1"));
    close_view(view);
}

static void test_etcd_replaces_a_lost_lease(void **state) {
    static const char revoke[] = "ctl('lease', 'revoke', ctl('lease', 'list').stdout.split()[-1])";
    etcd_start("");
    struct view *view = open_on_etcd();
    put(view, &lock_table, LOCK);
    etcd_do(revoke);
    RUN_UNTIL(!view_get(view, "lock/l"));
    put(view, &lock_table, LOCK);
    assert_contains(etcd_do("ctl('lease', 'list').stdout"), "found 1 leases");
    close_view(view);
    assert_contains(etcd_do("ctl('lease', 'list').stdout"), "found 0 leases");
}

static void test_etcd_that_lost_its_data_is_not_followed(void **state) {
    etcd_start("");
    struct view *view = open_on_etcd();
    put(view, &marker_table, MARKER("a", "1"));
    etcd_do("members[0].kill(), __import__('shutil').rmtree(etcd.directory / 'm0'), etcd.start()");
    RUN_UNTIL(view_staleness_ms(view) &&
              strstr(try_put(view, "b").err.message, "erased or restored"));
    assert_non_null(view_get(view, "marker/a"));
    close_view(view);
}

static void test_etcd_refuses_a_newer_format_and_bad_settings(void **state) {
    etcd_start("");
    etcd_do("ctl('put', 'orch/.format', '2')");
    assert_open_fails("written by a newer orch in format 2");
    text_replace(&etcd.config.endpoints.items[0], "http://user:secret@127.0.0.1");
    assert_open_fails("an endpoint is not a URL");
    text_replace(&etcd.config.endpoints.items[0], "https://127.0.0.1");
    text_replace(&etcd.config.tls.ca_file, "/nonexistent");
    assert_open_fails("/nonexistent");
}

static void test_etcd_over_tls_needs_certificates_both_ways(void **state) {
    etcd_start("tls=True");
    struct etcd_config anonymous = etcd.config, distrustful = etcd.config;
    anonymous.tls.cert_file = anonymous.tls.key_file = distrustful.tls.ca_file = "";
    struct store_config configs[] = {{.etcd = &anonymous}, {.etcd = &distrustful}};
    struct outcome never = {0};
    struct view *refused[] = {view_open(&configs[0], note_ready, &never),
                              view_open(&configs[1], note_ready, &never)};
    struct view *view = open_on_etcd();
    put(view, &lock_table, LOCK);
    assert_contains(etcd_do("ctl('get', 'orch/lock/l').stdout"), "Record");
    refresh(view);
    assert_false(never.known);
    close_view(view);
    close_view(refused[0]);
    close_view(refused[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ETCD_TEST(test_etcd_refresh_shows_what_another_server_wrote),
        ETCD_TEST(test_etcd_reaches_revisions_outside_its_prefix),
        ETCD_TEST(test_etcd_is_awaited_and_can_be_closed_meanwhile),
        ETCD_TEST(test_etcd_fails_over_and_keeps_its_lease),
        ETCD_TEST(test_etcd_never_repeats_a_write_of_unknown_outcome),
        ETCD_TEST(test_etcd_resumes_its_watch_even_after_a_compaction),
        ETCD_TEST(test_etcd_replaces_a_lost_lease),
        ETCD_TEST(test_etcd_that_lost_its_data_is_not_followed),
        ETCD_TEST(test_etcd_refuses_a_newer_format_and_bad_settings),
        ETCD_TEST(test_etcd_over_tls_needs_certificates_both_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
