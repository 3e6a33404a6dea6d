/* What store/store.h promises. Every test runs on both engines. */
#include "base/text.h"
#include "tests/unit/store/etcd.h"

#define PUT(name, text, expected)                                                                  \
    (&(struct store_op){STORE_PUT, (name), (expected), .value = (text)})
#define DELETE(name, expected)                                                                     \
    (&(struct store_op){STORE_DELETE, (name), .expected_revision = (expected)})
#define CHECK(name, expected)                                                                      \
    (&(struct store_op){STORE_CHECK, (name), .expected_revision = (expected)})
#define WRITE(subject, ...) write_ops((subject), (struct store_op *[]){__VA_ARGS__, NULL})

struct subject {
    char *directory;
    struct store_config config;
    struct store *store;
    struct tree seen; /* entries, as the watch has them */
    int64_t revision;
};

struct attempt {
    struct store_write write;
    struct outcome outcome;
};

static void entry_free(void *entry) {
    struct vec one = {0};
    if (entry)
        vec_push(&one, entry);
    store_entries_clear(&one);
}

static void on_changes(void *ctx, const struct vec *entries, int64_t revision) {
    struct subject *subject = ctx;
    VEC_EACH (const struct store_entry, entry, entries) {
        assert_in_range(entry->modify_revision, subject->revision + 1, revision);
        entry_free(tree_remove(&subject->seen, entry->key));
        if (entry->value)
            tree_put(&subject->seen, entry->key,
                     store_entry_new(entry->key, entry->value, entry->create_revision,
                                     entry->modify_revision));
    }
    subject->revision = revision;
}

static void on_snapshot(void *ctx, const struct vec *entries, int64_t revision) {
    const char *previous = "";
    VEC_EACH (const struct store_entry, entry, entries) {
        assert_true(strcmp(previous, entry->key) < 0);
        previous = entry->key;
    }
    on_changes(ctx, entries, revision);
}

static void on_open_failed(void *ctx, const struct error *err) {
    fail_msg("%s", err->message);
}

static void open_store(struct subject *subject) {
    static const struct store_events events = {on_snapshot, on_changes, on_open_failed};
    subject->store = store_open(&subject->config, &events, subject);
    RUN_UNTIL(subject->revision);
}

static void close_store(struct subject *subject) {
    struct outcome closed = {0};
    store_close(subject->store, note_done, &closed);
    RUN_UNTIL(closed.known);
    tree_clear(&subject->seen, entry_free);
    subject->revision = 0;
}

static void reopen(struct subject *subject) {
    close_store(subject);
    open_store(subject);
}

static int set_up(void **state) {
    struct subject *subject = *state = NEW(struct subject);
    subject->config.data_dir = subject->directory = scratch_new();
    if (etcd.pid) {
        text_replace(&etcd.config.prefix, subject->directory);
        subject->config.etcd = &etcd.config;
    }
    open_store(subject);
    return 0;
}

static int start_etcd(void **state) {
    etcd_start("");
    return 0;
}

static int tear_down(void **state) {
    AUTO_FREE struct subject *subject = *state;
    close_store(subject);
    scratch_free(subject->directory);
    return 0;
}

static void on_written(struct store_write *write, int64_t revision, const struct error *err) {
    note_commit(&CONTAINER_OF(write, struct attempt, write)->outcome, revision, err);
}

static void start(struct subject *subject, struct attempt *attempt, struct store_op **ops) {
    *attempt = (struct attempt){.write = {.ops.items = (void **)ops, .done = on_written}};
    while (ops[attempt->write.ops.count])
        attempt->write.ops.count++;
    attempt->outcome.known =
        store_commit(subject->store, &attempt->write, &attempt->outcome.err) < 0;
}

static struct outcome write_ops(struct subject *subject, struct store_op **ops) {
    struct attempt attempt;
    start(subject, &attempt, ops);
    RUN_UNTIL(attempt.outcome.known && subject->revision >= attempt.outcome.revision);
    return attempt.outcome;
}

static const struct store_entry *seen(const struct subject *subject, const char *key) {
    static const struct store_entry absent = {.value = "(absent)"};
    const struct store_entry *entry = tree_get(&subject->seen, key);
    return entry ? entry : &absent;
}

