#include "gateway/audit/archive/archive.h"

#include "base/log.h"
#include "base/quota.h"
#include "base/text.h"
#include "gateway/audit/log.h"
#include "gateway/audit/recording/work_queue.h"
#include "gateway/audit/search/database.h"
#include "store/tables.h"

#define POLL_MS 5000
#define MAX_WAITING_READS 32

struct archive {
    struct bucket bucket;
    struct spool *spool;
    struct copier *copier;

    struct tree findings; /* by the recording's name; each has a record */
    struct tree sessions;
    bool is_complete, has_left_out;
    atomic_bool is_unreadable;
    uint64_t quiet_until_ms;
    void (*on_changed)(void *ctx, const char *name);
    void *observer;
    struct timer poll;
    struct work_queue scans;
    struct work_item scan;
    /* The worker has these three while `scan` runs. */
    struct follower follower;
    struct vec found;
    struct error scan_failure;

    struct work_queue reads;
    struct quota waiting_reads;
    struct downloader downloader;

    atomic_bool is_closing;
    size_t open_parts;
    callback_fn *closed;
    void *ctx;
};

/* The archived sessions. */

static void finding_free(void *ctx) {
    struct finding *finding = ctx;
    session_info_freep(&finding->info);
    strings_clear(&finding->finished);
    free(finding->name);
    free(finding);
}

static char *key_by_start(const char *name) {
    return xasprintf(SESSIONS_BY_START "%019jd/%.*s", (intmax_t)start_time_of(name),
                     (int)strcspn(name, "."), name);
}

/* Of several sessions with one ID, the first keeps it. */
static void take_finding(struct archive *archive, struct finding *finding) {
    AUTO_FREE char *by_start = key_by_start(finding->name);
    AUTO_FREE char *id = xstrndup(finding->name, strcspn(finding->name, "."));
    AUTO_FREE char *by_id = xasprintf("%s/%s", session_table.name, id);
    struct finding *old = tree_remove(&archive->findings, finding->name);
    if (old)
        finding_free(old);
    tree_remove(&archive->sessions, by_start);
    tree_remove(&archive->sessions, by_id);
    if (finding->info) {
        tree_put(&archive->findings, finding->name, finding);
        tree_put(&archive->sessions, by_start, finding->info);
    }
    const struct tree_node *first = tree_first(&archive->findings, id, "");
    if (first)
        tree_put(&archive->sessions, by_id, ((struct finding *)first->value)->info);
    if (archive->on_changed)
        archive->on_changed(archive->observer, finding->name);
    if (!finding->info)
        finding_free(finding);
}

static void run_scan(void *ctx) {
    struct archive *archive = ctx;
    struct error err;
    archive->scan_failure =
        follower_step(&archive->follower, &archive->found, &err) < 0 ? err : (struct error){0};
}

static void start_scan(void *ctx) {
    struct archive *archive = ctx;
    work_queue_add(&archive->scans, &archive->scan);
}

static void end_scan(void *ctx) {
    struct archive *archive = ctx;
    bool has_failed = archive->scan_failure.code, has_more = archive->follower.stale.count;
    archive->is_unreadable = has_failed;
    VEC_EACH (struct finding, finding, &archive->found)
        take_finding(archive, finding);
    vec_clear(&archive->found);
    if (archive->is_closing)
        return;
    if (has_failed && log_is_due(&archive->quiet_until_ms))
        log_error("archive: cannot read it: %s", archive->scan_failure.message);
    if (!archive->is_complete && archive->follower.has_listed && !has_more) {
        archive->is_complete = true;
        log_info("archive: it has %zu recordings", archive->findings.count);
    }
    archive->has_left_out = archive->follower.has_left_out;
    timer_start(&archive->poll, has_more && !has_failed ? 0 : POLL_MS, start_scan, archive);
}

const struct tree *archive_sessions(const struct archive *archive) {
    return archive ? &archive->sessions : NULL;
}

bool archive_has_session(const struct archive *archive, const char *id) {
    return archive && tree_first(&archive->findings, id, "");
}

const struct session_info *session_of_recording(const struct server *server, const char *name) {
    AUTO_FREE char *key = key_by_start(name);
    const struct session_info *info = view_get(server->view, "%s", key);
    return info || !server->archive ? info : tree_get(&server->archive->sessions, key);
}

bool archive_has_part(const struct archive *archive, const char *recording_name,
                      const char *server_name) {
    const struct finding *finding = archive ? tree_get(&archive->findings, recording_name) : NULL;
    AUTO_FREE char *tag = finding ? writer_tag(server_name) : NULL;
    return finding && strings_contain(&finding->finished, tag);
}

const char *archive_shortfall(const struct archive *archive) {
    if (!archive)
        return NULL;
    if (archive->is_unreadable)
        return "it cannot read the archive";
    if (!archive->is_complete)
        return "it is still reading the archive";
    return archive->has_left_out ? "it leaves out the archive's oldest recordings" : NULL;
}

