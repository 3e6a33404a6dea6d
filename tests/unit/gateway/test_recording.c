#include "tests/unit/unit.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/disk.h"
#include "gateway/audit/recording/retention.h"

#define SESSION "11111111-2222-4333-8444-555555555555"
#define REPLACEMENT "\xef\xbf\xbd"

static char root[64], *folder;

static int make_root(void **state) {
    snprintf(root, sizeof(root), "/tmp/orch-recording-XXXXXX");
    folder = xasprintf("%s/" SESSION ".1", mkdtemp(root));
    return 0;
}

static int remove_root(void **state) {
    struct error err;
    free(folder);
    return directory_remove(root, &err);
}

static void add_entry(struct buf *out, int64_t offset, enum entry_kind kind, struct span data) {
    uint8_t head[FRAME_MAX_HEAD_BYTES];
    struct frame entry = {FRAME_ENTRY, (uint64_t)offset, .entry_kind = kind, .data = data};
    buf_append(out, span_of(head, frame_write_head(&entry, head)));
    buf_append(out, data);
}

/* One entry for each letter. */
static void write_segment(struct segment_name name, size_t full_size, const char *letters) {
    struct segment_writer writer = {folder, name, .full_size = full_size, .account = "ada",
                                    .stamp_ns = clock_now_ns()};
    CLEANUP(strings_clear) struct strings unsynced = {0};
    AUTO_BUF struct buf entries = {0};
    struct error err;
    for (int64_t i = 0; letters[i]; i++)
        add_entry(&entries, name.first + i, ENTRY_STDOUT, span_of(letters + i, 1));
    assert_int_equal(
        disk_append(&writer, buf_span(&entries), (uint64_t)name.first, &unsynced, &err), 0);
}

/* A dot stands for each entry that is missing. */
static void assert_recording(const char *expected) {
    AUTO_BUF struct buf letters = {0};
    for (bool has_more = true; has_more;) {
        struct excerpt excerpt = {0};
        disk_read(folder, (int64_t)letters.len, &excerpt);
        struct span entries = buf_span(&excerpt.entries);
        has_more = entries.len;
        while (has_more && (int64_t)letters.len < excerpt.name.first)
            buf_printf(&letters, ".");
        for (struct frame entry; segment_take_entry(&entries, letters.len, &entry);)
            buf_append(&letters, entry.data);
        buf_clear(&excerpt.entries);
    }
    assert_string_equal(buf_text(&letters), expected);
}

/* Sweeps as a server does that starts at that time. */
static struct retention sweep_at(int64_t now_ns, const struct recording_config *config) {
    struct retention retention = {root, config, 100000, .now_ns = now_ns};
    retention_sweep(&retention);
    return retention;
}

static void test_segments_join_and_the_oldest_counts(void **state) {
    write_segment((struct segment_name){1, 0}, 50, "abcdef");
    write_segment((struct segment_name){2, 3}, 50, "XXXghi");
    write_segment((struct segment_name){3, 11}, 50, "lmn");
    assert_recording("abcdefghi..lmn");
}

static void test_a_file_torn_anywhere_gives_its_whole_entries(void **state) {
    const off_t entry_bytes = 24;
    struct segment_name name = {1, 0};
    write_segment(name, MIB, "abc");
    AUTO_FREE char *path = disk_path(folder, name);
    for (off_t size = SEGMENT_HEADER_BYTES + 3 * entry_bytes; size >= 0; size--) {
        assert_int_equal(truncate(path, size), 0);
        AUTO_FREE char *expected =
            xstrndup("abc", (size_t)(MAX(size - SEGMENT_HEADER_BYTES, 0) / entry_bytes));
        assert_recording(expected);
    }
}

static void test_a_newer_format_is_named_and_left_alone(void **state) {
    struct segment_name name = {1, 0};
    struct error err;
    write_segment(name, MIB, "a");
    AUTO_FREE char *path = disk_path(folder, name);
    assert_int_equal(file_replace(path, span_of_text("orchrec\3new"), 0600, &err), 0);
    struct excerpt excerpt = {0};
    disk_read(folder, 0, &excerpt);
    assert_int_equal(excerpt.entries.len, 0);
    assert_contains(excerpt.problem.message, "newer orch");
    const struct recording_config config = {.retention_ns = HOUR_NS};
    CLEANUP(retention_deinit) struct retention swept = sweep_at(clock_now_ns() + DAY_NS, &config);
    assert_int_equal(swept.shared_bytes, 0);
    assert_int_equal(access(path, F_OK), 0);
}