static void test_store_gives_a_write_one_new_revision(void **state) {
    struct subject *subject = *state;
    int64_t empty = subject->revision;
    int64_t first = WRITE(subject, PUT("a", "1", 0), PUT("b", "2", 0)).revision;
    int64_t second = WRITE(subject, PUT("a", "3", first)).revision;
    assert_true(0 < empty && empty < first && first < second);
    assert_string_equal(seen(subject, "a")->value, "3");
    assert_int_equal(seen(subject, "a")->create_revision, first);
    assert_int_equal(seen(subject, "a")->modify_revision, second);
    assert_int_equal(seen(subject, "b")->modify_revision, first);
}

static void test_store_does_nothing_of_a_write_whose_expectation_fails(void **state) {
    struct subject *subject = *state;
    int64_t at = WRITE(subject, PUT("a", "1", 0)).revision;
    struct store_op *wrong[] = {PUT("a", "2", 0), DELETE("a", at - 1), CHECK("a", at + 1),
                                CHECK("missing", at)};
    for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
        assert_int_equal(WRITE(subject, PUT("b", "1", 0), wrong[i]).err.code, ERR_CONFLICT);
    reopen(subject);
    assert_int_equal(subject->seen.count, 1);
    assert_string_equal(seen(subject, "a")->value, "1");
}

static void test_store_keeps_its_revision_when_nothing_changes(void **state) {
    struct subject *subject = *state;
    int64_t at = WRITE(subject, PUT("a", "1", 0)).revision;
    struct outcome outcome = WRITE(subject, CHECK("a", at), DELETE("missing", 0));
    assert_int_equal(outcome.err.code, 0);
    assert_int_equal(outcome.revision, at);
}

static void test_store_lets_one_of_many_racing_writes_win(void **state) {
    struct subject *subject = *state;
    struct attempt attempts[20];
    struct store_op *ops[] = {PUT("lock", "mine", 0), NULL};
    for (size_t i = 0; i < ARRAY_SIZE(attempts); i++)
        start(subject, &attempts[i], ops);
    size_t conflicts = 0, wins = 0;
    for (size_t i = 0; i < ARRAY_SIZE(attempts); i++) {
        RUN_UNTIL(attempts[i].outcome.known && subject->revision >= attempts[i].outcome.revision);
        assert_string_equal(seen(subject, "lock")->value, "mine");
        conflicts += attempts[i].outcome.err.code == ERR_CONFLICT;
        wins += !attempts[i].outcome.err.code;
    }
    assert_int_equal(wins, 1);
    assert_int_equal(conflicts, ARRAY_SIZE(attempts) - 1);
}

static void test_store_never_goes_back_after_a_deletion(void **state) {
    struct subject *subject = *state;
    int64_t created = WRITE(subject, PUT("a", "1", 0)).revision;
    int64_t deleted = WRITE(subject, DELETE("a", created)).revision;
    reopen(subject);
    int64_t again = WRITE(subject, PUT("a", "2", 0)).revision;
    assert_true(again > deleted);
    assert_int_equal(seen(subject, "a")->create_revision, again);
}

static void test_store_drops_leased_keys_with_their_writer(void **state) {
    struct subject *subject = *state;
    int64_t at = WRITE(subject, &(struct store_op){STORE_PUT, "leased", 0, "1", true},
                       PUT("lasting", "1", 0))
                     .revision;
    assert_int_equal(subject->seen.count, 2);
    reopen(subject);
    assert_string_equal(seen(subject, "leased")->value, "(absent)");
    assert_string_equal(seen(subject, "lasting")->value, "1");
    assert_true(subject->revision > at);
}

static void test_store_refuses_writes_past_its_limits(void **state) {
    struct subject *subject = *state;
    CLEANUP(strings_clear) struct strings keys = {0};
    struct store_op many[STORE_MAX_OPS + 1], *ops[STORE_MAX_OPS + 2] = {0};
    for (size_t i = 0; i < ARRAY_SIZE(many); i++) {
        strings_adopt(&keys, xasprintf("key%zu", i));
        many[i] = *PUT(keys.items[i], "1", 0);
        ops[i] = &many[i];
    }
    assert_int_equal(write_ops(subject, ops).err.code, ERR_TOO_LARGE);
    assert_int_equal(write_ops(subject, ops + 1).err.code, 0);

    size_t fits = STORE_MAX_BYTES - store_op_size(PUT("large", "", 0));
    AUTO_FREE char *large = xasprintf("%*s", (int)fits + 1, "");
    assert_int_equal(WRITE(subject, PUT("large", large, 0)).err.code, ERR_TOO_LARGE);
    assert_int_equal(WRITE(subject, PUT("large", large + 1, 0)).err.code, 0);
    assert_int_equal(WRITE(subject, PUT("a", "1", 0), DELETE("a", 0)).err.code, ERR_INVALID);
}

