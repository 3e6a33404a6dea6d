#include "gateway/audit.h"

#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "gateway/audit_file.h"
#include "gateway/audit_line.h"

#define MAX_QUEUED_BYTES (16 * MIB)
/* Refusals stop joining the queue long before other lines do. */
#define MAX_QUEUED_BYTES_FOR_REFUSAL MIB
#define WRITE_TIMEOUT_MS 10000
/* Callers with no token must not be able to fill the disk. */
#define ANONYMOUS_BURST 200
#define ANONYMOUS_INTERVAL_MS UINT64_C(500)
#define DROPPED_REPORT_MS 1000

struct audit_write {
    char *label;    /* for the agent's log; NULL if the line is expendable */
    size_t end;     /* of its line in the batch */
    bool is_queued; /* otherwise it only waits to be told that the queue was full */
    audit_done_fn *done;
    void *ctx;
    struct timer timeout;
};

struct batch {
    struct buf lines;
    struct vec writes;
    size_t reported_drops; /* by its "dropped" lines */
    bool reopens;
    size_t kept;
    int result;
    struct error err;
};

struct audit {
    const char *server;
    struct batch next;
    /* The worker has these two from loop_work until it posts `written`. */
    struct batch current;
    struct audit_file file;
    uv_sem_t written;
    bool is_writing, is_closed, is_failing;
    uint64_t anonymous_paid_until_ms;
    size_t dropped;
    struct timer dropped_report;
};

static void flush(struct audit *audit);

static void write_free(struct audit_write *write) {
    timer_stop(&write->timeout);
    free(write->label);
    free(write);
}

static void tell(struct audit_write *write, const char *problem) {
    struct error err;
    if (problem)
        error_set(&err, ERR_UNAVAILABLE, "%s", problem);
    audit_done_fn *done = TAKE(write->done);
    if (done)
        done(write->ctx, problem ? &err : NULL);
}

static void on_timeout(void *ctx) {
    struct audit_write *write = ctx;
    bool is_queued = write->is_queued;
    tell(write, "its disk does not keep up");
    if (!is_queued)
        write_free(write);
}

static void queue_dropped_report(struct audit *audit) {
    if (!audit->dropped || audit->next.lines.len >= MAX_QUEUED_BYTES)
        return;
    audit_line_of_dropped(&audit->next.lines, audit->server, audit->dropped);
    audit->next.reported_drops += audit->dropped;
    audit->dropped = 0;
}

static void on_dropped_report(void *ctx) {
    queue_dropped_report(ctx);
    flush(ctx);
}

static void note_dropped(struct audit *audit, size_t count) {
    audit->dropped += count;
    if (audit->dropped && !timer_is_running(&audit->dropped_report))
        timer_start(&audit->dropped_report, DROPPED_REPORT_MS, on_dropped_report, audit);
}

static void note_lost(struct audit *audit, const struct audit_write *write, const char *problem) {
    if (write->label)
        log_error("the audit log lacks the %s: %s", write->label, problem);
    note_dropped(audit, 1);
}

static void write_batch(void *ctx) {
    struct audit *audit = ctx;
    struct batch *batch = &audit->current;
    if (batch->reopens)
        fd_close(&audit->file.fd);
    batch->result =
        audit_file_append(&audit->file, buf_span(&batch->lines), &batch->kept, &batch->err);
    uv_sem_post(&audit->written);
}

static void finish_batch(struct audit *audit) {
    uv_sem_wait(&audit->written);
    struct batch *batch = &audit->current;
    bool failed = batch->result < 0;
    if (failed && !audit->is_failing)
        log_error("execs are refused until the audit log can be written: %s", batch->err.message);
    else if (!failed && audit->is_failing)
        log_info("the audit log is written again");
    audit->is_failing = failed;
    VEC_EACH (struct audit_write, write, &batch->writes) {
        const char *problem = write->end > batch->kept ? batch->err.message : NULL;
        if (problem)
            note_lost(audit, write, problem);
        tell(write, problem);
        write_free(write);
    }
    note_dropped(audit, failed ? batch->reported_drops : 0);
    vec_clear(&batch->writes);
    buf_clear(&batch->lines);
}

