#include "node/alloc/preparation.h"

#include "base/log.h"

static const struct preparation_hooks *const rows[] = {&network_hooks, &volume_hooks, &csi_hooks};

void preparation_hook_done(struct preparation *preparation, const struct error *err) {
    preparation->busy = false;
    if (err && preparation->released) {
        log_error("allocation %.8s: %s", preparation->alloc->id, err->message);
    } else if (err) {
        preparation->err = *err;
        preparation->stage = PREPARATION_FAILED;
    }
    preparation->wake(preparation->ctx);
}

void preparation_prepare(struct preparation *preparation) {
    while (!preparation->busy && preparation->stage == PREPARATION_PENDING) {
        if (preparation->prepared == ARRAY_SIZE(rows)) {
            preparation->stage = PREPARATION_READY;
            return;
        }
        const struct preparation_hooks *hooks = rows[preparation->prepared++];
        if ((preparation->busy = hooks->applies(preparation)))
            hooks->prepare(preparation);
    }
}

void preparation_interrupt(struct preparation *preparation) {
    if (!preparation->busy || preparation->released || !rows[preparation->prepared - 1]->abandon)
        return;
    rows[--preparation->prepared]->abandon(preparation);
    preparation->busy = false;
}

void preparation_release(struct preparation *preparation) {
    preparation_interrupt(preparation);
    while (!preparation->busy && preparation->stage != PREPARATION_RELEASED) {
        if (preparation->released == ARRAY_SIZE(rows)) {
            preparation->stage = PREPARATION_RELEASED;
            return;
        }
        const struct preparation_hooks *hooks = rows[ARRAY_SIZE(rows) - ++preparation->released];
        if ((preparation->busy = hooks->release && hooks->applies(preparation)))
            hooks->release(preparation);
    }
}

void preparation_deinit(struct preparation *preparation) {
    free(preparation->network);
}
