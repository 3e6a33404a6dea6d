/* The queues of searches. */
#include "gateway/audit/search/search.h"
#include "store/sqlite_library.h"
#include "tests/unit/gateway/fake_backend.h"

static struct buf order;

static void note_account(void *account, json_t *result, const struct error *err) {
    buf_append(&order, span_of_text(account));
}

static void test_accounts_take_turns(void **state) {
    static char *const accounts[] = {"a", "a", "a", "b", "b", "c"};
    struct outcome closed = {0};
    assert_int_equal(sqlite_load(&(struct error){0}), 0);
    struct search *search = search_open(&server);
    for (size_t i = 0; i < ARRAY_SIZE(accounts); i++)
        search_look_up(search, &(struct lookup_request){"text", "", .account = accounts[i]},
                       note_account, accounts[i]);
    RUN_UNTIL(order.len == ARRAY_SIZE(accounts));
    search_close(search, note_done, &closed);
    RUN_UNTIL(closed.known);
    assert_string_equal(buf_text(&order), "abcaba");
    buf_clear(&order);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(test_accounts_take_turns)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
