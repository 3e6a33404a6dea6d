/* The states of a managed session, on a fake back end. */
#include "rpc/pack.h"
#include "store/view_private.h"
#include "tests/unit/gateway/fake_backend.h"

#define RESUMABLE "{" START_ARGS ", 'ResumeSecret':'sixteen or more bytes'}"

static void start(struct caller_end *owner, struct far_end *journal) {
    make_call(owner, EXEC_METHOD, RESUMABLE);
    RUN_UNTIL(!owner->call);
    assert_true(keeper_take_journal(server.keeper, SESSION, false, far_end_open(journal)));
    RUN_UNTIL(view_session(server.view, SESSION));
}

static void report_exit(struct far_end *journal, int code) {
    json_auto_t *state = json_pack("{ss si}", "State", "ended", "ExitCode", code);
    AUTO_BUF struct buf bytes = {0};
    pack_value(&bytes, state);
    frame_stream_send(journal->frames, &(struct frame){FRAME_ENTRY, .entry_kind = ENTRY_STATE,
                                                       .data = buf_span(&bytes)});
}

static void report_end(struct far_end *journal) {
    report_exit(journal, 3);
}

static void test_nothing_starts_before_its_line_is_in_the_audit_log(void **state) {
    AUTO_CALLER struct caller_end owner;
    CLEANUP(far_end_close) struct far_end journal;
    make_call(&owner, EXEC_METHOD, RESUMABLE);
    assert_non_null(keeper_find(server.keeper, SESSION));
    struct frame_stream *early = far_end_open(&journal);
    assert_false(keeper_take_journal(server.keeper, SESSION, false, early));
    frame_stream_close(early);
    assert_int_equal(fake.asked[FAKE_START], 0);
    RUN_UNTIL(fake.asked[FAKE_START]);
    assert_int_equal(audit_lines("start"), 1);
}

static void test_a_caller_who_leaves_during_the_audit_starts_nothing(void **state) {
    struct caller_end owner;
    make_call(&owner, EXEC_METHOD, RESUMABLE);
    caller_end_close(&owner);
    RUN_UNTIL(!keeper_find(server.keeper, SESSION));
    assert_int_equal(fake.asked[FAKE_START], 0);
    assert_int_equal(audit_lines("end"), 1);
    assert_contains(view_session(server.view, SESSION)->cause, "the caller left");
}

static void test_a_start_that_fails_closes_its_line_with_one_refusal(void **state) {
    AUTO_CALLER struct caller_end owner;
    fake.fails[FAKE_START] = ERR_UNAVAILABLE;
    make_call(&owner, EXEC_METHOD, RESUMABLE);
    RUN_UNTIL(owner.end.has_ended && !keeper_find(server.keeper, SESSION));
    assert_int_equal(owner.end.err.code, ERR_UNAVAILABLE);
    assert_int_equal(audit_lines("refusal"), 1);
    assert_int_equal(audit_lines("end"), 0);
}

static void test_an_end_is_acknowledged_only_once_it_is_audited_and_stored(void **state) {
    AUTO_CALLER struct caller_end owner;
    CLEANUP(far_end_close) struct far_end journal;
    start(&owner, &journal);
    report_end(&journal);
    RUN_UNTIL(journal.acknowledged == 1);
    assert_int_equal(audit_lines("end"), 1);
    assert_int_equal(view_session(server.view, SESSION)->exit_code, 3);
    assert_null(keeper_find(server.keeper, SESSION));
}

static void test_a_start_that_is_sent_again_attaches_and_anothers_is_refused(void **state) {
    AUTO_CALLER struct caller_end owner, again, other;
    CLEANUP(far_end_close) struct far_end journal;
    start(&owner, &journal);
    make_call(&again, EXEC_METHOD, RESUMABLE);
    make_call(&other, EXEC_METHOD,
              "{'AuthToken':'bob', 'AllocID':'" ALLOC "', 'SessionID':'" SESSION
              "', 'ResumeSecret':'sixteen or more bytes'}");
    RUN_UNTIL(!again.call && !other.call);
    assert_int_equal(again.err.code, 0);
    assert_int_equal(other.err.code, ERR_CONFLICT);
    assert_int_equal(fake.asked[FAKE_START], 1);
    assert_int_equal(fake.home_count, 2);
}

