#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/unit/store/fixture.h"

static const struct marker sample = {.name = "a", .value = "1"};

static int set_up(void **state) {
    *state = scratch_new();
    struct view *view = open_view(*state);
    put(view, &marker_table, &sample);
    close_view(view);
    return 0;
}

static int tear_down(void **state) {
    scratch_free(*state);
    return 0;
}

static char *database_in(const char *directory) {
    return xasprintf("%s/server/state.db", directory);
}

static void run_sql(const char *directory, const char *sql) {
    AUTO_FREE char *path = database_in(directory);
    sqlite3 *db;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    assert_int_equal(sqlite3_exec(db, sql, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static void assert_refused(const char *directory, const char *reason) {
    AUTO_FREE char *path = database_in(directory);
    AUTO_BUF struct buf before = {0};
    AUTO_BUF struct buf after = {0};
    struct outcome opened = {0};
    struct error err;
    assert_int_equal(file_read(path, MIB, &before, &err), 0);
    struct view *view =
        view_open(&(struct store_config){.data_dir = directory}, note_ready, &opened);
    RUN_UNTIL(opened.known);
    close_view(view);
    assert_contains(opened.err.message, reason);
    assert_int_equal(file_read(path, MIB, &after, &err), 0);
    assert_int_equal(after.len, before.len);
    assert_memory_equal(buf_span(&after).data, buf_span(&before).data, before.len);
}

static void test_sqlite_directory_serves_one_server_at_a_time(void **state) {
    struct view *first = open_view(*state);
    assert_refused(*state, "in use by another server");
    close_view(first);
}

static void test_sqlite_files_are_private(void **state) {
    AUTO_FREE char *directory = xasprintf("%s/server", (char *)*state);
    assert_int_equal(chmod(directory, 0755), 0);
    struct view *view = open_view(*state);
    const char *names[] = {".", "state.db", "state.db-wal"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", directory, names[i]);
        struct stat status;
        assert_int_equal(stat(path, &status), 0);
        assert_int_equal(status.st_mode & 077, 0);
    }
    close_view(view);
}

static void test_sqlite_leaves_a_newer_database_untouched(void **state) {
    run_sql(*state, "UPDATE entries SET leased = 1; PRAGMA user_version = 2");
    assert_refused(*state, "written by a newer orch in format 2");
}

static void test_sqlite_leaves_a_newer_record_untouched(void **state) {
    run_sql(*state, "UPDATE entries SET value = '{\"Format\": 3}'");
    assert_refused(*state, "marker/a: written by a newer orch in format 3");
}

static void test_sqlite_names_a_damaged_record(void **state) {
    run_sql(*state, "UPDATE entries SET value = '{'");
    assert_refused(*state, "marker/a: not valid JSON");
}

static void test_sqlite_leaves_a_foreign_file_untouched(void **state) {
    AUTO_FREE char *path = database_in(*state);
    struct error err;
    assert_int_equal(file_replace(path, span_of_text("something else"), 0600, &err), 0);
    assert_refused(*state, "state.db: file is not a database");
}

static void test_sqlite_reports_a_failed_write_and_recovers(void **state) {
    struct view *view = open_view(*state);
    AUTO_FREE char *large = xasprintf("%*s", (int)MIB, "");
    struct txn *txn = txn_new(view);
    txn_put(txn, &marker_table, &(struct marker){.name = "large", .value = large});
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){256 * KIB, usual.rlim_max});
    struct outcome outcome = commit(txn);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(outcome.err.code, ERR_UNKNOWN_OUTCOME);
    assert_null(view_get(view, "marker/large"));

    put(view, &marker_table, &(struct marker){.name = "b", .value = "2"});
    close_view(view);
    view = open_view(*state);
    assert_int_equal(count_of(view, "marker/"), 2);
    close_view(view);
}

static void test_sqlite_closes_while_it_opens(void **state) {
    struct outcome opened = {0};
    close_view(view_open(&(struct store_config){.data_dir = *state}, note_ready, &opened));
    assert_false(opened.known);
    close_view(open_view(*state));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_sqlite_directory_serves_one_server_at_a_time),
        TEST(test_sqlite_files_are_private),
        TEST(test_sqlite_leaves_a_newer_database_untouched),
        TEST(test_sqlite_leaves_a_newer_record_untouched),
        TEST(test_sqlite_names_a_damaged_record),
        TEST(test_sqlite_leaves_a_foreign_file_untouched),
        TEST(test_sqlite_reports_a_failed_write_and_recovers),
        TEST(test_sqlite_closes_while_it_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
