#include "store/snapshot_check.h"

#include "auth/token.h"
#include "base/format.h"
#include "base/text.h"

char *snapshot_checksum(const json_t *state) {
    AUTO_FREE char *text = json_dumps(state, JSON_COMPACT);
    return secret_hash(text ? text : "");
}

int snapshot_verify(const json_t *document, struct error *err) {
    int64_t format = json_int_at(document, "Format");
    const json_t *state = json_object_get(document, "State");
    if (format_check(format, SNAPSHOT_FORMAT, err) < 0)
        return -1;
    if (format != SNAPSHOT_FORMAT || !json_is_array(json_object_get(state, "Records")))
        return error_set(err, ERR_INVALID, "not a snapshot of orch");
    AUTO_FREE char *sum = snapshot_checksum(state);
    if (!text_equal(sum, json_text_at(document, "SHA256")))
        return error_set(err, ERR_INVALID, "the snapshot is damaged: its checksum does not match");
    return 0;
}
