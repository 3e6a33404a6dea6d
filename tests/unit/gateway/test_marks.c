#include "tests/unit/unit.h"

#include "gateway/audit/recording/cast.h"
#include "gateway/session/marks.h"

static const struct participant ada = {ATTACH_OWN, .name = "ada"};
static const struct participant bob = {ATTACH_WRITE, .name = "bob"};
static struct marks marks;
static struct cast cast;
static struct buf exported;

static int start(void **state) {
    marks = (struct marks){0};
    cast = (struct cast){0};
    marks_assume_typist(&marks, &ada);
    return 0;
}

static int finish(void **state) {
    marks_deinit(&marks);
    buf_clear(&exported);
    return 0;
}

static struct mark_moment at(uint64_t time_ms) {
    return (struct mark_moment){time_ms, (uint64_t)cast.offset};
}

/* Stores an entry of output, and returns what the export makes of it. */
static const char *output(uint64_t time_ms, struct span text) {
    struct frame entry = {FRAME_ENTRY, (uint64_t)cast.offset, .time_ms = time_ms,
                          .entry_kind = ENTRY_STDOUT, .data = text};
    AUTO_BUF struct buf storage = {0}, stored = {0};
    marks_load(&marks, at(time_ms), &entry, &storage);
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    buf_append(&stored, span_of(head, frame_write_head(&entry, head)));
    buf_append(&stored, entry.data);
    assert_int_equal(segment_format_of(buf_span(&stored), entry.offset), storage.len ? 2 : 1);
    buf_clear(&exported);
    cast_write_entries(&cast, buf_span(&stored), SIZE_MAX, &exported);
    assert_int_equal(cast.offset, entry.offset + 1);
    return buf_text(&exported);
}

static size_t count(const char *text, const char *part) {
    size_t found = 0;
    for (; (text = strstr(text, part)); text++)
        found++;
    return found;
}

static void test_only_a_change_of_typist_is_marked_and_at_its_own_time(void **state) {
    marks_note_typing(&marks, &ada, at(500));
    marks_note_typing(&marks, &bob, at(1000));
    marks_note_typing(&marks, &bob, at(2000));
    assert_string_equal(output(9000, span_of_text("x")),
                        "[1.000, \"m\", \"typing: bob (write)\"]\n[9.000, \"o\", \"x\"]\n");
}

static void test_a_mark_waits_for_the_entries_before_it_and_for_one_with_room(void **state) {
    marks_note_left(&marks, &bob, (struct mark_moment){0, 1});
    assert_int_equal(count(output(0, span_of_text("earlier")), CAST_LEFT), 0);
    size_t size = FRAME_MAX_BYTES - FRAME_MAX_HEAD_BYTES;
    AUTO_FREE char *largest = memset(xmalloc(size), 'x', size);
    assert_int_equal(count(output(0, span_of(largest, size)), CAST_LEFT), 0);
    assert_int_equal(count(output(0, span_of_text("")), CAST_LEFT), 1);
}

static void test_a_name_is_text_and_keeps_its_mode(void **state) {
    char name[300] = "\x1b[2J\"\n";
    memset(name + strlen(name), 1, sizeof(name) - strlen(name) - 1);
    marks_note_joined(&marks, &(struct participant){ATTACH_WATCH, .name = name}, at(0));
    json_auto_t *event = json_loads(output(0, span_of_text("")), 0, NULL);
    const char *label = json_string_value(json_array_get(event, 2));
    assert_true(text_after(label, CAST_JOINED "\\x1b[2J\"") && text_ends_with(label, " (watch)"));
    assert_null(strpbrk(label, "\x1b\n\x01"));
}

static void test_a_flood_is_bounded_and_said_and_blinds_nobody_for_long(void **state) {
    size_t marked = 0, skips = 0;
    for (int i = 0; i < 5000; i++) {
        marks_note_typing(&marks, i % 2 ? &ada : &bob, at(0));
        const char *text = output(0, span_of_text(""));
        marked += count(text, CAST_TYPING);
        skips += count(text, CAST_UNMARKED);
    }
    assert_int_equal(marked, 200);
    assert_int_equal(skips, 1);
    marks_note_typing(&marks, &ada, at(500));
    assert_int_equal(count(output(500, span_of_text("")), "typing: ada (own)"), 1);
}

static void test_marks_that_no_entry_takes_are_bounded(void **state) {
    for (uint64_t second = 0; second < 5000; second++)
        marks_note_joined(&marks, &bob, at(second * 1000));
    const char *text = output(5000000, span_of_text(""));
    assert_int_equal(count(text, CAST_JOINED), 256);
    assert_int_equal(count(text, CAST_UNMARKED), 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_only_a_change_of_typist_is_marked_and_at_its_own_time),
        TEST(test_a_mark_waits_for_the_entries_before_it_and_for_one_with_room),
        TEST(test_a_name_is_text_and_keeps_its_mode),
        TEST(test_a_flood_is_bounded_and_said_and_blinds_nobody_for_long),
        TEST(test_marks_that_no_entry_takes_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