void archive_observe(struct archive *archive, void (*on_changed)(void *ctx, const char *name),
                     void *ctx) {
    if (!archive)
        return;
    archive->on_changed = on_changed;
    archive->observer = ctx;
}

struct holding archive_holding(struct archive *archive, const char *recording_name) {
    return archive ? follower_holding(&archive->follower, recording_name) : (struct holding){0};
}

const struct bucket *archive_bucket(const struct archive *archive) {
    return archive && !archive->is_unreadable ? &archive->bucket : NULL;
}

/* Reading recordings. */

struct archive_read {
    struct work_item job;
    struct archive *archive;
    struct charge charge;
    char *name;
    int64_t from;
    struct excerpt excerpt;
    atomic_bool is_cancelled;
    excerpt_fn *done;
    void *ctx;
};

static void run_read(void *ctx) {
    struct archive_read *read = ctx;
    struct downloader *downloader = &read->archive->downloader;
    downloader->s3.fetcher.is_cancelled = &read->is_cancelled;
    download_excerpt(downloader, read->name, read->from, &read->excerpt);
}

static void end_read(void *ctx) {
    struct archive_read *read = ctx;
    charge_release(&read->charge);
    if (!read->is_cancelled)
        read->done(read->ctx, &read->excerpt);
    buf_clear(&read->excerpt.entries);
    free(read->name);
    free(read);
}

struct archive_read *archive_read(struct archive *archive, const char *account,
                                  const char *recording_name, int64_t from, excerpt_fn *done,
                                  void *ctx) {
    struct error ignored;
    if (quota_check(&archive->waiting_reads, account, 1, &ignored) < 0)
        return NULL;
    struct archive_read *read = NEW(struct archive_read);
    *read = (struct archive_read){.job = {.work = run_read, .done = end_read, .ctx = read},
                                  .archive = archive,
                                  .name = xstrdup(recording_name),
                                  .from = from,
                                  .done = done,
                                  .ctx = ctx};
    charge_set(&read->charge, &archive->waiting_reads, account, 1);
    work_queue_add(&archive->reads, &read->job);
    return read;
}

void archive_read_cancel(struct archive_read *read) {
    if (!read)
        return;
    read->is_cancelled = true;
    if (work_queue_withdraw(&read->archive->reads, &read->job))
        end_read(read);
}

/* The whole. */

void archive_note_written(struct archive *archive, const char *recording_name) {
    if (archive)
        copier_note_written(archive->copier, recording_name);
}

struct copier_status archive_status(const struct archive *archive) {
    if (!archive)
        return (struct copier_status){0};
    struct copier_status status = copier_status(archive->copier);
    status.is_failing |= archive->is_unreadable;
    return status;
}

int archive_open(struct server *server, struct error *err) {
    const struct server_config *config = server->config;
    if (!config->recording.archive_url)
        return 0;
    CLEANUP(bucket_deinit) struct bucket bucket = {0};
    struct spool *spool = NULL;
    if (bucket_init(&bucket, config->recording.archive_url, err) < 0 ||
        !(spool = spool_open(config->store.data_dir, config->audit_file, err)))
        return error_wrap(err, "recording.archive");
    struct archive *archive = server->archive = NEW(struct archive);
    archive->bucket = bucket;
    bucket = (struct bucket){0};
    archive->spool = spool;
    audit_copy_to(server->audit, spool);
    archive->copier = copier_start(server, &archive->bucket, spool);
    archive->scans = archive->reads = (struct work_queue){.is_in_background = true};
    archive->waiting_reads = (struct quota){"reads of the archive", .capacity = MAX_WAITING_READS};
    archive->downloader.s3.bucket = &archive->bucket;
    archive->follower.s3 = (struct s3){&archive->bucket, {.is_cancelled = &archive->is_closing}};
    follower_init(&archive->follower);
    archive->scan = (struct work_item){.work = run_scan, .done = end_scan, .ctx = archive};
    start_scan(archive);
    return 0;
}

static void on_part_closed(void *ctx) {
    struct archive *archive = ctx;
    if (--archive->open_parts)
        return;
    tree_clear(&archive->sessions, NULL);
    tree_clear(&archive->findings, finding_free);
    follower_deinit(&archive->follower);
    downloader_deinit(&archive->downloader);
    quota_deinit(&archive->waiting_reads);
    spool_close(archive->spool);
    bucket_deinit(&archive->bucket);
    free_later(archive);
    archive->closed(archive->ctx);
}

void archive_close(struct archive *archive, callback_fn *done, void *ctx) {
    archive->is_closing = true;
    archive->closed = done;
    archive->ctx = ctx;
    archive->open_parts = 3;
    timer_stop(&archive->poll);
    copier_stop(archive->copier, on_part_closed, archive);
    work_queue_drain(&archive->scans, on_part_closed, archive);
    work_queue_drain(&archive->reads, on_part_closed, archive);
}
