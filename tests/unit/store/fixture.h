/* A view on a real store in a directory of its own, driven from straight-line test code. */
#pragma once

#include "base/file.h"
#include "store/tables.h"
#include "tests/unit/unit.h"

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* Meson's time limit ends a test that waits in vain. */
#define RUN_UNTIL(condition)                                                                       \
    while (!(condition))                                                                           \
    uv_run(uv_default_loop(), UV_RUN_ONCE)

struct outcome {
    bool known;
    int64_t revision;
    struct error err; /* its code is 0 on success */
};

static inline void note_commit(void *ctx, int64_t revision, const struct error *err) {
    *(struct outcome *)ctx = (struct outcome){true, revision, err ? *err : (struct error){0}};
}

static inline void note_ready(void *ctx, const struct error *err) {
    note_commit(ctx, 0, err);
}

static inline void note_done(void *ctx) {
    note_commit(ctx, 0, NULL);
}

static inline char *scratch_new(void) {
    char *directory = xstrdup("/tmp/orch-test-XXXXXX");
    assert_non_null(mkdtemp(directory));
    return directory;
}

static inline void scratch_free(char *directory) {
    struct error err;
    assert_int_equal(directory_remove(directory, &err), 0);
    free(directory);
}

static inline struct view *open_view(const char *directory) {
    struct outcome opened = {0};
    struct view *view =
        view_open(&(struct store_config){.data_dir = directory}, note_ready, &opened);
    RUN_UNTIL(opened.known);
    assert_string_equal(opened.err.message, "");
    return view;
}

static inline void close_view(struct view *view) {
    struct outcome closed = {0};
    view_close(view, note_done, &closed);
    RUN_UNTIL(closed.known);
}

static inline struct outcome commit(struct txn *txn) {
    struct outcome outcome = {0};
    txn_commit(txn, note_commit, &outcome);
    assert_false(outcome.known);
    RUN_UNTIL(outcome.known);
    return outcome;
}

/* Returns the revision. Runs the deferred calls that the write causes. */
static inline int64_t must_commit(struct txn *txn) {
    struct outcome outcome = commit(txn);
    assert_string_equal(outcome.err.message, "");
    loop_step();
    return outcome.revision;
}

static inline int64_t put(struct view *view, const struct table *table, const void *record) {
    struct txn *txn = txn_new(view);
    txn_put(txn, table, record);
    return must_commit(txn);
}

static inline int64_t erase(struct view *view, const struct table *table, const void *record) {
    struct txn *txn = txn_new(view);
    txn_delete(txn, table, record);
    return must_commit(txn);
}

/* From JSON in which ' stands for ". To free. */
PRINTF(2) static inline void *record_from(const struct record_type *type, const char *format, ...) {
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_auto_t *json = json_loads(text, 0, NULL);
    struct error err;
    void *record = record_decode(type, json, &err);
    if (!record)
        fail_msg("%s: %s", text, err.message);
    return record;
}

static inline size_t count_of(struct view *view, const char *prefix) {
    size_t count = 0;
    VIEW_EACH (void, record, view, prefix)
        count++;
    return count;
}
