#include "gateway/audit/log.h"

#include "base/file.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/quota.h"
#include "gateway/audit/archive/spool.h"
#include "gateway/audit/chain.h"
#include "gateway/audit/line.h"

#define MAX_QUEUED_BYTES (16 * MIB)
/* Refusals stop joining the queue long before other lines do. */
#define MAX_QUEUED_BYTES_FOR_REFUSAL (4 * MIB)
#define WRITE_TIMEOUT_MS 10000
/* An account's share of each quota is at most half. So it gets 200 refusal lines at once and then
 * two a second, and 512 MiB of lines at once and then about 1.4 GiB a day. */
#define REFUSAL_COST 1000
#define REFUSALS_CAPACITY (400 * REFUSAL_COST)
#define REFUSALS_HALF_LIFE_MS 70000
#define DISK_CAPACITY_BYTES ((int64_t)(1024 * MIB))
#define DISK_HALF_LIFE_MS (6 * UINT64_C(3600000))
/* Strangers' calls have a quota of their own, so they take nothing from any other line. An address
 * gets 1 MiB at once, which is some 1,500 calls, and then about two a second. */
#define STRANGERS_CAPACITY_BYTES ((int64_t)(2 * MIB))
#define STRANGERS_HALF_LIFE_MS 600000
/* A full disk must not hide an account's first few lines. */
#define FIRST_LINES_BYTES ((int64_t)MIB)
#define NO_ROOM "No space left on its disk"
#define USUAL_LINE_BYTES ((int64_t)KIB)
#define DROPPED_REPORT_MS 1000

struct audit_write {
    char *label;    /* for the agent's log; NULL if the line is expendable */
    size_t end;     /* of its line in the batch */
    bool is_queued; /* false if the queue was full: the waiter is about to be told so */
    audit_done_fn *done;
    void *ctx;
    struct timer timeout;
};

struct batch {
    struct buf lines;
    struct vec writes;
    size_t reported_drops; /* by its "dropped" lines */
    bool reopens;
    size_t durable_bytes;
    int result;
    struct error err;
};

struct audit {
    const char *server;
    struct batch next;
    /* The worker has these three from loop_work until it posts `written`. */
    struct batch current;
    struct audit_file file;
    struct audit_chain chain;
    uv_sem_t written;
    bool is_writing, is_closed, is_failing;
    const struct disk_space *disk;
    struct quota bytes, queued;                /* `queued` is what `next` holds */
    struct quota refusals, tokenless_refusals; /* apart, so that strangers cannot hide a token's */
    struct quota strangers_calls;
    size_t dropped;
    struct timer dropped_report;
};

static void flush(struct audit *audit);

static void write_free(struct audit_write *write) {
    timer_stop(&write->timeout);
    free(write->label);
    free(write);
}

