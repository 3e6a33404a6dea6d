/* The SFTP server, in a folder of its own. Each conversation is read from a file. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "copy/sftp_reply.h"
#include "copy/sftp_server.h"

static struct {
    char *folder;
    struct buf requests, replies;
    struct span unread;
    struct error err;
} talk;

static int set_up(void **state) {
    char name[] = "/tmp/orch-sftp-XXXXXX";
    talk.folder = realpath(mkdtemp(name), NULL);
    return chdir(talk.folder);
}

static int tear_down(void **state) {
    buf_clear(&talk.requests);
    buf_clear(&talk.replies);
    AUTO_FREE char *folder = talk.folder;
    return directory_remove(folder, &talk.err);
}

/* A field is a string (s), a number of 4 or 8 bytes, or (h) the handle of the first request, which
 * opened that path. */
static void ask(enum sftp_operation operation, const char *fields, ...) {
    const struct sftp_form *form = &sftp_forms[operation];
    AUTO_BUF struct buf body = {0};
    sftp_put_number(&body, 1, form->type);
    sftp_put_number(&body, 4, 7);
    if (form->extension)
        sftp_put_string(&body, span_of_text(form->extension));
    va_list args;
    va_start(args, fields);
    for (; *fields; fields++) {
        if (*fields == '4' || *fields == '8') {
            sftp_put_number(&body, (size_t)(*fields - '0'), va_arg(args, unsigned));
            continue;
        }
        static const uint8_t first[SFTP_HANDLE_HEAD_BYTES];
        struct span head = span_of(first, *fields == 'h' ? sizeof(first) : 0);
        struct span text = span_of_text(va_arg(args, const char *));
        sftp_put_number(&body, 4, head.len + text.len);
        buf_append(&body, head);
        buf_append(&body, text);
    }
    va_end(args);
    sftp_put_string(&talk.requests, buf_span(&body));
}

static int serve(void) {
    AUTO_CLOSE int input = memfd_create("input", 0), output = memfd_create("output", 0);
    assert_int_equal(fd_write_all(input, buf_span(&talk.requests), &talk.err), 0);
    lseek(input, 0, SEEK_SET);
    int result = sftp_serve(input, output, &talk.err);
    lseek(output, 0, SEEK_SET);
    assert_int_equal(fd_read_all(output, 8 * MIB, &talk.replies, &talk.err), 0);
    talk.unread = buf_span(&talk.replies);
    return result;
}

static uint64_t take_number(struct span *from, size_t width) {
    assert_true(from->len >= width);
    return load_be(span_take(from, width).data, width);
}

static struct span take_string(struct span *from) {
    return span_take(from, take_number(from, 4));
}

static void assert_text(struct span bytes, const char *text) {
    AUTO_FREE char *found = xstrndup((const char *)bytes.data, bytes.len);
    assert_string_equal(found, text);
}

static struct span expect(enum sftp_reply_type type) {
    struct span reply = take_string(&talk.unread);
    assert_int_equal(take_number(&reply, 1), type);
    assert_int_equal(take_number(&reply, 4), 7);
    return reply;
}

static void expect_status(enum sftp_status status) {
    struct span reply = expect(SFTP_REPLY_STATUS);
    assert_int_equal(take_number(&reply, 4), status);
}

static void expect_name(const char *prefix, const char *rest) {
    struct span reply = expect(SFTP_REPLY_NAMES);
    AUTO_FREE char *name = xasprintf("%s%s", prefix, rest);
    assert_int_equal(take_number(&reply, 4), 1);
    assert_text(take_string(&reply), name);
}

static void make_file(const char *name, off_t size) {
    AUTO_CLOSE int file = creat(name, 0600);
    assert_int_equal(ftruncate(file, size), 0);
}

static void test_a_file_is_written_at_offsets_and_read_to_its_end(void **state) {
    ask(SFTP_OPEN, "s44", "a", SFTP_OPEN_READ | SFTP_OPEN_WRITE | SFTP_OPEN_CREATE, 0);
    ask(SFTP_WRITE, "h8s", "a", 2, "cd");
    ask(SFTP_WRITE, "h8s", "a", 0, "ab");
    ask(SFTP_FSYNC, "h", "a");
    ask(SFTP_READ, "h84", "a", 1, 100);
    ask(SFTP_READ, "h84", "a", 4, 100);
    ask(SFTP_OPEN, "s44", "a", SFTP_OPEN_WRITE | SFTP_OPEN_CREATE | SFTP_OPEN_EXCLUSIVE, 0);
    ask(SFTP_CLOSE, "h", "a");
    ask(SFTP_READ, "h84", "a", 0, 100);
    assert_int_equal(serve(), 0);
    expect(SFTP_REPLY_HANDLE);
    for (int i = 0; i < 3; i++)
        expect_status(SFTP_OK);
    struct span data = expect(SFTP_REPLY_DATA);
    assert_text(take_string(&data), "bcd");
    expect_status(SFTP_END_OF_FILE);
    expect_status(SFTP_FAILURE);
    expect_status(SFTP_OK);
    expect_status(SFTP_FAILURE);
}

