#include "model/exec/session.h"

#include "base/text.h"

#define MAX_STORED_COMMAND_BYTES (4 * KIB)
#define MAX_STORED_ARGUMENTS 256

static const char *const state_names[] = {"running", "reconnecting", "detached",
                                          "ended",   "lost",         NULL};
static const char *const ending_names[] = {"",      "exited", "left",    "task", "limit",
                                           "other", "killed", "revoked", "lost", NULL};
static const char *const mode_names[] = {"own", "write", "watch", NULL};

static const struct field count_fields[] = {
    FIELD(recording_count, entries, "Entries", FIELD_INT),
    FIELD(recording_count, bytes[DIRECTION_IN], "In", FIELD_INT),
    FIELD(recording_count, bytes[DIRECTION_OUT], "Out", FIELD_INT),
};
static const struct record_type count_type = RECORD_TYPE(recording_count, count_fields);

static const struct field info_fields[] = {
    FIELD(session_info, id, "ID", FIELD_STRING),
    FIELD(session_info, accessor_id, "AccessorID", FIELD_STRING),
    FIELD(session_info, token_name, "TokenName", FIELD_STRING),
    FIELD(session_info, person, "Person", FIELD_STRING),
    FIELD(session_info, person_name, "PersonName", FIELD_STRING),
    FIELD(session_info, access_request_id, "AccessRequestID", FIELD_STRING),
    FIELD(session_info, peer, "Peer", FIELD_STRING),
    FIELD(session_info, source, "Source", FIELD_STRING),
    FIELD(session_info, reason, "Reason", FIELD_STRING),
    FIELD(session_info, region, "Region", FIELD_STRING),
    FIELD(session_info, namespace, "Namespace", FIELD_STRING),
    FIELD(session_info, job_id, "JobID", FIELD_STRING),
    FIELD(session_info, alloc_id, "AllocID", FIELD_STRING),
    FIELD(session_info, alloc_name, "AllocName", FIELD_STRING),
    FIELD(session_info, task, "Task", FIELD_STRING),
    FIELD(session_info, node_id, "NodeID", FIELD_STRING),
    FIELD(session_info, node_name, "NodeName", FIELD_STRING),
    FIELD(session_info, kind, "Kind", FIELD_ENUM, .names = exec_kind_names),
    FIELD(session_info, command, "Command", FIELD_STRINGS),
    FIELD(session_info, action, "Action", FIELD_STRING),
    FIELD(session_info, user, "User", FIELD_STRING),
    FIELD(session_info, term, "Term", FIELD_STRING),
    FIELD(session_info, rows, "Rows", FIELD_INT),
    FIELD(session_info, columns, "Columns", FIELD_INT),
    FIELD(session_info, tty, "Tty", FIELD_BOOL),
    FIELD(session_info, has_toolbox, "Toolbox", FIELD_BOOL),
    FIELD(session_info, is_plain, "Plain", FIELD_BOOL),
    FIELD(session_info, reaches_host, "ReachesHost", FIELD_BOOL),
    FIELD(session_info, may_reach_host, "MayReachHost", FIELD_BOOL),
    FIELD(session_info, is_by_orch_rights, "ByOrchRights", FIELD_BOOL),
    FIELD(session_info, is_in_nomad, "InNomad", FIELD_BOOL),
    FIELD(session_info, has_shim, "Shim", FIELD_BOOL),
    FIELD(session_info, has_companion, "Companion", FIELD_BOOL),
    FIELD(session_info, home_secret, "HomeSecret", FIELD_STRING),
    FIELD(session_info, caveat, "Caveat", FIELD_STRING),
    FIELD(session_info, is_unverified, "Unverified", FIELD_BOOL),
    FIELD(session_info, records_output, "Recorded", FIELD_BOOL),
    FIELD(session_info, records_input, "InputRecorded", FIELD_BOOL),
    FIELD(session_info, must_record, "MustRecord", FIELD_BOOL),
    FIELD(session_info, record_limit, "RecordLimit", FIELD_INT),
    FIELD(session_info, start_time_ns, "StartTime", FIELD_TIME),
    FIELD(session_info, state, "State", FIELD_ENUM, .names = state_names),
    FIELD(session_info, attached, "Attached", FIELD_STRINGS),
    FIELD(session_info, end_time_ns, "EndTime", FIELD_TIME),
    FIELD(session_info, retained_since_ns, "RetainedSince", FIELD_INT),
    FIELD(session_info, bytes_in, "BytesIn", FIELD_INT),
    FIELD(session_info, bytes_out, "BytesOut", FIELD_INT),
    FIELD(session_info, exit_code, "ExitCode", FIELD_INT, .initial = NO_EXIT_CODE),
    FIELD(session_info, cause, "Cause", FIELD_STRING),
    FIELD(session_info, ending, "Ending", FIELD_ENUM, .names = ending_names),
    FIELD(session_info, recording_error, "RecordingError", FIELD_STRING),
    FIELD(session_info, recording_cuts, "RecordingCuts", FIELD_STRINGS),
    FIELD(session_info, counted, "Counted", FIELD_RECORD, .type = &count_type),
    FIELD(session_info, keeper_id, "KeeperID", FIELD_STRING),
    FIELD(session_info, keepers, "Keepers", FIELD_STRINGS),
    FIELD(session_info, kill_cause, "KillCause", FIELD_STRING),
    STAMP_FIELDS(session_info),
};
const struct record_type session_info_type = RECORD_TYPE(session_info, info_fields);

