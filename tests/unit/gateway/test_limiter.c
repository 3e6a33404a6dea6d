#include "tests/unit/unit.h"

#include "gateway/audit/recording/cast.h"
#include "gateway/session/limiter.h"
#include "rpc/pack.h"

static struct limiter limiter;
static uint64_t next_entry;

static struct frame pass(int kind, struct span data) {
    return limiter_pass(&limiter, &(struct frame){FRAME_ENTRY, next_entry++,
                                                  .entry_kind = (uint16_t)kind, .data = data});
}

/* "|" stands for the mark of a cut. */
static void assert_keeps(int kind, const char *text, const char *expected) {
    struct frame kept = pass(kind, span_of_text(text));
    AUTO_FREE char *got = xasprintf("%.*s%s", (int)kept.data.len, (const char *)kept.data.data,
                                    kept.entry_kind & ENTRY_CUT ? "|" : "");
    assert_string_equal(got, expected);
}

static int start(void **state) {
    limiter = (struct limiter){.limit = 4};
    next_entry = 0;
    return 0;
}

static void test_each_direction_has_the_whole_limit(void **state) {
    assert_keeps(ENTRY_STDOUT, "abc", "abc");
    assert_keeps(ENTRY_STDERR, "def", "d|");
    assert_keeps(ENTRY_STDOUT, "g", "");
    assert_keeps(ENTRY_STDIN, "1234", "1234");
    assert_false(limiter_has_cut(&limiter, DIRECTION_IN));
    assert_keeps(ENTRY_STDIN, "5", "|");
}

static void test_the_next_keeper_counts_on_and_nothing_twice(void **state) {
    limiter_resume(&limiter, &(struct recording_count){1, {3, 5}});
    assert_keeps(ENTRY_STDIN, "123", "123");
    assert_keeps(ENTRY_STDIN, "45", "4|");
    assert_keeps(ENTRY_STDOUT, "a", "");
}

static void test_invented_bytes_neither_use_up_the_limit_nor_go_on_for_ever(void **state) {
    static const uint8_t invented[256 * KIB];
    size_t kept = 0;
    for (int i = 0; i < 100; i++)
        kept += pass(ENTRY_STDIN | ENTRY_UNVERIFIED, span_of(invented, sizeof(invented))).data.len;
    assert_int_equal(kept, 8 * MIB);
    assert_true(limiter_is_abused(&limiter));
    assert_keeps(ENTRY_STDIN, "rm", "rm");
}

static void test_other_entries_carry_nothing_past_the_limit(void **state) {
    assert_keeps(ENTRY_RESIZE, "80x24 and much more", "80x24 and m");
    assert_keeps(ENTRY_STATE, "much more", "");
    json_auto_t *fields = json_pack("{ss ss}", "State", "ended", "Cause", "much more");
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, fields);
    struct frame kept = pass(ENTRY_STATE, buf_span(&bytes));
    assert_true(entry_ends_session(&kept));
    assert_true(kept.data.len < bytes.len);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_each_direction_has_the_whole_limit, start),
        cmocka_unit_test_setup(test_the_next_keeper_counts_on_and_nothing_twice, start),
        cmocka_unit_test_setup(test_invented_bytes_neither_use_up_the_limit_nor_go_on_for_ever,
                               start),
        cmocka_unit_test_setup(test_other_entries_carry_nothing_past_the_limit, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
