#include "gateway/audit/archive/upload.h"

#include <ctype.h>
#include <dirent.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "gateway/audit/recording/disk.h"
#include "gateway/audit/recording/recorder.h"

/* So that one large recording holds up neither the others nor the audit log. */
#define MAX_FILES_IN_TURN 8

static int put(struct uploader *uploader, const char *key, struct span content, struct error *err) {
    if (s3_put_once(&uploader->s3, key, content, err) < 0)
        return -1;
    uploader->written_objects++;
    return 0;
}

static int upload_lines(struct uploader *uploader, struct spool *spool, const char *path,
                        struct error *err) {
    AUTO_FREE char *server = xstrdup(uploader->server_name);
    for (char *at = server; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '-' && (*at != '.' || at == server))
            *at = '_';
    AUTO_FREE char *key = xasprintf("audit/%s/%s", server, basename(path));
    AUTO_BUF struct buf lines = {0};
    if (file_read(path, SPOOL_MAX_FILE_BYTES, &lines, err) < 0 ||
        (lines.len && put(uploader, key, buf_span(&lines), err) < 0))
        return -1;
    spool_remove(spool, path, lines.len);
    return 0;
}

/* Adds the paths that fail for a cause of their own to `refused`, and passes over those in it. */
static int upload_sealed(struct uploader *uploader, struct spool *spool, struct strings *refused,
                         struct error *err) {
    CLEANUP(strings_clear) struct strings paths = {0};
    if (spool_list_sealed(spool, &paths, err) < 0)
        return -1;
    VEC_EACH (char, path, &paths) {
        struct error failure;
        if (strings_contain(refused, path) || upload_lines(uploader, spool, path, &failure) == 0)
            continue;
        *err = failure;
        if (failure.code == ERR_UNAVAILABLE)
            return -1;
        strings_add(refused, path);
    }
    return 0;
}

/* Seals only once the archive has answered for the older files, so an outage makes few. */
int upload_audit_log(struct uploader *uploader, struct spool *spool, struct error *err) {
    CLEANUP(strings_clear) struct strings refused = {0};
    if (upload_sealed(uploader, spool, &refused, err) < 0 || spool_seal(spool, err) < 0 ||
        upload_sealed(uploader, spool, &refused, err) < 0)
        return -1;
    return refused.count ? -1 : 0;
}

bool upload_has_folder(const struct uploader *uploader, const char *name) {
    AUTO_FREE char *folder = xasprintf("%s/%s", uploader->root, name);
    return access(folder, F_OK) == 0 || errno != ENOENT;
}

int upload_save_record(const struct uploader *uploader, const struct session_info *info,
                       struct error *err) {
    AUTO_FREE char *name = recording_name_of(info);
    AUTO_FREE char *path =
        xasprintf("%s/%s/%s", uploader->root, name, record_file_name(record_stage_of(info)));
    if (!upload_has_folder(uploader, name) || access(path, F_OK) == 0)
        return 0;
    AUTO_FREE char *text = archived_record_encode(info);
    return file_replace(path, span_of_text(text), 0600, err);
}

/* One recording's turn. */
struct turn_of_recording {
    struct uploader *uploader;
    char *on_disk, *in_archive; /* its folders */
    struct strings copied;      /* paths, and how long each was */
    int64_t lengths[MAX_FILES_IN_TURN + STAGE_ENDED];
};

static int put_part(struct turn_of_recording *turn, const char *name, const char *path,
                    struct span file, int64_t start, struct error *err) {
    AUTO_FREE char *key = xasprintf(RECORDINGS_FOLDER "%s/%s", turn->in_archive, name);
    int64_t length = (int64_t)file.len;
    span_take(&file, (size_t)start);
    if (file.len && put(turn->uploader, key, file, err) < 0)
        return -1;
    turn->lengths[turn->copied.count] = length;
    strings_add(&turn->copied, path);
    return 0;
}

