#include "gateway/audit/recording/hasher.h"

#include <dirent.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/sha256.h"
#include "gateway/audit/log.h"
#include "gateway/audit/recording/cast.h"
#include "gateway/audit/recording/gather.h"
#include "gateway/audit/recording/recorder.h"
#include "gateway/audit/recording/work_queue.h"
#include "store/tables.h"

#define READING_ACCOUNT "hashes of recordings"
#define FIRST_RETRY_MS 500
#define MAX_RETRY_MS 600000
#define PATIENCE_NS DAY_NS /* after a session's end, for a server that holds a part */

/* A recording whose hash is still to be logged. */
struct debt {
    struct hasher *hasher;
    struct debt *prev, *next; /* while it is in `due` */
    char *id, *reminder_path;
    struct work_item remind, forget;
    struct timer retry;
    uint64_t retry_ms;
    struct sha256_hex logged; /* of what could be read so far */
    bool has_ended_again;     /* it was lost, and came back, while it was being read */
};

/* One pass through a recording, in the pages of an export. */
struct reading {
    struct debt *debt; /* NULL between passes */
    struct session_info *info;
    struct gather *gather;
    struct audit_write *line;
    struct work_item digest;
    struct sha256_hex hash;
    bool has_gap, may_get_more;
    /* The worker has the rest while `digest` runs. */
    struct cast cast;
    struct buf entries, text;
    struct sha256 *sum;
    int64_t bytes;
    bool is_at_end;
};

struct hasher {
    struct server *server;
    char *folder;
    struct view_watch *sessions;
    struct work_queue work_queue;
    struct work_item recall;
    struct strings recalled;
    struct tree debts; /* by session ID */
    struct debt *due;
    struct deferred next;
    struct reading reading;
    bool is_stopped;
};

static void read_next_recording(void *ctx);
static void read_page(struct hasher *hasher);

static void make_due(void *ctx) {
    struct debt *debt = ctx;
    timer_stop(&debt->retry);
    DL_APPEND(debt->hasher->due, debt);
    defer(&debt->hasher->next, read_next_recording, debt->hasher);
}

static void debt_free(void *ctx) {
    struct debt *debt = ctx;
    free(debt->id);
    free(debt->reminder_path);
    free(debt);
}