static void notify_waiter(struct audit_write *write, const char *problem) {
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
    notify_waiter(write, "its disk does not keep up");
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

/* A failing file is reopened even with no line to write: while health is 503, a load balancer sends
 * no caller whose session would trigger a write. */
static void on_dropped_report(void *ctx) {
    struct audit *audit = ctx;
    queue_dropped_report(audit);
    audit->next.reopens |= audit->is_failing && !audit->next.lines.len && !audit->is_writing;
    flush(audit);
}

static void note_dropped(struct audit *audit, size_t count) {
    audit->dropped += count;
    if ((audit->dropped || audit->is_failing) && !timer_is_running(&audit->dropped_report))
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
    batch->result = audit_chain_append(&audit->chain, &audit->file, buf_span(&batch->lines),
                                       &batch->durable_bytes, &batch->err);
    uv_sem_post(&audit->written);
}

static void finish_batch(struct audit *audit) {
    uv_sem_wait(&audit->written);
    struct batch *batch = &audit->current;
    bool failed = batch->result < 0;
    if (failed && !audit->is_failing)
        log_error("execs and changes are refused until the audit log can be written: %s",
                  batch->err.message);
    else if (!failed && audit->is_failing)
        log_info("the audit log is written again");
    audit->is_failing = failed;
    VEC_EACH (struct audit_write, write, &batch->writes) {
        const char *problem = write->end > batch->durable_bytes ? batch->err.message : NULL;
        if (problem)
            note_lost(audit, write, problem);
        notify_waiter(write, problem);
        write_free(write);
    }
    note_dropped(audit, failed ? batch->reported_drops : 0);
    vec_clear(&batch->writes);
    buf_clear(&batch->lines);
}

static void audit_free(struct audit *audit) {
    fd_close(&audit->file.fd);
    quota_deinit(&audit->refusals);
    quota_deinit(&audit->tokenless_refusals);
    quota_deinit(&audit->strangers_calls);
    quota_deinit(&audit->bytes);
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
    quota_deinit(&audit->queued);
    return audit->current.lines.len || audit->current.reopens;
}

/* No line is delayed to fill a batch. A batch is whatever arrived during the previous write, and
 * shares one sync. */
static void flush(struct audit *audit) {
    if (audit->is_writing || !take_next_batch(audit))
        return;
    audit->is_writing = true;
    loop_work(write_batch, on_batch_written, audit);
}

int audit_check(const struct audit *audit, struct error *err) {
    /* Anybody may ask for health, so the cause, which names the file, is only in the agent's log.
     */
    return audit->is_failing ? error_set(err, ERR_UNAVAILABLE, "the audit log cannot be written")
                             : 0;
}

static int check_share(struct audit *audit, const char *account, struct error *err) {
    int64_t room = disk_space_for_audit(audit->disk);
    if (!room)
        return error_set(err, ERR_FAILED, NO_ROOM);
    quota_decay(&audit->bytes);
    audit->bytes.capacity = MIN(DISK_CAPACITY_BYTES, audit->bytes.used + room);
    if (quota_check(&audit->queued, account, USUAL_LINE_BYTES, err) < 0)
        return -1;
    return quota_check(&audit->bytes, account, USUAL_LINE_BYTES, err);
}

int audit_check_share(struct audit *audit, const char *account, struct error *err) {
    if (check_share(audit, account, err) == 0)
        return 0;
    return err->code == ERR_FULL ? -1 : error_wrap(err, "the audit log cannot be written");
}

static int check_later_lines(struct audit *audit, const char *account, struct error *err) {
    return quota_held(&audit->bytes, account) > FIRST_LINES_BYTES ? check_share(audit, account, err)
                                                                  : 0;
}

int audit_check_call(struct audit *audit, const struct account *account, struct error *err) {
    if (!account->is_stranger)
        return check_later_lines(audit, account->name, err);
    if (!disk_space_for_audit(audit->disk))
        return error_set(err, ERR_FAILED, NO_ROOM);
    quota_decay(&audit->strangers_calls);
    return quota_check(&audit->strangers_calls, account->name, USUAL_LINE_BYTES, err);
}

static bool queue_has_room(const struct audit *audit, bool is_expendable) {
    return audit->next.lines.len <
           (is_expendable ? MAX_QUEUED_BYTES_FOR_REFUSAL : MAX_QUEUED_BYTES);
}

static bool admit_refusal(struct quota *refusals, const char *account) {
    struct error ignored;
    quota_decay(refusals);
    if (quota_check(refusals, account, REFUSAL_COST, &ignored) < 0)
        return false;
    quota_charge(refusals, account, REFUSAL_COST);
    return true;
}

static bool admit_line(struct audit *audit, const struct audit_event *event, const char *account,
                       bool is_expendable) {
    struct error ignored;
    if (!queue_has_room(audit, is_expendable))
        return false;
    if (!is_expendable)
        return true;
    if (check_later_lines(audit, account, &ignored) < 0)
        return false;
    if (!audit_is_refusal(event))
        return true;
    const char *accessor_id =
        event->actor ? event->actor->accessor_id : event->session->accessor_id;
    return admit_refusal(*accessor_id ? &audit->refusals : &audit->tokenless_refusals, account);
}

/* Charges the account for the line that has just been put at the end of the queue. */
static void charge_line(struct audit *audit, struct quota *quota, const char *account,
                        size_t start) {
    quota_charge(quota, account, (int64_t)(audit->next.lines.len - start));
    quota_charge(&audit->queued, account, (int64_t)(audit->next.lines.len - start));
}

static struct audit_write *submit(struct audit *audit, struct audit_write fields) {
    struct audit_write *write = NEW(struct audit_write);
    *write = fields;
    if (write->is_queued) {
        write->end = audit->next.lines.len;
        vec_push(&audit->next.writes, write);
        flush(audit);
    } else {
        note_lost(audit, write, "its queue is full");
    }
    if (write->done) {
        timer_start(&write->timeout, write->is_queued ? WRITE_TIMEOUT_MS : 0, on_timeout, write);
        return write;
    }
    audit_write_cancel(write);
    return NULL;
}

struct audit_write *audit_write(struct audit *audit, const struct audit_event *event,
                                audit_done_fn *done, void *ctx) {
    const char *account = event->actor ? event->actor->account : session_account(event->session);
    /* Callers can repeat refusals and resumes endlessly, so those lines may be dropped. A refusal
     * with a waiter may not: it ends a session whose start is already logged. */
    bool is_expendable = (audit_is_refusal(event) || event->mode) && !done;
    struct audit_write write = {
        .is_queued = admit_line(audit, event, account, is_expendable), .done = done, .ctx = ctx};
    if (!is_expendable)
        write.label = xasprintf("%s line of session %s", event->name, event->session->id);
    if (write.is_queued) {
        size_t start = audit->next.lines.len;
        audit_line_of_event(&audit->next.lines, audit->server, event);
        charge_line(audit, &audit->bytes, account, start);
    }
    return submit(audit, write);
}

static bool admit_call_line(struct audit *audit, const struct audit_call_line *line) {
    const struct account *account = line->account;
    struct error ignored;
    if (!queue_has_room(audit, line->is_expendable || account->is_stranger))
        return false;
    return !line->is_expendable ||
           (audit_check_call(audit, account, &ignored) == 0 &&
            (account->is_stranger || admit_refusal(&audit->refusals, account->name)));
}

struct audit_write *audit_write_call(struct audit *audit, const struct audit_call_line *line,
                                     audit_done_fn *done, void *ctx) {
    const struct account *account = line->account;
    struct audit_write write = {
        .is_queued = admit_call_line(audit, line), .done = done, .ctx = ctx};
    const char *method = json_text_at(line->fields, "Method");
    if (!line->is_expendable && !account->is_stranger)
        write.label = xasprintf("%s line of %s by %s", line->name,
                                *method ? method : json_text_at(line->fields, "AccessRequestID"),
                                account->name);
    if (write.is_queued) {
        size_t start = audit->next.lines.len;
        audit_line_of_call(&audit->next.lines, audit->server, line);
        charge_line(audit, account->is_stranger ? &audit->strangers_calls : &audit->bytes,
                    account->name, start);
    }
    return submit(audit, write);
}

void audit_write_cancel(struct audit_write *write) {
    if (!write)
        return;
    write->done = NULL;
    if (!write->is_queued)
        write_free(write);
}

void audit_copy_to(struct audit *audit, struct spool *spool) {
    audit->chain.spool = spool;
    spool_add(spool, span_of_text(""), &audit->chain.head);
}

void audit_reopen(struct audit *audit) {
    audit->next.reopens = true;
    flush(audit);
}

struct audit *audit_open(const struct server_config *config, const struct disk_space *disk,
                         struct error *err) {
    struct audit_file file = {.path = config->audit_file, .fd = -1};
    struct audit_chain chain;
    if (audit_file_open(&file, err) < 0 ||
        audit_chain_open(&chain, config->store.data_dir, config->name, &file, err) < 0) {
        fd_close(&file.fd);
        error_wrap(err, "audit log");
        return NULL;
    }
    struct audit *audit = NEW(struct audit);
    struct quota refusals = {"refusal lines", REFUSALS_CAPACITY,
                             .half_life_ms = REFUSALS_HALF_LIFE_MS};
    *audit = (struct audit){
        .server = config->name,
        .file = file,
        .chain = chain,
        .disk = disk,
        .refusals = refusals,
        .tokenless_refusals = refusals,
        .strangers_calls = {"audit log for callers with no token", STRANGERS_CAPACITY_BYTES,
                            .half_life_ms = STRANGERS_HALF_LIFE_MS},
        .queued = {"queue for the audit log", .capacity = (int64_t)MAX_QUEUED_BYTES},
        .bytes = {"audit log", DISK_CAPACITY_BYTES, .half_life_ms = DISK_HALF_LIFE_MS}};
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
    audit_chain_close(&audit->chain);
    timer_stop(&audit->dropped_report);
    audit->is_closed = true;
    if (!audit->is_writing)
        audit_free(audit);
}