static void test_reads_and_handles_stop_at_the_limits_that_are_told(void **state) {
    make_file("a", MIB);
    for (int i = 0; i <= 256; i++)
        ask(SFTP_OPEN, "s44", "a", SFTP_OPEN_READ, 0);
    ask(SFTP_LIMITS, "");
    ask(SFTP_READ, "h84", "a", 0, UINT32_MAX);
    assert_int_equal(serve(), 0);
    for (int i = 0; i < 256; i++)
        expect(SFTP_REPLY_HANDLE);
    expect_status(SFTP_FAILURE);
    struct span limits = expect(SFTP_REPLY_EXTENDED), data = expect(SFTP_REPLY_DATA);
    assert_true(take_number(&limits, 8) > data.len + SFTP_HEAD_BYTES);
    assert_int_equal(take_number(&limits, 8), take_string(&data).len);
    take_number(&limits, 8);
    assert_int_equal(take_number(&limits, 8), 256);
}

static void test_a_real_path_may_end_in_one_missing_name(void **state) {
    assert_int_equal(symlink(".", "here"), 0);
    ask(SFTP_REALPATH, "s", "");
    ask(SFTP_REALPATH, "s", "here/new//");
    ask(SFTP_REALPATH, "s", "/orch-missing");
    ask(SFTP_EXPAND_PATH, "s", "~/new");
    ask(SFTP_HOME_DIRECTORY, "s", "");
    ask(SFTP_READLINK, "s", "here");
    ask(SFTP_REALPATH, "s", "new/new");
    ask(SFTP_EXPAND_PATH, "s", "~root");
    assert_int_equal(serve(), 0);
    expect_name(talk.folder, "");
    expect_name(talk.folder, "/new");
    expect_name("", "/orch-missing");
    expect_name(talk.folder, "/new");
    expect_name(talk.folder, "");
    expect_name("", ".");
    expect_status(SFTP_NO_SUCH_FILE);
    expect_status(SFTP_NO_SUCH_FILE);
}

static void test_a_large_folder_is_listed_in_parts(void **state) {
    for (int i = 0; i < 200; i++) {
        AUTO_FREE char *name = xasprintf("%0100d", i);
        make_file(name, 0);
    }
    ask(SFTP_OPENDIR, "s", ".");
    for (int i = 0; i < 3; i++)
        ask(SFTP_READDIR, "h", ".");
    assert_int_equal(serve(), 0);
    expect(SFTP_REPLY_HANDLE);
    struct span first = expect(SFTP_REPLY_NAMES), second = expect(SFTP_REPLY_NAMES);
    assert_int_equal(take_number(&first, 4) + take_number(&second, 4), 202);
    expect_status(SFTP_END_OF_FILE);
}

static void test_a_name_has_a_line_as_ls_writes_it(void **state) {
    struct stat status = {.st_mode = S_IFDIR | 03750, .st_nlink = 2, .st_uid = 5, .st_size = 9};
    status.st_mtime = 951868799; /* the last second of a leap day */
    sftp_put_name(&talk.replies, "a", &status);
    struct span entry = buf_span(&talk.replies);
    assert_text(take_string(&entry), "a");
    assert_text(take_string(&entry), "drwxr-s--T    2 5        0               9 Feb 29  2000 a");
}

static void test_only_lsetstat_and_lstat_stay_at_a_link(void **state) {
    make_file("a", 0);
    assert_int_equal(symlink("a", "link"), 0);
    ask(SFTP_SETSTAT, "s4844", "link", SFTP_HAS_SIZE | SFTP_HAS_TIMES, 5, 10, 10);
    ask(SFTP_LSETSTAT, "s444", "link", SFTP_HAS_TIMES, 20, 20);
    ask(SFTP_STAT, "s", "link");
    ask(SFTP_LSTAT, "s", "link");
    assert_int_equal(serve(), 0);
    expect_status(SFTP_OK);
    expect_status(SFTP_OK);
    struct span file = expect(SFTP_REPLY_ATTRIBUTES), link = expect(SFTP_REPLY_ATTRIBUTES);
    assert_int_equal(load_be(file.data + 4, 8), 5);
    assert_int_equal(load_be(file.data + file.len - 4, 4), 10);
    assert_int_equal(load_be(link.data + link.len - 4, 4), 20);
}

static void test_a_named_pipe_does_not_stop_the_server(void **state) {
    assert_int_equal(mkfifo("pipe", 0600), 0);
    ask(SFTP_OPEN, "s44", "pipe", SFTP_OPEN_READ, 0);
    assert_int_equal(serve(), 0);
    expect_status(SFTP_PERMISSION_DENIED);
}

static void test_a_request_that_is_cut_short_is_not_carried_out(void **state) {
    ask(SFTP_MKDIR, "s", "lacks-attributes");
    ask(SFTP_MKDIR, "s44", "cut", 0, 0);
    talk.requests.len--;
    assert_int_equal(serve(), -1);
    expect_status(SFTP_BAD_MESSAGE);
    assert_true(access("lacks-attributes", F_OK) < 0 && access("cut", F_OK) < 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_a_file_is_written_at_offsets_and_read_to_its_end),
        TEST(test_reads_and_handles_stop_at_the_limits_that_are_told),
        TEST(test_a_real_path_may_end_in_one_missing_name),
        TEST(test_a_large_folder_is_listed_in_parts),
        TEST(test_a_name_has_a_line_as_ls_writes_it),
        TEST(test_only_lsetstat_and_lstat_stay_at_a_link),
        TEST(test_a_named_pipe_does_not_stop_the_server),
        TEST(test_a_request_that_is_cut_short_is_not_carried_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
