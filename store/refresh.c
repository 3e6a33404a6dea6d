/* Waiting until the view is current. A round is an empty write, which is answered once the view has
 * reached the store's revision. It serves only the waiters that came before it was sent; later
 * waiters share the next round. */
#include <utlist.h>

#include "store/view_private.h"

#define TIMEOUT_MS 4000

struct view_refresh {
    struct view *view;
    bool in_round;
    struct timer timeout;
    struct deferred answer;
    callback_fn *done;
    void *ctx;
    struct view_refresh *prev, *next;
};

void view_refresh_cancel(struct view_refresh *refresh) {
    DL_DELETE(refresh->view->refreshes, refresh);
    timer_stop(&refresh->timeout);
    defer_cancel(&refresh->answer);
    free_later(refresh);
}

static void answer(void *ctx) {
    struct view_refresh *refresh = ctx;
    view_refresh_cancel(refresh);
    refresh->done(refresh->ctx);
}

static void on_round_over(void *ctx, int64_t revision, const struct error *err);

static void start_round(struct view *view) {
    bool wanted = false;
    for (struct view_refresh *each = view->refreshes; each; each = each->next) {
        wanted |= !each->in_round;
        each->in_round = true;
    }
    view->refresh_round = wanted ? txn_commit(txn_new(view), on_round_over, view) : NULL;
}

static void on_round_over(void *ctx, int64_t revision, const struct error *err) {
    struct view *view = ctx;
    for (struct view_refresh *each = view->refreshes; each; each = each->next)
        if (each->in_round)
            defer(&each->answer, answer, each);
    start_round(view);
}

struct view_refresh *view_refresh(struct view *view, callback_fn *done, void *ctx) {
    if (!store_is_shared(view->store) || view_staleness_ms(view))
        return NULL;
    struct view_refresh *refresh = NEW(struct view_refresh);
    *refresh = (struct view_refresh){.view = view, .done = done, .ctx = ctx};
    DL_APPEND(view->refreshes, refresh);
    timer_start(&refresh->timeout, TIMEOUT_MS, answer, refresh);
    if (!view->refresh_round)
        start_round(view);
    return refresh;
}
