#include "store/reconciler.h"

#include <utlist.h>

#include "base/id.h"
#include "base/log.h"

#define SUBJECTS_PER_TURN 128
#define RETRY_MS 2000

struct subject {
    struct reconciler *reconciler;
    char *name;
    struct timer timer;
    struct subject *prev, *next; /* `prev` is set while it is queued */
};

struct reconciler {
    struct view *view;
    const struct reconciler_rules *rules;
    void *ctx;
    struct tree subjects; /* those that are queued, being written, or have a timer */
    struct subject *queue;
    struct txn *commit;
    struct vec writing; /* the subjects of `commit` */
    /* The most subjects in one transaction. Conflicts shrink it, so that a subject whose records
     * keep changing cannot hold up the others. */
    size_t max_batch;
    struct deferred step;
    struct timer pause;
};

static void step(void *ctx);

static void subject_free(void *value) {
    struct subject *subject = value;
    timer_stop(&subject->timer);
    free(subject->name);
    free(subject);
}

static void enqueue(void *ctx) {
    struct subject *subject = ctx;
    struct reconciler *reconciler = subject->reconciler;
    if (!subject->prev)
        DL_APPEND(reconciler->queue, subject);
    defer(&reconciler->step, step, reconciler);
}

static void on_committed(void *ctx, int64_t revision, const struct error *err) {
    struct reconciler *reconciler = ctx;
    bool failed = err && err->code != ERR_CONFLICT;
    if (failed && !view_is_full(reconciler->view)) /* which the store logs */
        log_warn("%s; trying again", err->message);
    reconciler->max_batch = err ? MAX(reconciler->writing.count / 2, 1)
                                : MIN(reconciler->max_batch + 1, SUBJECTS_PER_TURN);
    VEC_EACH (struct subject, subject, &reconciler->writing)
        if (failed)
            timer_start(&subject->timer, random_jitter(RETRY_MS), enqueue, subject);
        else
            enqueue(subject);
    vec_clear(&reconciler->writing);
    reconciler->commit = NULL;
    defer(&reconciler->step, step, reconciler);
}

static void reconcile_next(struct reconciler *reconciler, struct txn *txn) {
    struct subject *subject = reconciler->queue;
    DL_DELETE(reconciler->queue, subject);
    subject->prev = NULL;
    timer_stop(&subject->timer);
    size_t earlier_writes = txn_write_count(txn);
    uint64_t again_ms = reconciler->rules->look(reconciler->ctx, subject->name, txn);
    if (txn_write_count(txn) > earlier_writes)
        vec_push(&reconciler->writing, subject);
    else if (again_ms != RECONCILE_NEVER)
        timer_start(&subject->timer, MAX(again_ms, 1), enqueue, subject);
    else if (!subject->prev) /* the look may have queued it again */
        subject_free(tree_remove(&reconciler->subjects, subject->name));
}

static bool takes_more(const struct reconciler *reconciler, const struct txn *txn) {
    return reconciler->writing.count < reconciler->max_batch && txn_ops_left(txn) >= RECONCILE_OPS;
}

static void step(void *ctx) {
    struct reconciler *reconciler = ctx;
    if (reconciler->commit || !reconciler->queue)
        return;
    CLEANUP(txn_freep) struct txn *txn = txn_new(reconciler->view);
    if (reconciler->rules->begin && !reconciler->rules->begin(reconciler->ctx, txn))
        return;
    for (int i = 0; i < SUBJECTS_PER_TURN && reconciler->queue && takes_more(reconciler, txn); i++)
        reconcile_next(reconciler, txn);
    if (reconciler->writing.count)
        reconciler->commit = txn_commit(TAKE(txn), on_committed, reconciler);
    else if (reconciler->queue) /* a deferred call would not let the loop poll in between */
        timer_start(&reconciler->pause, 1, step, reconciler);
}

struct reconciler *reconciler_new(struct view *view, const struct reconciler_rules *rules,
                                  void *ctx) {
    struct reconciler *reconciler = NEW(struct reconciler);
    *reconciler = (struct reconciler){
        .view = view, .rules = rules, .ctx = ctx, .max_batch = SUBJECTS_PER_TURN};
    return reconciler;
}

void reconciler_free(struct reconciler *reconciler) {
    if (reconciler->commit)
        txn_abandon(reconciler->commit);
    defer_cancel(&reconciler->step);
    timer_stop(&reconciler->pause);
    vec_clear(&reconciler->writing);
    tree_clear(&reconciler->subjects, subject_free);
    free(reconciler);
}

void reconciler_add(struct reconciler *reconciler, const char *subject) {
    struct subject *known = tree_get(&reconciler->subjects, subject);
    if (!known) {
        known = NEW(struct subject);
        *known = (struct subject){.reconciler = reconciler, .name = xstrdup(subject)};
        tree_put(&reconciler->subjects, subject, known);
    }
    enqueue(known);
}
