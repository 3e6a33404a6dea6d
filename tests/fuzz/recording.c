/* A stored segment, exported and read back as a player does. Any other input is read as a cast. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/session/cast_reader.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/segment.h"
#include "tests/fuzz/fuzz.h"

/* Returns whether all of it could be read, with times that never go back. */
static bool play(struct span cast) {
    int fd = memfd_create("cast", MFD_CLOEXEC);
    ssize_t written = write(fd, cast.data, cast.len);
    assert(written == (ssize_t)cast.len);
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
    CLEANUP(cast_reader_deinit) struct cast_reader reader;
    struct cast_event event = {0};
    struct error err;
    bool is_ordered = true;
    int more = cast_reader_init(&reader, NULL, path, &err) < 0 ? -1 : 1;
    while (more > 0) {
        double before = event.seconds;
        more = cast_reader_next(&reader, &event, &err);
        is_ordered = is_ordered && event.seconds >= before;
        assert(more <= 0 || !event.text.data[event.text.len]);
    }
    if (more < 0)
        check_error(&err);
    fd_close(&fd);
    return more == 0 && is_ordered;
}

/* Nothing but the cursor passes from one page to the next. */
static void export(struct span entries, size_t page_bytes, struct buf *out) {
    CLEANUP(session_info_freep) struct session_info *info = record_new(&session_info_type);
    cast_write_header(info, out);
    struct cast cast = {0};
    for (int64_t before = -1; cast.offset > before;) {
        before = cast.offset;
        AUTO_BUF struct buf page = {0};
        cast_write_entries(&cast, segment_entries_from(entries, 0, (uint64_t)cast.offset),
                           page_bytes, &page);
        buf_append(out, buf_span(&page));
        AUTO_FREE char *cursor = cast_to_cursor(&cast);
        struct error err;
        cast = (struct cast){0};
        int result = cast_from_cursor(&cast, cursor, &err);
        assert(result == 0);
    }
    cast_write_missing(&cast, "the rest", out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span entries = span_of(data, size);
    struct error err;
    if (segment_take_header(&entries, &err) < 0) {
        check_error(&err);
        play(span_of(data, size));
        return 0;
    }
    AUTO_BUF struct buf whole = {0}, paged = {0};
    export(entries, SIZE_MAX, &whole);
    export(entries, 1, &paged);
    assert(same_content(&whole, &paged));
    bool is_sound = play(buf_span(&whole));
    assert(is_sound);
    return 0;
}