static void test_a_revocation_reaches_a_home_that_was_away_meanwhile(void **state) {
    AUTO_CALLER struct caller_end owner, again;
    CLEANUP(far_end_close) struct far_end journal;
    start(&owner, &journal);
    far_end_close(&journal);
    RUN_UNTIL(owner.end.has_ended);
    assert_int_equal(owner.end.err.code, ERR_UNKNOWN_OUTCOME);
    make_call(&again, EXEC_METHOD, RESUMABLE);
    RUN_UNTIL(!again.call);
    assert_int_equal(again.err.code, ERR_UNAVAILABLE);

    fake.fails[FAKE_AUTHORIZE] = ERR_DENIED;
    fake.asked[FAKE_AUTHORIZE] = 0;
    revoker_recheck(server.revoker, &fake.backend, NULL);
    RUN_UNTIL(fake.asked[FAKE_AUTHORIZE]);
    assert_true(keeper_take_journal(server.keeper, SESSION, false, far_end_open(&journal)));
    RUN_UNTIL(journal.counts[FRAME_HANGUP]);
    report_end(&journal);
    RUN_UNTIL(!keeper_find(server.keeper, SESSION));
    assert_contains(view_session(server.view, SESSION)->cause, "access was lost");
}

/* The command writes its last output and ends while the back end gives no verdict. */
static void end_while_suspended(struct caller_end *owner, struct far_end *journal,
                                int64_t wait_ns) {
    config.max_staleness_ns = wait_ns; /* the revoker has read its own already */
    start(owner, journal);
    fake.fails[FAKE_AUTHORIZE] = ERR_UNAVAILABLE;
    revoker_recheck(server.revoker, &fake.backend, NULL);
    RUN_UNTIL(owner->frames->paused);
    frame_stream_send(fake.homes[0].frames,
                      &(struct frame){FRAME_DATA, .data = span_of_text("held")});
    report_end(journal);
    RUN_UNTIL(journal->acknowledged == 1);
    assert_true(owner->frames->paused);
}

static void test_the_last_output_of_a_suspended_session_waits_for_the_verdict(void **state) {
    AUTO_CALLER struct caller_end owner;
    CLEANUP(far_end_close) struct far_end journal;
    end_while_suspended(&owner, &journal, MINUTE_NS);
    fake.fails[FAKE_AUTHORIZE] = 0;
    RUN_UNTIL(owner.end.data.len && !keeper_find(server.keeper, SESSION));
    assert_string_equal(buf_text(&owner.end.data), "held");
}

static void test_a_denial_withholds_the_last_output_of_a_suspended_session(void **state) {
    AUTO_CALLER struct caller_end owner;
    CLEANUP(far_end_close) struct far_end journal;
    end_while_suspended(&owner, &journal, MINUTE_NS);
    fake.fails[FAKE_AUTHORIZE] = ERR_DENIED;
    RUN_UNTIL(owner.end.has_ended && !keeper_find(server.keeper, SESSION));
    assert_int_equal(owner.end.err.code, ERR_DENIED);
    assert_int_equal(owner.end.data.len, 0);
}

static void test_an_ended_session_does_not_wait_for_a_verdict_for_ever(void **state) {
    AUTO_CALLER struct caller_end owner;
    CLEANUP(far_end_close) struct far_end journal;
    end_while_suspended(&owner, &journal, 500 * MILLISECOND_NS);
    RUN_UNTIL(owner.end.has_ended && !keeper_find(server.keeper, SESSION));
    assert_contains(owner.end.err.message,
                    "cannot be judged: the session has ended with exit code 3");
    assert_int_equal(owner.end.data.len, 0);
}

static unsigned fate_questions;

static void find_no_fate(struct backend *backend, const struct session_info *info,
                         const struct principal *owner, struct operation *operation, fate_fn *done,
                         void *ctx) {
    fate_questions++;
    done(ctx, NULL);
}

static void leave_shim(struct backend *backend, const char *id) {
}

