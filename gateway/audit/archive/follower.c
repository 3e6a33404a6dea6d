#include "gateway/audit/archive/follower.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_RECORDINGS 200000
#define MAX_RECORDS_BYTES (512 * (int64_t)MIB)
#define MAX_OBJECTS 50000000
#define MAX_CHANGES 100000
#define MAX_WRITERS 16
#define MAX_IN_STEP 64
/* A change is dated by its writer's clock, and before it is stored. */
#define OVERLAP_NS (2 * MINUTE_NS)
/* Finds what others have deleted, and the changes of a writer whose clock is far behind. */
#define LISTING_INTERVAL_NS HOUR_NS

struct listed {
    struct holding holding;
    char *record; /* the name of the latest, or NULL */
    struct strings finished;
    int64_t listing;      /* the last that showed it */
    int64_t record_bytes; /* of the one that was reported */
};

/* Sums up keys, which come folder by folder. */
struct tally {
    struct follower *follower;
    char *folder;
    struct listed *listed;
    struct piece last; /* `end` is how far its file goes */
};

static void listed_free(void *ctx) {
    struct listed *listed = ctx;
    if (!listed)
        return;
    free(listed->record);
    strings_clear(&listed->finished);
    free(listed);
}

static void forget(struct follower *follower, const char *key) {
    AUTO_FREE char *folder = xstrdup(key);
    uv_mutex_lock(&follower->lock);
    struct listed *listed = tree_remove(&follower->listed, folder);
    uv_mutex_unlock(&follower->lock);
    if (listed->record_bytes)
        tree_put(&follower->stale, folder, follower);
    else
        tree_remove(&follower->stale, folder);
    follower->record_bytes -= listed->record_bytes;
    listed_free(listed);
}

static void end_folder(struct tally *tally) {
    struct follower *follower = tally->follower;
    AUTO_FREE char *folder = TAKE(tally->folder);
    struct listed *listed = TAKE(tally->listed);
    if (!listed || !listed->record) {
        listed_free(listed);
        return;
    }
    listed->listing = follower->listings;
    uv_mutex_lock(&follower->lock);
    struct listed *old = tree_put(&follower->listed, folder, listed);
    uv_mutex_unlock(&follower->lock);
    listed->record_bytes = old ? old->record_bytes : 0;
    if (!old || old->holding.bytes != listed->holding.bytes ||
        old->finished.count != listed->finished.count || !text_equal(old->record, listed->record))
        tree_put(&follower->stale, folder, follower);
    listed_free(old);
    if (follower->listed.count > MAX_RECORDINGS) {
        follower->has_left_out = true;
        forget(follower, tree_first(&follower->listed, "", "")->key);
    }
}

static void count_object(void *ctx, const char *name) {
    struct tally *tally = ctx;
    struct listed *listed = tally->listed;
    enum record_stage stage = record_name_parse(name);
    struct piece piece;
    if (stage > (listed->record ? record_name_parse(listed->record) : STAGE_NONE))
        text_replace(&listed->record, name);
    if (stage > STAGE_LIVE && listed->finished.count < MAX_WRITERS)
        strings_adopt(&listed->finished, xstrndup(name, WRITER_TAG_DIGITS));
    if (!piece_name_parse(name, &piece))
        return;
    bool is_new_segment =
        !listed->holding.bytes || piece.file.began_ns != tally->last.file.began_ns;
    if (is_new_segment || piece.file.first != tally->last.file.first)
        tally->last = (struct piece){piece.file, .end = 0};
    listed->holding.segments += is_new_segment;
    listed->holding.bytes += MAX(piece.end - tally->last.end, 0);
    tally->last.end = MAX(tally->last.end, piece.end);
}

static void count_key(void *ctx, const char *key) {
    struct tally *tally = ctx;
    const char *slash = strchrnul(key, '/');
    AUTO_FREE char *folder = xstrndup(key, (size_t)(slash - key));
    if (!tally->folder || !text_equal(tally->folder, folder)) {
        end_folder(tally);
        AUTO_FREE char *name = recording_of_folder(folder);
        tally->listed = name ? NEW(struct listed) : NULL;
        tally->folder = TAKE(folder);
    }
    if (tally->listed && *slash)
        count_object(tally, slash + 1);
}

static int end_tally(struct tally *tally, int result) {
    if (result < 0)
        listed_free(TAKE(tally->listed));
    end_folder(tally);
    return result;
}

static int list_all(struct follower *follower, struct error *err) {
    struct tally tally = {.follower = follower};
    int64_t began_ns = clock_now_ns();
    follower->listings++;
    if (end_tally(&tally, s3_list(&follower->s3, RECORDINGS_FOLDER, "", MAX_OBJECTS, count_key,
                                  &tally, err)) < 0)
        return -1;
    CLEANUP(strings_clear) struct strings gone = {0};
    TREE_EACH (each, &follower->listed, "")
        if (((const struct listed *)each->value)->listing != follower->listings)
            strings_add(&gone, each->key);
    VEC_EACH (char, folder, &gone)
        forget(follower, folder);
    uv_mutex_lock(&follower->lock);
    follower->has_listed = true;
    uv_mutex_unlock(&follower->lock);
    follower->polled_ns = began_ns;
    follower->next_listing_ns = uv_hrtime() + LISTING_INTERVAL_NS;
    return 0;
}

