#include "base/text.h"
#include "store/reconciler.h"
#include "tests/unit/store/fixture.h"

static char *directory;
static struct view *view;
static struct reconciler *reconciler;

/* Wants a marker for each subject. Another write always gets to "contested" first. */
static uint64_t mark(void *ctx, const char *subject, struct txn *txn) {
    const struct marker marker = {.name = (char *)subject, .value = ""};
    bool contested = text_equal(subject, "contested");
    if (contested || !view_get(view, "marker/%s", subject))
        txn_put(txn, &marker_table, &marker);
    if (contested) {
        struct txn *rival = txn_new(view);
        txn_put(rival, &marker_table, &marker);
        txn_abandon(txn_commit(rival, note_commit, NULL));
    }
    return RECONCILE_NEVER;
}

static int set_up(void **state) {
    static const struct reconciler_rules rules = {.look = mark};
    view = open_view(directory = scratch_new());
    reconciler = reconciler_new(view, &rules, NULL);
    return 0;
}

static int tear_down(void **state) {
    reconciler_free(reconciler);
    close_view(view);
    scratch_free(directory);
    return 0;
}

static void reconcile_many(size_t count) {
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *subject = xasprintf("plain-%zu", i);
        reconciler_add(reconciler, subject);
    }
    RUN_UNTIL(count_of(view, "marker/plain-") == count);
}

static void test_reconciler_writes_many_subjects_at_once(void **state) {
    int64_t before = view_revision(view);
    reconcile_many(3 * (STORE_MAX_OPS - RECONCILE_OPS));
    assert_int_equal(view_revision(view) - before, 3);
}

static void test_reconciler_gets_past_a_subject_that_always_conflicts(void **state) {
    reconciler_add(reconciler, "contested");
    reconcile_many(20);
    assert_int_equal(count_of(view, "marker/"), 21);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_reconciler_writes_many_subjects_at_once),
        TEST(test_reconciler_gets_past_a_subject_that_always_conflicts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