static void test_a_shim_that_talks_on_after_its_end_gains_no_unrecorded_time(void **state) {
    static struct backend_ops ops;
    ops = *fake.backend.ops;
    ops.find_fate = find_no_fate;
    ops.leave_shim = leave_shim;
    fake.backend.ops = &ops;
    AUTO_CALLER struct caller_end owner;
    CLEANUP(far_end_close) struct far_end journal;
    start(&owner, &journal);
    struct session_info *info = (struct session_info *)keeper_find(server.keeper, SESSION);
    info->is_in_nomad = info->has_shim = info->records_output = true;
    report_exit(&journal, 137);
    RUN_UNTIL(fate_questions == 2);
    frame_stream_send(fake.homes[0].frames,
                      &(struct frame){FRAME_DATA, .data = span_of_text("unrecorded")});
    RUN_UNTIL(!keeper_find(server.keeper, SESSION));
    assert_in_range(fate_questions, 2, 5); /* a whole inquest asks 15 times */
    assert_int_equal(audit_lines("end"), 1);
}

static uint64_t never_stale(const struct store *store) {
    return 0;
}

static void test_a_kill_that_had_to_wait_for_the_view_is_audited(void **state) {
    /* A store that reports its staleness counts as shared with other servers. */
    static struct store_engine shared;
    shared = *server.view->store->engine;
    shared.staleness_ms = never_stale;
    server.view->store->engine = &shared;

    CLEANUP(session_info_freep)
    struct session_info *info = record_from(
        &session_info_type, "{'ID':'" SESSION "', 'Region':'here', 'AccessorID':'ada'}");
    struct outcome written = {0};
    struct txn *txn = txn_new(server.view);
    txn_put(txn, &session_table, info);
    txn_commit(txn, note_commit, &written);
    AUTO_CALLER struct caller_end killer;
    make_call(&killer, "Session.Kill", "{'AuthToken':'ada', 'SessionID':'" SESSION "'}");
    RUN_UNTIL(!killer.call);
    assert_string_equal(killer.err.message, "");

    /* Lines are written in order, so the kill's is on disk before this start goes ahead. */
    AUTO_CALLER struct caller_end later;
    make_call(&later, EXEC_METHOD, "{'AuthToken':'ada', 'AllocID':'" ALLOC "', 'Cmd':['cat']}");
    RUN_UNTIL(fake.asked[FAKE_START]);
    assert_int_equal(audit_lines("kill"), 1);
}

static void test_a_caller_with_no_token_owns_only_what_they_may_still_run(void **state) {
    CLEANUP(session_info_freep)
    struct session_info *info =
        record_from(&session_info_type,
                    "{'ID':'" SESSION "', 'Region':'here', 'State':'ended', 'Cause':'private'}");
    put(server.view, &session_table, info);
    acl_free(fake.no_rights);
    fake.no_rights = acl_new(false);
    AUTO_CALLER struct caller_end stranger;
    make_call(&stranger, ATTACH_METHOD,
              "{'SessionID':'" SESSION "', 'Resume':true, 'ResumeSecret':'any sixteen bytes'}");
    RUN_UNTIL(!stranger.call);
    assert_int_equal(stranger.err.code, ERR_NOT_FOUND);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_nothing_starts_before_its_line_is_in_the_audit_log),
        TEST(test_a_caller_who_leaves_during_the_audit_starts_nothing),
        TEST(test_a_start_that_fails_closes_its_line_with_one_refusal),
        TEST(test_an_end_is_acknowledged_only_once_it_is_audited_and_stored),
        TEST(test_a_start_that_is_sent_again_attaches_and_anothers_is_refused),
        TEST(test_a_revocation_reaches_a_home_that_was_away_meanwhile),
        TEST(test_the_last_output_of_a_suspended_session_waits_for_the_verdict),
        TEST(test_a_denial_withholds_the_last_output_of_a_suspended_session),
        TEST(test_an_ended_session_does_not_wait_for_a_verdict_for_ever),
        TEST(test_a_shim_that_talks_on_after_its_end_gains_no_unrecorded_time),
        TEST(test_a_kill_that_had_to_wait_for_the_view_is_audited),
        TEST(test_a_caller_with_no_token_owns_only_what_they_may_still_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