static void test_store_takes_any_revision_for_a_key_in_any_state(void **state) {
    struct subject *subject = *state;
    assert_int_equal(WRITE(subject, PUT("a", "1", STORE_ANY_REVISION)).err.code, 0);
    assert_int_equal(WRITE(subject, PUT("a", "", STORE_ANY_REVISION)).err.code, 0);
    assert_string_equal(seen(subject, "a")->value, "");
    assert_int_equal(WRITE(subject, DELETE("a", STORE_ANY_REVISION)).err.code, 0);
    assert_int_equal(subject->seen.count, 0);
}

/* More bytes than fit one page of a snapshot. */
static void test_store_reopens_with_many_large_values(void **state) {
    struct subject *subject = *state;
    AUTO_FREE char *large = xasprintf("%*s", (int)MIB, "");
    for (char key[] = "A"; *key < 'A' + 34; ++*key)
        assert_int_equal(WRITE(subject, PUT(key, large, 0)).err.code, 0);
    reopen(subject);
    assert_int_equal(subject->seen.count, 34);
    TREE_EACH (node, &subject->seen, "")
        assert_int_equal(strlen(seen(subject, node->key)->value), MIB);
}

static void test_store_answers_writes_under_way_before_it_closes(void **state) {
    struct subject *subject = *state;
    struct attempt attempt;
    struct store_op *ops[] = {PUT("a", "1", 0), NULL};
    start(subject, &attempt, ops);
    close_store(subject);
    assert_true(attempt.outcome.known);
    open_store(subject);
}

static void test_store_snapshot_equals_what_its_watch_delivered(void **state) {
    struct subject *subject = *state;
    char *keys[] = {"b", "a/b", "a\tb", "a", "é", "a-b", "A"};
    uint64_t seed = 7;
    for (int i = 0; i < 60; i++) {
        char *key = keys[random_below(&seed, ARRAY_SIZE(keys))];
        AUTO_FREE char *value = xasprintf("'%d\"", i);
        int64_t at = seen(subject, key)->modify_revision;
        struct store_op *op = random_below(&seed, 4) ? PUT(key, value, at) : DELETE(key, at);
        assert_int_equal(WRITE(subject, op).err.code, 0);
    }
    struct tree watched = subject->seen;
    subject->seen = (struct tree){0};
    reopen(subject);
    assert_int_equal(subject->seen.count, watched.count);
    TREE_EACH (node, &watched, "") {
        const struct store_entry *entry = node->value;
        assert_string_equal(seen(subject, node->key)->value, entry->value);
        assert_int_equal(seen(subject, node->key)->create_revision, entry->create_revision);
        assert_int_equal(seen(subject, node->key)->modify_revision, entry->modify_revision);
    }
    tree_clear(&watched, entry_free);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_store_gives_a_write_one_new_revision),
        TEST(test_store_does_nothing_of_a_write_whose_expectation_fails),
        TEST(test_store_keeps_its_revision_when_nothing_changes),
        TEST(test_store_lets_one_of_many_racing_writes_win),
        TEST(test_store_never_goes_back_after_a_deletion),
        TEST(test_store_drops_leased_keys_with_their_writer),
        TEST(test_store_refuses_writes_past_its_limits),
        TEST(test_store_takes_any_revision_for_a_key_in_any_state),
        TEST(test_store_reopens_with_many_large_values),
        TEST(test_store_answers_writes_under_way_before_it_closes),
        TEST(test_store_snapshot_equals_what_its_watch_delivered),
    };
    int failed = cmocka_run_group_tests_name("SQLite", tests, NULL, NULL);
    return failed + cmocka_run_group_tests_name("etcd", tests, start_etcd, etcd_stop);
}