/* Without its reminder, a hash is lost only if the server also stops. */
static void write_reminder(void *ctx) {
    const struct debt *debt = ctx;
    mkdir(debt->hasher->folder, 0700);
    int fd = open(debt->reminder_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    fd_close(&fd);
}

static void remove_reminder(void *ctx) {
    unlink(((struct debt *)ctx)->reminder_path);
}

static void do_nothing(void *ctx) {
}

static void owe(struct hasher *hasher, const char *id) {
    struct debt *debt = tree_get(&hasher->debts, id);
    if (debt) {
        debt->has_ended_again = debt == hasher->reading.debt;
        if (timer_is_running(&debt->retry))
            make_due(debt);
        return;
    }
    debt = NEW(struct debt);
    *debt = (struct debt){hasher,
                          .id = xstrdup(id),
                          .reminder_path = xasprintf("%s/%s", hasher->folder, id),
                          .remind = {.work = write_reminder, .done = do_nothing, .ctx = debt},
                          .forget = {.work = remove_reminder, .done = debt_free, .ctx = debt},
                          .retry_ms = FIRST_RETRY_MS};
    tree_put(&hasher->debts, id, debt);
    work_queue_add(&hasher->work_queue, &debt->remind);
    make_due(debt);
}

static void reading_clear(struct reading *reading) {
    if (reading->sum)
        sha256_end(reading->sum);
    session_info_freep(&reading->info);
    buf_clear(&reading->entries);
    buf_clear(&reading->text);
    *reading = (struct reading){0};
}

static void end_reading(struct hasher *hasher, bool tries_again) {
    struct debt *debt = hasher->reading.debt;
    reading_clear(&hasher->reading);
    if (debt->has_ended_again) {
        debt->has_ended_again = false;
        make_due(debt);
    } else if (tries_again) {
        timer_start(&debt->retry, debt->retry_ms, make_due, debt);
        debt->retry_ms = MIN(2 * debt->retry_ms, MAX_RETRY_MS);
    } else {
        tree_remove(&hasher->debts, debt->id);
        work_queue_add(&hasher->work_queue, &debt->forget);
    }
    defer(&hasher->next, read_next_recording, hasher);
}

static bool awaits_parts(const struct reading *reading) {
    return reading->may_get_more && clock_now_ns() - reading->info->end_time_ns < PATIENCE_NS;
}

static void on_logged(void *ctx, const struct error *err) {
    struct hasher *hasher = ctx;
    struct reading *reading = &hasher->reading;
    if (!err)
        reading->debt->logged = reading->hash;
    end_reading(hasher, err || awaits_parts(reading));
}

static void log_hash(struct hasher *hasher) {
    struct reading *reading = &hasher->reading;
    reading->hash = sha256_end(TAKE(reading->sum));
    bool is_news = !reading->has_gap || !text_equal(reading->hash.text, reading->debt->logged.text);
    if (!reading->cast.offset || !is_news) {
        end_reading(hasher, awaits_parts(reading));
        return;
    }
    json_auto_t *more =
        json_pack("{ss sI sb}", "RecordingSHA256", reading->hash.text, "RecordingBytes",
                  (json_int_t)reading->bytes, "Complete", !reading->has_gap);
    reading->line = audit_write(
        hasher->server->audit, &(struct audit_event){"recording-hash", reading->info, .more = more},
        on_logged, hasher);
}

static void digest_page(void *ctx) {
    struct reading *reading = &((struct hasher *)ctx)->reading;
    reading->is_at_end =
        !reading->entries.len || cast_write_entries(&reading->cast, buf_span(&reading->entries),
                                                    CAST_PAGE_BYTES, &reading->text);
    sha256_add(reading->sum, buf_span(&reading->text));
    reading->bytes += (int64_t)reading->text.len;
    buf_clear(&reading->entries);
    buf_clear(&reading->text);
}

static void on_digested(void *ctx) {
    struct hasher *hasher = ctx;
    if (!hasher->is_stopped)
        (hasher->reading.is_at_end ? log_hash : read_page)(hasher);
}

/* The marker of a gap is left out: it says why the part is missing, and that changes. */
static void on_gathered(void *ctx, const struct gathered *gathered) {
    struct hasher *hasher = ctx;
    struct reading *reading = &hasher->reading;
    const struct excerpt *best = &gathered->best;
    reading->gather = NULL;
    if (gathered->is_busy) {
        end_reading(hasher, true);
        return;
    }
    if (!best->entries.len || best->name.first > reading->cast.offset) {
        reading->has_gap = true;
        reading->may_get_more |= gathered->obstacles.count > 0;
        reading->cast.offset = MAX(reading->cast.offset, best->name.first);
        cast_flush(&reading->cast, &reading->text);
    }
    buf_append(&reading->entries, buf_span(&best->entries));
    reading->digest = (struct work_item){.work = digest_page, .done = on_digested, .ctx = hasher};
    work_queue_add(&hasher->work_queue, &reading->digest);
}

static void read_page(struct hasher *hasher) {
    struct reading *reading = &hasher->reading;
    AUTO_FREE char *name = recording_name_of(reading->info);
    reading->gather = gather_start(hasher->server, READING_ACCOUNT, name, reading->cast.offset,
                                   &reading->info->keepers, on_gathered, hasher);
}

static void read_next_recording(void *ctx) {
    struct hasher *hasher = ctx;
    struct reading *reading = &hasher->reading;
    if (reading->debt || !hasher->due)
        return;
    reading->debt = hasher->due;
    DL_DELETE(hasher->due, reading->debt);
    const struct session_info *stored = view_session(hasher->server->view, reading->debt->id);
    if (!stored || session_is_live(stored)) {
        end_reading(hasher, false);
        return;
    }
    reading->info = session_info_for_store(stored);
    reading->sum = sha256_begin();
    cast_write_header(reading->info, &reading->text);
    read_page(hasher);
}

static void on_session_changed(void *ctx, const void *before, const void *after) {
    struct hasher *hasher = ctx;
    const struct session_info *old = before, *info = after;
    if (info && !session_is_live(info) && (!old || old->state != info->state) &&
        session_has_recording(info) && text_equal(info->keeper_id, hasher->server->id))
        owe(hasher, info->id);
}

static void list_reminders(void *ctx) {
    struct hasher *hasher = ctx;
    DIR *directory = opendir(hasher->folder);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (id_is_valid(entry->d_name))
            strings_add(&hasher->recalled, entry->d_name);
    closedir(directory);
}

static void on_recalled(void *ctx) {
    struct hasher *hasher = ctx;
    VEC_EACH (char, id, &hasher->recalled)
        if (!hasher->is_stopped)
            owe(hasher, id);
    strings_clear(&hasher->recalled);
}

struct hasher *hasher_start(struct server *server) {
    struct hasher *hasher = NEW(struct hasher);
    hasher->server = server;
    hasher->folder = xasprintf("%s/unhashed", server->config->store.data_dir);
    hasher->sessions = view_watch(server->view, &session_table, on_session_changed, hasher);
    hasher->recall = (struct work_item){.work = list_reminders, .done = on_recalled, .ctx = hasher};
    work_queue_add(&hasher->work_queue, &hasher->recall);
    return hasher;
}

static void on_drained(void *ctx) {
    struct hasher *hasher = ctx;
    reading_clear(&hasher->reading);
    tree_clear(&hasher->debts, debt_free);
    free(hasher->folder);
    free_later(hasher);
}

void hasher_stop(struct hasher *hasher) {
    hasher->is_stopped = true;
    view_watch_cancel(hasher->sessions);
    defer_cancel(&hasher->next);
    if (hasher->reading.gather)
        gather_cancel(hasher->reading.gather);
    audit_write_cancel(hasher->reading.line);
    TREE_EACH (each, &hasher->debts, "")
        timer_stop(&((struct debt *)each->value)->retry);
    work_queue_drain(&hasher->work_queue, on_drained, hasher);
}
