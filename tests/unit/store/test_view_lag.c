/* The view on an engine whose watch lags and has gaps, as the interface allows and SQLite's never
 * does. The test plays the engine: its sqlite_store_open is linked in place of the real one. */
#include "store/store.h"
#include "tests/unit/store/fixture.h"

#define ENTRY(name, value, revision)                                                               \
    &(struct store_entry) {                                                                        \
        "marker/" name,                                                                            \
            "{\"Format\":1,\"Record\":{\"Name\":\"" name "\",\"Value\":\"" value "\"}}", 2,        \
            (revision)                                                                             \
    }
#define ENTRIES(...) (&(struct vec){(void *[]){__VA_ARGS__}, ARRAY_SIZE(((void *[]){__VA_ARGS__}))})

static const struct store_events *engine_events;
static struct store_write *last_write;
static struct deferred closing;
static struct view *view;

static int hold_write(struct store *store, struct store_write *write, struct error *err) {
    last_write = write;
    return 0;
}

static void close_soon(struct store *store, callback_fn *done, void *ctx) {
    defer(&closing, done, ctx);
}

struct store *sqlite_store_open(const char *data_dir, const struct store_events *events,
                                void *ctx) {
    static const struct store_engine engine = {.commit = hold_write, .close = close_soon};
    static struct store store = {&engine};
    engine_events = events;
    return &store;
}

static int set_up(void **state) {
    struct outcome opened;
    view = view_open(&(struct store_config){0}, note_ready, &opened);
    engine_events->on_snapshot(
        view, ENTRIES(ENTRY("a", "1", 2), ENTRY("b", "1", 2), ENTRY("c", "1", 2)), 2);
    return 0;
}

static int tear_down(void **state) {
    close_view(view);
    return 0;
}

static void commit_at(int64_t revision, const struct error *err, struct outcome *outcome) {
    struct txn *txn = txn_new(view);
    txn_put(txn, &marker_table, &(struct marker){.name = "a", .value = "2"});
    txn_commit(txn, note_commit, outcome);
    last_write->done(last_write, revision, err);
}

static void test_view_answers_a_write_or_conflict_only_once_it_shows(void **state) {
    struct outcome won = {0}, lost = {0}, never = {0};
    commit_at(4, NULL, &won);
    commit_at(4, &(struct error){.code = ERR_CONFLICT}, &lost);
    commit_at(9, NULL, &never);
    engine_events->on_changes(view, ENTRIES(ENTRY("b", "2", 3)), 3);
    assert_false(won.known || lost.known);
    engine_events->on_changes(view, ENTRIES(ENTRY("a", "2", 4)), 4);
    assert_int_equal(won.revision, 4);
    assert_int_equal(lost.err.code, ERR_CONFLICT);
    assert_false(never.known);
}

static void note_name(void *ctx, const void *before, const void *after) {
    const struct marker *marker = view_changed_record(before, after);
    buf_printf(ctx, "%s%s ", !before ? "+" : !after ? "-" : "", marker->name);
}

static void test_view_turns_a_later_snapshot_into_changes(void **state) {
    AUTO_BUF struct buf changes = {0};
    struct view_watch *watch = view_watch(view, &marker_table, note_name, &changes);
    engine_events->on_snapshot(
        view, ENTRIES(ENTRY("a", "1", 2), ENTRY("b", "2", 5), ENTRY("d", "1", 6)), 7);
    view_watch_cancel(watch);
    assert_string_equal(buf_text(&changes), "b +d -c ");
    assert_int_equal(view_revision(view), 7);
}

static void test_view_does_without_what_a_newer_server_writes(void **state) {
    engine_events->on_changes(view,
                              ENTRIES((&(struct store_entry){"marker/a", "{\"Format\":3}", 2, 3}),
                                      (&(struct store_entry){"novelty/a", "?", 3, 3})),
                              3);
    assert_null(view_get(view, "marker/a"));
    assert_int_equal(count_of(view, ""), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_view_answers_a_write_or_conflict_only_once_it_shows),
        TEST(test_view_turns_a_later_snapshot_into_changes),
        TEST(test_view_does_without_what_a_newer_server_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
