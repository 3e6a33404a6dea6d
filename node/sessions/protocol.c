#include "node/sessions/protocol.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "home/descriptor_channel.h"

#define LINGER_MS 2000
/* With room for several of yamux's turns, a write seldom has to be copied into a queue. */
#define SEND_BUFFER_BYTES ((int)(512 * KIB))

static const struct field source_plan_fields[] = {
    FIELD(source_plan, supervisor, "Supervisor", FIELD_STRING),
    FIELD(source_plan, toolbox, "Toolbox", FIELD_STRING),
    FIELD(source_plan, terminals, "Terminals", FIELD_STRING),
    FIELD(source_plan, terminals_device, "TerminalsDevice", FIELD_INT),
    FIELD(source_plan, network, "Network", FIELD_STRING),
    FIELD(source_plan, ports, "Ports", FIELD_STRING_MAP),
    FIELD(source_plan, addresses, "Addresses", FIELD_STRING_MAP),
    FIELD(source_plan, is_privileged, "Privileged", FIELD_BOOL),
};
const struct record_type source_plan_type = RECORD_TYPE(source_plan, source_plan_fields);

void control_send(struct frame_stream *control, const char *kind, json_t *fields) {
    json_auto_t *notice = fields ? fields : json_object();
    json_set_text(notice, "Kind", kind);
    frame_stream_send_fields(control, FRAME_NOTICE, notice);
}

json_t *control_read(const struct frame *frame) {
    struct error ignored;
    return frame->type == FRAME_NOTICE ? frame_fields(frame, &ignored) : NULL;
}

struct channel *home_socket_channel(int fd, struct error *err) {
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    int output = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (output >= 0)
        return descriptor_channel_new(fd, output, LINGER_MS);
    error_errno(err, "duplicate a descriptor");
    close(fd);
    return NULL;
}
