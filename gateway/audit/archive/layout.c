#include "gateway/audit/archive/layout.h"

#include "base/format.h"
#include "base/sha256.h"
#include "base/text.h"
#include "gateway/audit/recording/recorder.h"

#define ARCHIVED_RECORD_FORMAT 1
#define TIME_DIGITS 19
#define PLACE_DIGITS 8
#define MAX_PARSED_BYTES (8 * MAX_RECORD_BYTES)

char *folder_of_recording(const char *recording_name) {
    const char *dot = strchrnul(recording_name, '.');
    return xasprintf("%0*lld.%.*s", TIME_DIGITS, strtoll(dot + 1, NULL, 10),
                     (int)(dot - recording_name), recording_name);
}

char *recording_of_folder(const char *folder) {
    if (strspn(folder, "0123456789") != TIME_DIGITS || folder[TIME_DIGITS] != '.')
        return NULL;
    AUTO_FREE char *name =
        xasprintf("%s.%lld", folder + TIME_DIGITS + 1, strtoll(folder, NULL, 10));
    AUTO_FREE char *again = is_recording_name(name) ? folder_of_recording(name) : NULL;
    return again && text_equal(again, folder) ? TAKE(name) : NULL;
}

char *piece_name_format(struct piece piece) {
    AUTO_FREE char *file = segment_name_format(piece.file);
    return xasprintf("%s.%0*jd-%0*jd", file, PLACE_DIGITS, (intmax_t)piece.start, PLACE_DIGITS,
                     (intmax_t)piece.end);
}

bool piece_name_parse(const char *name, struct piece *piece) {
    const char *dot = strrchr(name, '.');
    if (!dot || strlen(dot) != 2 + 2 * PLACE_DIGITS)
        return false;
    AUTO_FREE char *file = xstrndup(name, (size_t)(dot - name));
    piece->start = strtoll(dot + 1, NULL, 10);
    piece->end = strtoll(dot + 2 + PLACE_DIGITS, NULL, 10);
    if (!segment_name_parse(file, &piece->file) || piece->start < 0 || piece->end <= piece->start ||
        piece->start % PIECE_STEP_BYTES ||
        piece->end > (int64_t)(SEGMENT_HEADER_BYTES + SEGMENT_MAX_BYTES))
        return false;
    AUTO_FREE char *again = piece_name_format(*piece);
    return text_equal(again, name);
}

enum record_stage record_stage_of(const struct session_info *info) {
    return session_is_live(info)         ? STAGE_LIVE
           : info->state == SESSION_LOST ? STAGE_LOST
                                         : STAGE_ENDED;
}

const char *record_file_name(enum record_stage stage) {
    static const char *const names[] = {"", "live.json", "lost.json", "ended.json"};
    return names[stage];
}

char *writer_tag(const char *server_name) {
    return xstrndup(sha256_of(span_of_text(server_name)).text, WRITER_TAG_DIGITS);
}

char *record_name_format(const char *tag, enum record_stage stage) {
    return xasprintf("%s.%s", tag, record_file_name(stage));
}

enum record_stage record_name_parse(const char *name) {
    if (strspn(name, "0123456789abcdef") != WRITER_TAG_DIGITS || name[WRITER_TAG_DIGITS] != '.')
        return STAGE_NONE;
    enum record_stage stage = STAGE_ENDED;
    while (stage && !text_equal(name + WRITER_TAG_DIGITS + 1, record_file_name(stage)))
        stage--;
    return stage;
}

char *archived_record_encode(const struct session_info *info) {
    json_auto_t *fields = record_encode(&session_info_type, info);
    json_object_del(fields, "HomeSecret");
    json_object_del(fields, "Counted");
    json_object_set_new(fields, "Format", json_integer(ARCHIVED_RECORD_FORMAT));
    return json_dumps(fields, JSON_COMPACT);
}

struct session_info *archived_record_decode(struct span text, const char *recording_name,
                                            struct error *err) {
    json_auto_t *fields = json_parsed_size(text) > MAX_PARSED_BYTES
                              ? NULL
                              : json_loadb((const char *)text.data, text.len, 0, NULL);
    if (!json_is_object(fields)) {
        error_set(err, ERR_INVALID, "it is damaged");
        return NULL;
    }
    if (format_check(json_int_at(fields, "Format"), ARCHIVED_RECORD_FORMAT, err) < 0)
        return NULL;
    CLEANUP(session_info_freep)
    struct session_info *read = record_decode(&session_info_type, fields, err);
    if (!read)
        return NULL;
    AUTO_FREE char *name = recording_name_of(read);
    if (!text_equal(name, recording_name)) {
        error_set(err, ERR_INVALID, "it is another session's");
        return NULL;
    }
    struct session_info *info = session_info_for_store(read);
    info->stamp = (struct stamp){0}; /* of a store that may not be this one */
    strings_clear(&info->attached);
    if (session_is_live(info)) {
        info->state = SESSION_LOST;
        text_replace(&info->cause, "the archive does not have its end");
    }
    return info;
}