static int list_folder(struct follower *follower, const char *folder, struct error *err) {
    AUTO_FREE char *prefix = xasprintf(RECORDINGS_FOLDER "%s/", folder);
    struct tally tally = {follower, xstrdup(folder), .listed = NEW(struct listed)};
    int result = end_tally(&tally, s3_list(&follower->s3, prefix, "", MAX_OBJECTS_OF_RECORDING,
                                           count_object, &tally, err));
    return result < 0 && err->code != ERR_TOO_LARGE ? -1 : 0;
}

struct poll {
    const struct tree *seen_before;
    struct tree seen, folders; /* sets */
};

static void note_change(void *ctx, const char *change) {
    struct poll *poll = ctx;
    const char *dash = strchr(change, '-');
    AUTO_FREE char *name = dash ? recording_of_folder(dash + 1) : NULL;
    if (!name)
        return;
    tree_put(&poll->seen, change, poll);
    if (!tree_get(poll->seen_before, change))
        tree_put(&poll->folders, dash + 1, poll);
}

static int list_changes(struct follower *follower, struct error *err) {
    struct poll poll = {.seen_before = &follower->seen_changes};
    int64_t began_ns = clock_now_ns();
    AUTO_FREE char *after =
        xasprintf("%019jd", (intmax_t)(MIN(follower->polled_ns, began_ns) - OVERLAP_NS));
    int result =
        s3_list(&follower->s3, CHANGES_FOLDER, after, MAX_CHANGES, note_change, &poll, err);
    if (result < 0 && err->code == ERR_TOO_LARGE)
        follower->next_listing_ns = 0;
    TREE_EACH (each, &poll.folders, "")
        if (result == 0)
            result = list_folder(follower, each->key, err);
    tree_clear(&poll.folders, NULL);
    tree_clear(result < 0 ? &poll.seen : &follower->seen_changes, NULL);
    if (result < 0)
        return -1;
    follower->seen_changes = poll.seen;
    follower->polled_ns = began_ns;
    return 0;
}

/* Fails only if the archive does. */
static int read_record(struct follower *follower, const char *folder, struct listed *listed,
                       struct finding *finding, struct error *err) {
    AUTO_FREE char *key = xasprintf(RECORDINGS_FOLDER "%s/%s", folder, listed->record);
    AUTO_BUF struct buf text = {0};
    if (!listed->record_bytes && follower->record_bytes > MAX_RECORDS_BYTES) {
        follower->has_left_out = true;
        return 0;
    }
    if (s3_get(&follower->s3, key, MAX_RECORD_BYTES, &text, err) == 0)
        finding->info = archived_record_decode(buf_span(&text), finding->name, err);
    else if (err->code != ERR_INVALID)
        return -1;
    if (!finding->info) {
        log_warn("archive: passing over %s: %s", key, err->message);
        return 0;
    }
    follower->record_bytes += (int64_t)text.len - listed->record_bytes;
    listed->record_bytes = (int64_t)text.len;
    VEC_EACH (char, tag, &listed->finished)
        strings_add(&finding->finished, tag);
    return 0;
}

int follower_step(struct follower *follower, struct vec *findings, struct error *err) {
    if (!follower->stale.count &&
        (uv_hrtime() >= follower->next_listing_ns ? list_all : list_changes)(follower, err) < 0)
        return -1;
    while (follower->stale.count && findings->count < MAX_IN_STEP) {
        AUTO_FREE char *folder = xstrdup(tree_last(&follower->stale, "", "")->key); /* the newest */
        struct listed *listed = tree_get(&follower->listed, folder);
        AUTO_FREE struct finding *finding = NEW(struct finding);
        finding->name = recording_of_folder(folder);
        if (listed && read_record(follower, folder, listed, finding, err) < 0) {
            free(finding->name);
            return -1;
        }
        tree_remove(&follower->stale, folder);
        vec_push(findings, TAKE(finding));
    }
    return 0;
}

struct holding follower_holding(struct follower *follower, const char *recording_name) {
    AUTO_FREE char *folder = folder_of_recording(recording_name);
    uv_mutex_lock(&follower->lock);
    const struct listed *listed = tree_get(&follower->listed, folder);
    struct holding holding =
        listed ? listed->holding : (struct holding){.bytes = follower->has_listed ? 0 : -1};
    uv_mutex_unlock(&follower->lock);
    return holding;
}

void follower_init(struct follower *follower) {
    if (uv_mutex_init(&follower->lock) < 0)
        abort();
}

void follower_deinit(struct follower *follower) {
    fetcher_deinit(&follower->s3.fetcher);
    uv_mutex_destroy(&follower->lock);
    tree_clear(&follower->listed, listed_free);
    tree_clear(&follower->stale, NULL);
    tree_clear(&follower->seen_changes, NULL);
}