static int copy_record(struct turn_of_recording *turn, enum record_stage stage, struct error *err) {
    AUTO_FREE char *path = xasprintf("%s/%s", turn->on_disk, record_file_name(stage));
    if (disk_is_archived(path))
        return 0;
    AUTO_FREE char *tag = writer_tag(turn->uploader->server_name);
    AUTO_FREE char *name = record_name_format(tag, stage);
    AUTO_BUF struct buf text = {0};
    if (file_read(path, MAX_RECORD_BYTES, &text, err) < 0)
        return -1;
    return put_part(turn, name, path, buf_span(&text), 0, err);
}

static int copy_file(struct turn_of_recording *turn, struct segment_name file, const char *path,
                     struct error *err) {
    AUTO_BUF struct buf bytes = {0};
    if (file_read(path, SEGMENT_HEADER_BYTES + SEGMENT_MAX_BYTES, &bytes, err) < 0)
        return -1;
    int64_t start = disk_archived_bytes(path) / PIECE_STEP_BYTES * PIECE_STEP_BYTES;
    AUTO_FREE char *name = piece_name_format((struct piece){file, start, (int64_t)bytes.len});
    return put_part(turn, name, path, buf_span(&bytes), start, err);
}

/* Returns 1 if files are left for another turn. */
static int copy_all(struct turn_of_recording *turn, struct error *err) {
    struct segment_names files = {0};
    if (copy_record(turn, STAGE_LIVE, err) < 0 || disk_list_names(turn->on_disk, &files, err) < 0)
        return -1;
    AUTO_FREE struct segment_name *names = files.items;
    for (size_t i = 0, count = 0; i < files.count; i++) {
        AUTO_FREE char *path = disk_path(turn->on_disk, names[i]);
        if (disk_is_archived(path))
            continue;
        if (count++ == MAX_FILES_IN_TURN)
            return 1;
        if (copy_file(turn, names[i], path, err) < 0)
            return -1;
    }
    return copy_record(turn, STAGE_LOST, err) < 0 ? -1 : copy_record(turn, STAGE_ENDED, err);
}

/* Other servers look for these, in place of listing everything. Files count as archived only
 * afterwards, so a crash cannot leave a change untold. */
static int announce(struct turn_of_recording *turn, struct error *err) {
    AUTO_FREE char *key =
        xasprintf(CHANGES_FOLDER "%019jd-%s", (intmax_t)clock_now_ns(), turn->in_archive);
    if (put(turn->uploader, key, span_of_text("\n"), err) < 0)
        return -1;
    for (size_t i = 0; i < turn->copied.count; i++)
        if (disk_mark_archived(turn->copied.items[i], turn->lengths[i], err) < 0)
            return -1;
    return 0;
}

int upload_recording(struct uploader *uploader, const char *name, struct error *err) {
    AUTO_FREE char *on_disk = xasprintf("%s/%s", uploader->root, name);
    AUTO_FREE char *in_archive = folder_of_recording(name);
    struct turn_of_recording turn = {uploader, on_disk, .in_archive = in_archive};
    int result = copy_all(&turn, err);
    if (turn.copied.count && (result >= 0 || err->code != ERR_UNAVAILABLE) &&
        announce(&turn, err) < 0)
        result = -1;
    strings_clear(&turn.copied);
    return result;
}

static void note_unarchived(void *is_owed, const char *folder, struct segment_name name) {
    AUTO_FREE char *path = disk_path(folder, name);
    *(bool *)is_owed |= !disk_is_archived(path);
}

int upload_survey(const struct uploader *uploader, struct strings *names, struct error *err) {
    DIR *directory = opendir(uploader->root);
    if (!directory)
        return error_errno(err, "list the recordings");
    for (const struct dirent *each;
         !*uploader->s3.fetcher.is_cancelled && (each = readdir(directory));) {
        if (!is_recording_name(each->d_name))
            continue;
        AUTO_FREE char *folder = xasprintf("%s/%s", uploader->root, each->d_name);
        AUTO_FREE char *end = xasprintf("%s/%s", folder, record_file_name(STAGE_ENDED));
        bool is_owed = !disk_archived_bytes(end);
        struct error unlisted;
        if (is_owed || disk_list(folder, note_unarchived, &is_owed, &unlisted) < 0 || is_owed)
            strings_add(names, each->d_name);
    }
    closedir(directory);
    return 0;
}