static void audit_free(struct audit *audit) {
    fd_close(&audit->file.fd);
    uv_sem_destroy(&audit->written);
    free(audit);
}

static void on_batch_written(void *ctx) {
    struct audit *audit = ctx;
    if (audit->is_closed) {
        audit_free(audit);
        return;
    }
    finish_batch(audit);
    audit->is_writing = false;
    flush(audit);
}

static bool take_next_batch(struct audit *audit) {
    audit->current = audit->next;
    audit->next = (struct batch){0};
    return audit->current.lines.len || audit->current.reopens;
}

/* A line never waits for company: a batch is what arrived during the write before it. */
static void flush(struct audit *audit) {
    if (audit->is_writing || !take_next_batch(audit))
        return;
    audit->is_writing = true;
    loop_work(write_batch, on_batch_written, audit);
}

static bool has_room(struct audit *audit, const struct audit_event *event, bool is_expendable) {
    if (!is_expendable)
        return audit->next.lines.len < MAX_QUEUED_BYTES;
    if (audit->next.lines.len >= MAX_QUEUED_BYTES_FOR_REFUSAL)
        return false;
    if (!audit_is_anonymous(event))
        return true;
    uint64_t now_ms = loop_now_ms();
    uint64_t until_ms = MAX(audit->anonymous_paid_until_ms, now_ms) + ANONYMOUS_INTERVAL_MS;
    if (until_ms > now_ms + ANONYMOUS_BURST * ANONYMOUS_INTERVAL_MS)
        return false;
    audit->anonymous_paid_until_ms = until_ms;
    return true;
}

struct audit_write *audit_write(struct audit *audit, const struct audit_event *event,
                                audit_done_fn *done, void *ctx) {
    /* A refusal that is waited for closes a start line. */
    bool is_expendable = audit_is_refusal(event) && !done;
    struct audit_write *write = NEW(struct audit_write);
    *write = (struct audit_write){
        .is_queued = has_room(audit, event, is_expendable), .done = done, .ctx = ctx};
    if (!is_expendable)
        write->label = xasprintf("%s line of session %s", event->name, event->session->id);
    if (write->is_queued) {
        audit_line_of_event(&audit->next.lines, audit->server, event);
        write->end = audit->next.lines.len;
        vec_push(&audit->next.writes, write);
        flush(audit);
    } else {
        note_lost(audit, write, "its queue is full");
    }
    if (done) {
        timer_start(&write->timeout, write->is_queued ? WRITE_TIMEOUT_MS : 0, on_timeout, write);
        return write;
    }
    audit_write_cancel(write);
    return NULL;
}

void audit_write_cancel(struct audit_write *write) {
    if (!write)
        return;
    write->done = NULL;
    if (!write->is_queued)
        write_free(write);
}

void audit_reopen(struct audit *audit) {
    audit->next.reopens = true;
    flush(audit);
}

struct audit *audit_open(const struct server_config *config, struct error *err) {
    struct audit_file file = {.path = config->audit_file, .fd = -1};
    if (audit_file_open(&file, err) < 0) {
        error_wrap(err, "audit log");
        return NULL;
    }
    struct audit *audit = NEW(struct audit);
    *audit = (struct audit){.server = config->name, .file = file};
    if (uv_sem_init(&audit->written, 0) < 0)
        abort();
    return audit;
}

void audit_close(struct audit *audit) {
    if (!audit)
        return;
    if (audit->is_writing)
        finish_batch(audit);
    queue_dropped_report(audit);
    if (take_next_batch(audit)) {
        write_batch(audit);
        finish_batch(audit);
    }
    timer_stop(&audit->dropped_report);
    audit->is_closed = true;
    if (!audit->is_writing)
        audit_free(audit);
}