static void test_retention_takes_the_oldest_files_after_a_week_and_then_the_folder(void **state) {
    static const struct {
        int64_t days;
        const char *left;
    } steps[] = {{0, "abcd"}, {6, "abcd"}, {8, "..cd"}, {29, "..cd"}, {31, ""}};
    const struct recording_config config = {.retention_ns = 30 * DAY_NS, .max_bytes = 20 * KIB};
    write_segment((struct segment_name){1, 0}, 1, "abcd");
    /* As an earlier release left it: these files are the team's from the start. */
    AUTO_FREE char *account = xasprintf("%s/account", folder);
    assert_int_equal(unlink(account), 0);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        struct retention swept = sweep_at(clock_now_ns() + steps[i].days * DAY_NS, &config);
        retention_deinit(&swept);
        assert_recording(steps[i].left);
    }
    assert_int_equal(access(folder, F_OK), -1);
}

static void test_a_flood_stays_charged_and_an_ordinary_day_does_not(void **state) {
    write_segment((struct segment_name){1, 0}, 1, "abcd");
    for (int is_flood = 0; is_flood <= 1; is_flood++) {
        const struct recording_config config = {.max_bytes = is_flood ? 100 * KIB : 100 * MIB};
        CLEANUP(retention_deinit) struct retention today = sweep_at(clock_now_ns(), &config);
        CLEANUP(retention_deinit)
        struct retention later = sweep_at(clock_now_ns() + 20 * DAY_NS, &config);
        int64_t bytes = quota_held(&today.accounts, "ada");
        assert_true(bytes > 4 * FILE_OVERHEAD_BYTES);
        assert_int_equal(quota_held(&later.accounts, "ada"), is_flood ? bytes : 0);
        assert_int_equal(later.shared_bytes, is_flood ? 0 : bytes);
    }
}

/* Makes a page of one entry, with only a cursor between pages, and appends its events' text. */
static void convert(struct cast *cast, enum entry_kind kind, struct span data, struct buf *text) {
    AUTO_BUF struct buf entry = {0}, page = {0};
    struct error err;
    AUTO_FREE char *cursor = cast_to_cursor(cast);
    *cast = (struct cast){0};
    assert_int_equal(cast_from_cursor(cast, cursor, &err), 0);
    add_entry(&entry, cast->offset, kind, data);
    cast_write_entries(cast, buf_span(&entry), MIB, &page);
    if (!page.len)
        return;
    json_auto_t *event = json_loads(buf_text(&page), JSON_ALLOW_NUL, NULL);
    const json_t *string = json_array_get(event, 2);
    assert_true(json_is_string(string));
    buf_append(text, span_of(json_string_value(string), json_string_length(string)));
}

static void test_characters_are_whole_however_they_are_cut(void **state) {
    for (size_t piece = 1; piece < 8; piece++) {
        struct span rest = span_of_text("aé€😀\"\\\033\xff\xe2\x82z\xed\xa0€");
        struct cast cast = {0};
        AUTO_BUF struct buf text = {0}, input = {0};
        while (rest.len) {
            convert(&cast, ENTRY_STDOUT, span_take(&rest, piece), &text);
            convert(&cast, ENTRY_STDIN, span_of_text("k"), &input);
        }
        assert_string_equal(buf_text(&text),
                            "aé€😀\"\\\033" REPLACEMENT REPLACEMENT "z" REPLACEMENT REPLACEMENT "€");
    }
}

static void test_any_entry_makes_valid_json(void **state) {
    uint64_t seed = 1;
    struct cast cast = {0};
    AUTO_BUF struct buf text = {0};
    for (int round = 0; round < 20000; round++) {
        uint8_t bytes[12];
        for (size_t i = 0; i < sizeof(bytes); i++)
            bytes[i] = (uint8_t)random_below(&seed, 256);
        enum entry_kind kind = random_below(&seed, ENTRY_STATE + 2);
        convert(&cast, kind, span_of(bytes, random_below(&seed, sizeof(bytes))), &text);
    }
    assert_int_equal(cast.offset, 20000);
}

int main(void) {
    log_configure(LOG_OFF, false);
#define ON_DISK(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)
    const struct CMUnitTest tests[] = {
        ON_DISK(test_segments_join_and_the_oldest_counts),
        ON_DISK(test_a_file_torn_anywhere_gives_its_whole_entries),
        ON_DISK(test_a_newer_format_is_named_and_left_alone),
        ON_DISK(test_retention_takes_the_oldest_files_after_a_week_and_then_the_folder),
        ON_DISK(test_a_flood_stays_charged_and_an_ordinary_day_does_not),
        cmocka_unit_test(test_characters_are_whole_however_they_are_cut),
        cmocka_unit_test(test_any_entry_makes_valid_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
