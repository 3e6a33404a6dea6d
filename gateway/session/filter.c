#include "gateway/session/filter.h"

#include "base/text.h"

#define MAX_PATTERN_BYTES 256
#define SHORT_ID_LENGTH 8

int session_filter_check(const struct session_filter *filter, struct error *err) {
    if (filter->until_ns && filter->until_ns < filter->since_ns)
        return error_set(err, ERR_INVALID, "until is before since");
    if (MAX(strlen(filter->job_id), strlen(filter->who)) > MAX_PATTERN_BYTES)
        return error_set(err, ERR_INVALID, "job and who may have %d bytes", MAX_PATTERN_BYTES);
    return 0;
}

static bool is_owner(const char *who, const struct session_info *info) {
    const char *names[] = {info->person, info->person_name, info->token_name, info->peer,
                           *info->accessor_id ? info->accessor_id : "anonymous"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (text_matches(names[i], who))
            return true;
    return strlen(who) >= SHORT_ID_LENGTH && text_after(info->accessor_id, who);
}

bool session_filter_passes(const struct session_filter *filter, const struct session_info *info) {
    return (session_is_live(info) || !info->end_time_ns || info->end_time_ns >= filter->since_ns) &&
           (!filter->until_ns || info->start_time_ns <= filter->until_ns) &&
           (!*filter->job_id || text_matches(info->job_id, filter->job_id)) &&
           (!*filter->who || is_owner(filter->who, info));
}

bool session_is_in_namespace(const struct call *call, const struct session_info *info) {
    return text_equal(call->namespace, "*") || text_equal(call->namespace, info->namespace);
}
