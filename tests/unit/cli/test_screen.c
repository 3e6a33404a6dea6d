#include "cli/terminal/screen.h"
#include "tests/unit/unit.h"

/* Shows `output` in pieces of every size, and expects the same each time. */
static void check(enum reach reach, const char *output, const char *shown, const char *undoing) {
    for (size_t piece = 1; piece <= strlen(output); piece++) {
        struct screen screen = {.rows = 24};
        struct mode_changes changes = {0};
        AUTO_BUF struct buf out = {0};
        for (struct span rest = span_of_text(output); rest.len;)
            screen_show(&screen, span_take(&rest, piece), reach, &out);
        screen_undo(&screen, &changes);
        assert_string_equal(buf_text(&out), shown);
        assert_string_equal(changes.text, undoing);
    }
}

static void test_what_is_left_on_is_undone(void **state) {
    static const char *const cases[][2] = {
        {CSI "?1002;1006h", CSI "?1002l" CSI "?1006l"},
        {CSI "?25l" CSI "?1h" ESC "=", CSI "?25h" CSI "?1l" ESC ">"},
        {CSI "?2004h" CSI "?1004h", CSI "?2004l" CSI "?1004l"},
        {CSI ">1u" CSI "?1049h" CSI ">3u" CSI ">5u", CSI "<2u" CSI "?1049l" CSI "<1u"},
        {CSI "=1u" CSI ">4;2m", CSI ">4;m" CSI "=0u"},
        {CSI "2;10r" CSI "5 q", ESC "7" CSI "r" ESC "8" CSI "0 q"},
        {CSI "38;5;0m" ESC "(0\016", CSI "0m" ESC "(B\017"},
        {CSI "31m" CSI "?1049h" CSI "m", CSI "?1049l" CSI "0m"},
        {ESC "]11;red\a" ESC "]8;;http://a" ESC "\\", ESC "]111" ESC "\\" ESC "]8;;" ESC "\\"},
        {"\302\233?1000h", CSI "?1000l"},
        {ESC "]52;c;", "\030"},
        /* Nothing is left on. */
        {"plain \377 \303\251\r\n", ""},
        {CSI "1;38;2;0;1;2m" CSI "22;39m" CSI "4:3m" CSI "4:0m", ""},
        {CSI "?1049h" CSI "31m" CSI "2;9r" CSI "1;24r" CSI "?1049l", ""},
        {CSI "?1000h" CSI "?25l" ESC "c" ESC "]11;?\a", ""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        check(REACH_ANYTHING, cases[i][0], cases[i][0], cases[i][1]);
}

static void test_no_query_passes(void **state) {
    static const char *const queries[] = {CSI "6n",
                                          CSI "?6n",
                                          CSI "c",
                                          CSI ">c",
                                          CSI "=c",
                                          ESC "Z",
                                          "\005",
                                          CSI "21t",
                                          CSI "18t",
                                          CSI "?u",
                                          CSI ">q",
                                          CSI "?1$p",
                                          CSI "x",
                                          CSI "?4m",
                                          CSI "?1;1S",
                                          CSI "1;1;1;1;1T",
                                          CSI "5i",
                                          ESC "P$qm" ESC "\\",
                                          ESC "P+q544e" ESC "\\",
                                          ESC "]52;c;?\a",
                                          ESC "]4;1;?" ESC "\\",
                                          ESC "_Ga=q;" ESC "\\",
                                          ESC "%@",
                                          ESC " G",
                                          "\302\2336n",
                                          "\302\232",
                                          "\302\220$qm\302\234",
                                          "\302\23511;?\302\234",
                                          CSI "6\005\177n",
                                          ESC "]0;" CSI "6n",
                                          CSI "?2l"};
    for (size_t i = 0; i < ARRAY_SIZE(queries); i++) {
        AUTO_FREE char *output = xasprintf("<%s>", queries[i]);
        check(REACH_KEYBOARD, output, "<>", "");
    }
    check(REACH_KEYBOARD, "\2336n\300\233", "\357\277\2756n\357\277\275\357\277\275", "");
}

static void test_a_viewer_gets_the_picture_and_keeps_their_keys(void **state) {
    check(REACH_DISPLAY, CSI "?1049;1004;1003h" CSI ">1u" CSI "1;2H\303\233" CSI "K",
          CSI "?1049h" CSI "1;2H\303\233" CSI "K", CSI "?1049l");
    check(REACH_DISPLAY, CSI "?25l" ESC "c", CSI "?25l" CSI "?25h" CSI "H" CSI "2J", "");
}

static void test_what_was_held_back_is_switched_on_later(void **state) {
    struct screen screen = {0};
    struct mode_changes changes = {0};
    AUTO_BUF struct buf out = {0};
    screen_show(&screen, span_of_text(CSI "?1049h" CSI "?1000ha" CSI "6"), REACH_TEXT, &out);
    screen_redo(&screen, REACH_ANYTHING, &changes);
    screen_show(&screen, span_of_text("nb" CSI "c"), REACH_ANYTHING, &out);
    assert_string_equal(buf_text(&out), "ab" CSI "c");
    assert_string_equal(changes.text, CSI "?1000h" CSI "?1049h");
}

static void test_noise_once_filtered_passes_unchanged(void **state) {
    static const char alphabet[] =
        "\033\033\033[[[]P\\?>;:0126 $nchlmqtu\005\a\030\302\233\234\340";
    uint64_t seed = 1;
    struct screen first = {0}, second = {0};
    AUTO_BUF struct buf once = {0}, twice = {0};
    for (int i = 0; i < 200000; i++)
        screen_show(&first, span_of(&alphabet[random_below(&seed, sizeof(alphabet))], 1),
                    REACH_DISPLAY, &once);
    screen_show(&second, buf_span(&once), REACH_DISPLAY, &twice);
    assert_int_equal(once.len, twice.len);
    assert_memory_equal(buf_text(&once), buf_text(&twice), once.len);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_is_left_on_is_undone),
        cmocka_unit_test(test_no_query_passes),
        cmocka_unit_test(test_a_viewer_gets_the_picture_and_keeps_their_keys),
        cmocka_unit_test(test_what_was_held_back_is_switched_on_later),
        cmocka_unit_test(test_noise_once_filtered_passes_unchanged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
