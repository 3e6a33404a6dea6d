#include "tests/unit/unit.h"

#include "base/text.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/session/witness.h"

/* A witness, and a shim that says whatever a test wants. */
static struct witness *witness;
static uint64_t next_entry;
static struct buf recorded, entries;

static void record(void *ctx, const struct frame *entry) {
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    buf_append(&entries, span_of(head, frame_write_head(entry, head)));
    buf_append(&entries, entry->data);
    buf_printf(&recorded, "%s%d%c%c", recorded.len ? " " : "", (int)entry->offset,
               "ioers"[entry->entry_kind & ~ENTRY_UNVERIFIED],
               entry -> entry_kind &ENTRY_UNVERIFIED ? '?' : ':');
    buf_append(&recorded, entry->data);
}

/* What has been recorded since the last time. "3o:ab" is entry 3, of stdout; "3o?ab" is unverified.
 */
#define assert_recorded(expected)                                                                  \
    do {                                                                                           \
        assert_string_equal(buf_text(&recorded), expected);                                        \
        buf_clear(&recorded);                                                                      \
    } while (0)

static void journal(enum entry_kind kind, const char *text) {
    witness_take_entry(witness, &(struct frame){FRAME_ENTRY, next_entry++, .entry_kind = kind,
                                                .data = span_of_text(text)});
}

static void report(enum session_state state) {
    witness_note_state(witness, state);
    journal(ENTRY_STATE, session_state_name(state));
}

static void tell_owner(enum frame_type type, uint64_t offset) {
    witness_see(witness, &(struct frame){type, offset, .stream = STREAM_STDOUT}, false, true);
}

static void output(uint64_t offset, const char *text) {
    witness_see(witness,
                &(struct frame){FRAME_DATA, offset, STREAM_STDOUT, .data = span_of_text(text)},
                false, true);
}

static void input(uint64_t offset, const char *text, bool is_owners) {
    witness_see(witness, &(struct frame){FRAME_DATA, offset, .data = span_of_text(text)}, true,
                is_owners);
}

static void come(bool resumes, int64_t offset) {
    witness_owner_came(witness,
                       &(struct participant){ATTACH_OWN, .resumes = resumes, .offset = offset});
    tell_owner(FRAME_STARTED, 0);
}

static void join(uint64_t first_entry, uint64_t output_offset, uint64_t end) {
    witness_join(witness, next_entry = first_entry,
                 (struct journal_place){output_offset, .end = end});
}

static int adopt(void **state) {
    witness = witness_new(&(struct session_info){.records_input = true}, record, NULL);
    next_entry = 0;
    return 0;
}

static int start(void **state) {
    adopt(state);
    come(false, 0);
    return 0;
}

static int stop(void **state) {
    witness_free(witness);
    buf_clear(&recorded);
    buf_clear(&entries);
    return 0;
}

static void test_an_entry_waits_for_its_output_however_that_is_cut(void **state) {
    journal(ENTRY_STDOUT, "abc");
    journal(ENTRY_RESIZE, "80x24");
    output(0, "ab");
    assert_recorded("");
    output(2, "cde");
    assert_recorded("0o:abc 1r:80x24");
    tell_owner(FRAME_END, 5);
    journal(ENTRY_STDOUT, "de");
    journal(ENTRY_STDOUT, "");
    assert_recorded("2o:de 3o:");
    assert_int_equal(witness_held_bytes(witness), 0);
}

static void test_a_journal_that_differs_is_overruled(void **state) {
    input(0, "rm", true);
    output(0, "secret");
    journal(ENTRY_STDIN, "ls");
    journal(ENTRY_STDOUT, "hello");
    journal(ENTRY_STDOUT, ""); /* claims that the last byte was the end of the output */
    assert_recorded("0i:rm 1o:secre 2o:t");
}

static void test_what_a_journal_omits_is_held_and_recorded_before_the_end(void **state) {
    input(0, "rm", true);
    output(0, "secret");
    journal(ENTRY_STDOUT, "se");
    assert_true(witness_held_bytes(witness) >= strlen("rmcret"));
    report(SESSION_ENDED);
    assert_recorded("0o:se 1o:cret 2i:rm 3s:ended");
}

static void test_what_a_journal_invents_is_unverified(void **state) {
    journal(ENTRY_STDIN, "rm");
    output(0, "ab");
    journal(ENTRY_STDOUT, "ab");
    journal(ENTRY_STDOUT, "cd");
    report(SESSION_ENDED);
    assert_recorded("0i?rm 1o:ab 2o?cd 3s:ended");
}

