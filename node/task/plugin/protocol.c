#include "node/task/plugin/protocol.h"

#include <signal.h>

#include "base/text.h"
#include "rpc/grpc/message.h"

#define RECOVERABLE_URL                                                                            \
    "type.googleapis.com/hashicorp.nomad.plugins.shared.structs.RecoverableError"
#define SIGNAL_EXIT_BASE 128

void plugin_status_mark(struct grpc_status *status, bool recoverable) {
    Drv__Recoverable mark = DRV__RECOVERABLE__INIT;
    mark.recoverable = recoverable;
    AUTO_BUF struct buf packed = {0};
    pb_pack(&packed, &mark.base);
    Pb__Any detail = PB__ANY__INIT;
    detail.type_url = RECOVERABLE_URL;
    detail.value = pb_bytes(buf_span(&packed));
    Pb__Status whole = PB__STATUS__INIT;
    whole.code = status->code;
    whole.message = status->message;
    whole.n_details = 1;
    whole.details = (Pb__Any *[]){&detail};
    buf_clear(&status->details);
    pb_pack(&status->details, &whole.base);
}

bool plugin_status_is_recoverable(const struct grpc_status *status) {
    struct span details = buf_span(&status->details);
    Pb__Status *whole = pb__status__unpack(NULL, details.len, details.data);
    const Pb__Any *first = whole && whole->n_details ? whole->details[0] : NULL;
    Drv__Recoverable *mark =
        first && text_equal(first->type_url, RECOVERABLE_URL)
            ? drv__recoverable__unpack(NULL, first->value.len, first->value.data)
            : NULL;
    bool recoverable = mark && mark->recoverable;
    grpc_message_free(mark);
    grpc_message_free(whole);
    return recoverable;
}

Drv__Exit plugin_exit_encode(struct exit_status status) {
    Drv__Exit result = DRV__EXIT__INIT;
    result.code = status.code;
    result.signal = status.signal;
    result.oom_killed = status.oom_killed;
    return result;
}

struct exit_status plugin_exit_decode(const Drv__Exit *result) {
    int signal = result->signal > 0 && result->signal < NSIG ? result->signal : 0;
    int code = result->code < 0 || result->code > UINT8_MAX ? UINT8_MAX : result->code;
    return (struct exit_status){!code && signal ? SIGNAL_EXIT_BASE + signal : code, signal,
                                .oom_killed = result->oom_killed};
}
