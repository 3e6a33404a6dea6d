#include "tests/unit/store/fixture.h"

static char *directory;
static struct view *view;

static int set_up(void **state) {
    directory = scratch_new();
    view = open_view(directory);
    return 0;
}

static int tear_down(void **state) {
    close_view(view);
    scratch_free(directory);
    return 0;
}

static int64_t put_alloc(const char *id, const char *job_id, const char *node_id) {
    CLEANUP(alloc_freep)
    struct alloc *alloc =
        record_from(&alloc_type, "{'ID':'%s', 'Namespace':'n', 'JobID':'%s', 'NodeID':'%s'}", id,
                    job_id, node_id);
    return put(view, &alloc_table, alloc);
}

static int64_t put_marker(const char *name, const char *value) {
    return put(view, &marker_table, &(struct marker){.name = (char *)name, .value = (char *)value});
}

struct waiter {
    struct view_query query;
    int wakes;
};

static void on_wake(void *ctx) {
    ((struct waiter *)ctx)->wakes++;
}

static void wait_for(struct waiter *waiter, const char *key, const char *prefix) {
    view_track(view, &waiter->query);
    if (key)
        view_get(view, "%s", key);
    if (prefix)
        count_of(view, prefix);
    view_untrack(view);
    view_query_wait(&waiter->query, on_wake, waiter);
}

static int64_t index_of(const char *key, const char *prefix) {
    struct waiter waiter = {0};
    wait_for(&waiter, key, prefix);
    int64_t index = waiter.query.index;
    view_query_clear(&waiter.query);
    return index;
}

static void test_view_stamps_records_and_finds_them_after_a_restart(void **state) {
    int64_t created = put_alloc("a", "web", "n1"), modified = put_alloc("a", "web", "n2");
    close_view(view);
    view = open_view(directory);
    const struct alloc *alloc = view_alloc(view, "a");
    assert_int_equal(alloc->stamp.create_index, created);
    assert_int_equal(alloc->stamp.modify_index, modified);
    assert_ptr_equal(view_get(view, "alloc-by-node/n2/a"), alloc);
}

static void test_view_indexes_follow_their_records(void **state) {
    put_alloc("a", "web", "n1");
    put_alloc("b", "web/2", "n1");
    put_alloc("a", "web", "n2");
    AUTO_FREE char *of_job = allocs_of_job("n", "web");
    assert_int_equal(count_of(view, of_job), 1);
    assert_int_equal(count_of(view, "alloc-by-node/n1/"), 1);
    erase(view, &alloc_table, view_alloc(view, "a"));
    assert_int_equal(count_of(view, of_job), 0);
    assert_int_equal(count_of(view, "alloc-by-node/"), 1);
}

static void test_view_keeps_a_job_out_of_other_namespaces(void **state) {
    CLEANUP(job_freep) struct job *job = record_from(&job_type, "{'Namespace':'a', 'ID':'b/c'}");
    put(view, &job_table, job);
    assert_non_null(view_job(view, "a", "b/c"));
    assert_null(view_job(view, "a/b", "c"));
}

static void test_txn_conflict_comes_with_what_got_in_the_way(void **state) {
    put_marker("read", "1");
    struct txn *late = txn_new(view);
    txn_depend(late, &marker_table, view_get(view, "marker/read"));
    txn_put(late, &marker_table, &(struct marker){.name = "derived", .value = "1"});
    struct txn *early = txn_new(view);
    txn_put(early, &marker_table, &(struct marker){.name = "read", .value = "2"});
    txn_abandon(txn_commit(early, note_commit, NULL));

    assert_int_equal(commit(late).err.code, ERR_CONFLICT);
    assert_string_equal(((const struct marker *)view_get(view, "marker/read"))->value, "2");
    assert_null(view_get(view, "marker/derived"));
}

static void test_txn_takes_the_last_write_to_a_key(void **state) {
    struct txn *txn = txn_new(view);
    struct marker marker = {.name = "a", .value = "1"};
    txn_delete(txn, &marker_table, &marker);
    txn_put(txn, &marker_table, &marker);
    txn_depend(txn, &marker_table, &marker);
    assert_int_equal(txn_ops_left(txn), STORE_MAX_OPS - 1);
    must_commit(txn);
    assert_non_null(view_get(view, "marker/a"));
}

static void test_txn_filled_while_it_has_room_fits(void **state) {
    AUTO_FREE char *large = xasprintf("%*s", (int)(100 * KIB), "");
    struct txn *txn = txn_new(view);
    for (int i = 0; txn_ops_left(txn); i++) {
        AUTO_FREE char *name = xasprintf("%d", i);
        txn_put(txn, &marker_table, &(struct marker){.name = name, .value = large});
    }
    must_commit(txn);
}