static const struct field terms_fields[] = {
    FIELD(session_terms, resume_grace_ns, "ResumeGrace", FIELD_DURATION),
    FIELD(session_terms, detach_grace_ns, "DetachGrace", FIELD_DURATION),
    FIELD(session_terms, idle_timeout_ns, "IdleTimeout", FIELD_DURATION),
    FIELD(session_terms, max_duration_ns, "MaxDuration", FIELD_DURATION),
};
const struct record_type session_terms_type = RECORD_TYPE(session_terms, terms_fields);

static const struct field participant_fields[] = {
    FIELD(participant, mode, "Mode", FIELD_ENUM, .names = mode_names),
    FIELD(participant, name, "Name", FIELD_STRING),
    FIELD(participant, secret_hash, "SecretHash", FIELD_STRING),
    FIELD(participant, resumes, "Resume", FIELD_BOOL),
    FIELD(participant, offset, "Offset", FIELD_INT),
    FIELD(participant, attempt, "Attempt", FIELD_INT),
};
const struct record_type participant_type = RECORD_TYPE(participant, participant_fields);

const char *session_state_name(enum session_state state) {
    return state_names[state];
}

const char *session_ending_name(enum session_ending ending) {
    return ending_names[ending];
}

enum session_ending session_ending_of(const struct session_info *info) {
    if (session_is_live(info))
        return ENDING_NONE;
    if (info->state == SESSION_LOST)
        return info->ending == ENDING_TASK ? ENDING_TASK : ENDING_LOST;
    if (*info->kill_cause && text_equal(info->cause, info->kill_cause))
        return ENDING_KILLED;
    return info->ending ? info->ending : *info->cause ? ENDING_OTHER : ENDING_EXITED;
}

const char *attach_mode_name(enum attach_mode mode) {
    return mode_names[mode];
}

static void shorten_list(struct strings *list) {
    struct strings shortened = {0};
    size_t room = MAX_STORED_COMMAND_BYTES;
    VEC_EACH (char, item, list) {
        strings_adopt(&shortened, text_cut(item, room));
        if (strlen(item) > room ||
            (shortened.count == MAX_STORED_ARGUMENTS && shortened.count < list->count)) {
            strings_add(&shortened, "[cut]");
            break;
        }
        room -= strlen(item);
    }
    strings_clear(list);
    *list = shortened;
}

struct session_info *session_info_for_store(const struct session_info *info) {
    struct session_info *copy = record_copy(&session_info_type, info);
    for (const struct field *field = info_fields; field < info_fields + ARRAY_SIZE(info_fields);
         field++) {
        void *member = (char *)copy + field->offset;
        if (field->kind == FIELD_STRINGS) {
            shorten_list(member);
        } else if (field->kind == FIELD_STRING) {
            AUTO_FREE char *whole = *(char **)member;
            *(char **)member = text_cut(whole, MAX_REASON_BYTES);
        }
    }
    return copy;
}

int session_explain_end(const struct session_info *info, struct error *err) {
    bool awaits_kill = info->state == SESSION_LOST && *info->kill_cause;
    const char *cause = awaits_kill ? info->kill_cause : info->cause;
    if (*cause)
        return error_set(err, ERR_GONE, "the session has ended: %s", cause);
    return error_set(err, ERR_GONE, "the session has ended with exit code %jd",
                     (intmax_t)info->exit_code);
}