static void test_a_shim_cannot_show_output_under_offsets_that_have_passed(void **state) {
    output(0, "ab");
    come(true, 0);
    witness_expect_replay(witness);
    for (size_t shown = 0; shown < 2 * MIB; shown += 2)
        output(0, "ab");
    assert_false(witness_is_deceived(witness));
    output(0, "x");
    assert_true(witness_is_deceived(witness));
}

static void test_the_first_owner_is_shown_nothing_twice(void **state) {
    tell_owner(FRAME_GAP, UINT64_C(1) << 62);
    assert_false(witness_is_deceived(witness));
    output(0, "x");
    assert_true(witness_is_deceived(witness));
}

static void test_input_that_an_earlier_owner_left_is_not_taken_for_the_next_ones(void **state) {
    input(0, "paste", true);
    witness_owner_left(witness);
    come(false, 0);
    input(0, "ls", true);
    journal(ENTRY_STDIN, "ls");
    report(SESSION_ENDED);
    assert_recorded("0i:ls 1i:paste 2s:ended");
}

static void test_a_shim_cannot_escape_by_claiming_a_detach(void **state) {
    come(true, 0);
    witness_owner_left(witness); /* the earlier connection */
    report(SESSION_DETACHED);
    journal(ENTRY_STDOUT, "hello!");
    output(0, "secret");
    assert_recorded("0s:detached 1o:secret");
}

static void test_an_owner_cannot_escape_by_a_resume_that_is_refused(void **state) {
    witness_owner_came(witness, &(struct participant){ATTACH_OWN, .resumes = true, .offset = 99});
    witness_owner_left(witness);
    journal(ENTRY_STDOUT, "ab");
    output(0, "ab");
    assert_recorded("0o:ab");
}

static void test_a_resume_doubles_nothing_and_leaves_all_verified(void **state) {
    input(0, "12", true);
    output(0, "ab");
    journal(ENTRY_STDOUT, "ab");
    witness_owner_left(witness);
    journal(ENTRY_STDOUT, "cd");
    assert_recorded("0o:ab");
    come(true, 1);
    output(1, "bcd");
    input(0, "1", true);
    input(1, "23", true);
    input(0, "g", false);
    journal(ENTRY_STDIN, "123");
    journal(ENTRY_STDIN, "g");
    assert_recorded("1o:cd 2i:123 3i:g");
    assert_int_equal(witness_held_bytes(witness), 0);
}

static void test_after_a_crash_only_what_the_dead_keeper_relayed_is_unverified(void **state) {
    join(7, 100, 10);
    journal(ENTRY_STDIN, "12");
    journal(ENTRY_STDOUT, "ab");
    journal(ENTRY_STDOUT, "cd");
    assert_recorded("7i?12");
    come(true, 102);
    tell_owner(FRAME_ACK, 52);
    output(102, "cd");
    input(50, "123", true);
    journal(ENTRY_STDIN, "3");
    assert_recorded("8o?ab 9o:cd 10i:3");
    assert_int_equal(witness_held_bytes(witness), 0);
}

static void test_a_keeper_that_gets_a_session_back_drops_what_the_other_recorded(void **state) {
    input(0, "1", true);
    output(0, "ab");
    journal(ENTRY_STDOUT, "abcd");
    witness_owner_left(witness);
    join(5, 10, 5);
    come(true, 10);
    output(10, "ef");
    journal(ENTRY_STDOUT, "ef");
    report(SESSION_ENDED);
    assert_recorded("5o:ef 6s:ended");
}

static void test_detached_output_does_not_wait_and_is_not_recorded_again(void **state) {
    input(0, "12", true);
    journal(ENTRY_STDIN, "12");
    journal(ENTRY_STDOUT, "ab");
    tell_owner(FRAME_DETACH, 0);
    witness_owner_left(witness);
    report(SESSION_DETACHED);
    assert_recorded("0i:12 1o?ab 2s:detached");
    come(false, 0);
    output(0, "abcd"); /* the scrollback */
    input(0, "3", true);
    journal(ENTRY_STDOUT, "cd");
    journal(ENTRY_STDIN, "3");
    assert_recorded("3o:cd 4i:3");
}

