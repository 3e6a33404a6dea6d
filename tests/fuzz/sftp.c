/* SFTP requests. A follower that is replaced after each piece, as keepers may be, must find the
 * same requests as the server does. */
#include <limits.h>

#include "copy/sftp_request.h"
#include "tests/fuzz/fuzz.h"

static void check_request(struct span packet) {
    /* Alone in its memory, so that a read past its end shows. */
    AUTO_FREE uint8_t *alone = memcpy(xmalloc(packet.len), packet.data, packet.len);
    struct sftp_request request = sftp_request_parse(span_of(alone, packet.len));
    assert(request.operation < SFTP_OPERATION_COUNT);
    const struct span paths[] = {request.path, request.new_path, request.handle.path};
    for (size_t i = 0; request.operation != SFTP_MALFORMED && i < ARRAY_SIZE(paths); i++)
        assert(paths[i].len < PATH_MAX && !memchr(paths[i].data, 0, paths[i].len));
    assert(!request.data.len || request.data.data + request.data.len <= alone + packet.len);
}

/* Both gather all requests but writes, and return whether the input is allowed. */
static bool split(struct span input, struct buf *requests) {
    struct error err;
    while (input.len >= SFTP_HEAD_BYTES) {
        ssize_t size = sftp_packet_size(input.data, &err);
        if (size < 0) {
            check_error(&err);
            return false;
        }
        if ((size_t)size > input.len)
            break;
        struct span packet = span_take(&input, (size_t)size);
        check_request(packet);
        if (sftp_request_parse(packet).type != sftp_forms[SFTP_WRITE].type)
            buf_append(requests, packet);
    }
    return true;
}

static bool follow(struct span input, size_t step, bool is_replaced, struct buf *requests) {
    CLEANUP(sftp_follower_deinit) struct sftp_follower follower = {0};
    struct error err;
    struct span packet;
    while (input.len) {
        for (struct span piece = span_take(&input, step); piece.len;) {
            if (sftp_follow(&follower, &piece, &packet, &err) < 0)
                return false;
            buf_append(requests, packet);
        }
        if (!is_replaced)
            continue;
        AUTO_BUF struct buf place = {0};
        sftp_follower_place(&follower, &place);
        sftp_follower_deinit(&follower);
        struct span rest = buf_span(&place);
        int result = sftp_follow(&follower, &rest, &packet, &err);
        assert(result == 0 && !rest.len && !packet.len);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct span input = span_of(data, size);
    uint8_t how = take_byte(&input);
    AUTO_BUF struct buf served = {0}, followed = {0};
    bool is_allowed = split(input, &served);
    assert(follow(input, 1 + how / 2, how % 2, &followed) == is_allowed);
    assert(same_content(&served, &followed));
    return 0;
}