static void test_txn_refuses_a_record_that_could_not_be_read_back(void **state) {
    CLEANUP(job_freep)
    struct job *job = record_from(&job_type, "{'TaskGroups':[{'Tasks':[{}]}]}");
    struct task *task = ((struct group *)job->groups.items[0])->tasks.items[0];
    task->config = json_object();
    for (int i = 0; i < JSON_PARSER_MAX_DEPTH - 3; i++)
        task->config = json_pack("[o]", task->config);
    struct txn *txn = txn_new(view);
    txn_put(txn, &job_table, job);
    txn_put(txn, &marker_table, &(struct marker){.name = "beside", .value = ""});
    assert_string_equal(commit(txn).err.message, "the job cannot be stored: nested too deeply");

    txn = txn_new(view);
    txn_put(txn, &marker_table, &(struct marker){.name = "a", .value = "\xff"});
    assert_string_equal(commit(txn).err.message, "the marker holds text that is not UTF-8");
    assert_int_equal(count_of(view, ""), 0);
}

static void test_query_wakes_once_and_only_for_what_it_read(void **state) {
    struct {
        const char *key, *prefix;
        int wakes;
        struct waiter waiter;
    } cases[] = {
        {"alloc/abc", .wakes = 1},
        {"alloc/ab", .wakes = 0},
        {"alloc/", .wakes = 0},
        {.prefix = "", .wakes = 1},
        {.prefix = "alloc/", .wakes = 1},
        {.prefix = "alloc/ab", .wakes = 1},
        {.prefix = "alloc/abc", .wakes = 1},
        {.prefix = "alloc/b", .wakes = 0},
        {.prefix = "alloc-by-node/n1/", .wakes = 1},
        {.prefix = "alloc-by-node/n2/", .wakes = 0},
        {.prefix = "alloc-by-job/n/web" JOB_ID_END, .wakes = 1},
        {.prefix = "alloc-by-job/n/we" JOB_ID_END, .wakes = 0},
        {"alloc/abc", "alloc/", .wakes = 1},
        {"job/n/web", "node/", .wakes = 0},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        wait_for(&cases[i].waiter, cases[i].key, cases[i].prefix);
    put_alloc("abc", "web", "n1");
    put_alloc("abc", "web", "n1");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        if (cases[i].waiter.wakes != cases[i].wakes)
            fail_msg("case %zu woke %d times", i, cases[i].waiter.wakes);
        view_query_clear(&cases[i].waiter.query);
    }
}

static void test_query_wakes_when_a_record_leaves_its_prefix(void **state) {
    struct waiter waiter = {0}, cancelled = {0};
    put_alloc("a", "web", "n1");
    wait_for(&waiter, NULL, "alloc-by-node/n1/");
    wait_for(&cancelled, NULL, "alloc-by-node/n1/");
    view_query_clear(&cancelled.query);
    int64_t moved = put_alloc("a", "web", "n2");
    assert_int_equal(waiter.wakes, 1);
    assert_int_equal(cancelled.wakes, 0);
    assert_int_equal(index_of(NULL, "alloc-by-node/n1/"), moved);
    view_query_clear(&waiter.query);
}

static void test_query_index_is_that_of_the_last_change_to_what_it_read(void **state) {
    assert_int_equal(index_of("marker/a", NULL), 1);
    int64_t first = put_marker("a", "1"), second = put_marker("b", "1");
    put_alloc("other", "web", "n1");
    assert_int_equal(index_of("marker/a", NULL), first);
    assert_int_equal(index_of(NULL, "marker/"), second);
    int64_t deleted = erase(view, &marker_table, view_get(view, "marker/b"));
    assert_int_equal(index_of("marker/b", NULL), deleted);
    assert_int_equal(index_of(NULL, "marker/"), deleted);
    close_view(view);
    view = open_view(directory);
    assert_true(index_of(NULL, "marker/") >= deleted);
}

static void describe_change(void *ctx, const void *before, const void *after) {
    const struct marker *old = before, *new = after;
    buf_printf(ctx, "%s>%s ", old ? old->value : "", new ? new->value : "");
}

static void test_watch_sees_each_change_to_its_table(void **state) {
    AUTO_BUF struct buf changes = {0};
    struct view_watch *watch = view_watch(view, &marker_table, describe_change, &changes);
    put_marker("a", "1");
    put_alloc("other", "web", "n1");
    put_marker("a", "2");
    erase(view, &marker_table, view_get(view, "marker/a"));
    view_watch_cancel(watch);
    put_marker("a", "3");
    assert_string_equal(buf_text(&changes), ">1 1>2 2> ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_view_stamps_records_and_finds_them_after_a_restart),
        TEST(test_view_indexes_follow_their_records),
        TEST(test_view_keeps_a_job_out_of_other_namespaces),
        TEST(test_txn_conflict_comes_with_what_got_in_the_way),
        TEST(test_txn_takes_the_last_write_to_a_key),
        TEST(test_txn_filled_while_it_has_room_fits),
        TEST(test_txn_refuses_a_record_that_could_not_be_read_back),
        TEST(test_query_wakes_once_and_only_for_what_it_read),
        TEST(test_query_wakes_when_a_record_leaves_its_prefix),
        TEST(test_query_index_is_that_of_the_last_change_to_what_it_read),
        TEST(test_watch_sees_each_change_to_its_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