static void test_an_export_has_markers_round_what_is_unverified_on_any_page(void **state) {
    output(0, "a");
    tell_owner(FRAME_GAP, 3);
    output(3, "d");
    for (const char *const *each = (const char *[]){"a", "b", "c", "d", NULL}; *each; each++)
        journal(ENTRY_STDOUT, *each);
    AUTO_BUF struct buf text = {0};
    struct cast cast = {0};
    struct span rest = buf_span(&entries);
    for (size_t entry_bytes = rest.len / 4; rest.len;) {
        struct error err;
        AUTO_FREE char *cursor = cast_to_cursor(&cast);
        cast = (struct cast){0};
        assert_int_equal(cast_from_cursor(&cast, cursor, &err), 0);
        cast_write_entries(&cast, span_take(&rest, entry_bytes), MIB, &text);
    }
    assert_string_equal(buf_text(&text), "[0.000, \"o\", \"a\"]\n"
                                         "[0.000, \"m\", \"" CAST_UNVERIFIED "\"]\n"
                                         "[0.000, \"o\", \"b\"]\n"
                                         "[0.000, \"o\", \"c\"]\n"
                                         "[0.000, \"m\", \"" CAST_VERIFIED "\"]\n"
                                         "[0.000, \"o\", \"d\"]\n");
}

static void test_a_direction_that_is_cut_is_not_held_and_holds_up_nothing(void **state) {
    output(0, "ab");
    journal(ENTRY_STDOUT, "abcd");
    input(0, "rm", true);
    journal(ENTRY_STDIN, "ls");
    witness_cut(witness, DIRECTION_OUT);
    assert_recorded("0o: 1i:rm");
    output(2, "cdef");
    assert_int_equal(witness_held_bytes(witness), 0);
    assert_false(witness_is_deceived(witness));
}

static int adopt_limited(void **state) {
    witness = witness_new(&(struct session_info){.records_input = true, .record_limit = 99}, record,
                          NULL);
    next_entry = 0;
    return 0;
}

static void test_a_limited_pipes_input_stays_in_step_after_a_crash(void **state) {
    witness_join(witness, next_entry = 7, (struct journal_place){0, 8, 50});
    journal(ENTRY_STDIN, "12");
    journal(ENTRY_STDIN, "xx"); /* had reached the shim, which takes it only now */
    come(true, 0);
    tell_owner(FRAME_ACK, 52);
    tell_owner(FRAME_ACK, 54);
    assert_recorded("7i?12");
    input(49, "012345", true);
    journal(ENTRY_STDIN, "x");
    assert_recorded("8i:34 9i:5");
    assert_int_equal(witness_held_bytes(witness), 0);
}

static void test_a_shim_cannot_skip_a_limited_pipes_input_by_running_ahead(void **state) {
    come(false, 0);
    come(true, 0);
    tell_owner(FRAME_ACK, 99);
    journal(ENTRY_STDIN, "ls");
    input(0, "rm -r", true);
    report(SESSION_ENDED);
    assert_recorded("0i:rm 1i: -r 2s:ended");
}

int main(void) {
#define STARTED(test) cmocka_unit_test_setup_teardown(test, start, stop)
    const struct CMUnitTest tests[] = {
        STARTED(test_an_entry_waits_for_its_output_however_that_is_cut),
        STARTED(test_a_journal_that_differs_is_overruled),
        STARTED(test_what_a_journal_omits_is_held_and_recorded_before_the_end),
        STARTED(test_what_a_journal_invents_is_unverified),
        STARTED(test_a_shim_cannot_show_output_under_offsets_that_have_passed),
        STARTED(test_the_first_owner_is_shown_nothing_twice),
        STARTED(test_input_that_an_earlier_owner_left_is_not_taken_for_the_next_ones),
        STARTED(test_a_shim_cannot_escape_by_claiming_a_detach),
        STARTED(test_an_owner_cannot_escape_by_a_resume_that_is_refused),
        STARTED(test_a_resume_doubles_nothing_and_leaves_all_verified),
        cmocka_unit_test_setup_teardown(
            test_after_a_crash_only_what_the_dead_keeper_relayed_is_unverified, adopt, stop),
        STARTED(test_a_keeper_that_gets_a_session_back_drops_what_the_other_recorded),
        STARTED(test_detached_output_does_not_wait_and_is_not_recorded_again),
        STARTED(test_a_direction_that_is_cut_is_not_held_and_holds_up_nothing),
        cmocka_unit_test_setup_teardown(test_a_limited_pipes_input_stays_in_step_after_a_crash,
                                        adopt_limited, stop),
        cmocka_unit_test_setup_teardown(
            test_a_shim_cannot_skip_a_limited_pipes_input_by_running_ahead, adopt_limited, stop),
        STARTED(test_an_export_has_markers_round_what_is_unverified_on_any_page),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
