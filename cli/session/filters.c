#include "cli/session/filters.h"

#include "base/clock.h"
#include "base/record.h"
#include "base/text.h"

#define MAX_DAYS 36500

static bool parse_time(const char *text, bool is_end, int64_t *unix_ns) {
    struct error ignored;
    AUTO_FREE char *in_day = xasprintf("%sT%sZ", text, is_end ? "23:59:59.999999999" : "00:00:00");
    if (time_parse(text, unix_ns, &ignored) == 0 || time_parse(in_day, unix_ns, &ignored) == 0)
        return true;
    int64_t ago_ns, days;
    AUTO_FREE char *number = xstrndup(text, strlen(text) - 1);
    if (text_ends_with(text, "d") && text_to_int(number, 0, MAX_DAYS, &days))
        ago_ns = days * DAY_NS;
    else if (duration_parse(text, &ago_ns, &ignored) < 0)
        return false;
    *unix_ns = clock_now_ns() - ago_ns;
    return true;
}

static int read_time(const struct invocation *invocation, const char *name, char *to, size_t size,
                     struct error *err) {
    const char *text = flag_string(invocation, name, "");
    int64_t unix_ns;
    if (!*text)
        return 0;
    if (!parse_time(text, text_equal(name, "until"), &unix_ns))
        return error_set(err, ERR_INVALID,
                         "-%s: \"%s\" is not like 2030-01-31T12:00:00Z, 2030-01-31, 90m or 30d",
                         name, text);
    AUTO_FREE char *formatted = time_format(MAX(unix_ns, 1)); /* 0 would be no bound */
    text_copy(to, size, formatted);
    return 0;
}

int session_filters_read(struct session_filters *filters, const struct invocation *invocation,
                         struct error *err) {
    *filters = (struct session_filters){.job = flag_string(invocation, "job", ""),
                                        .who = flag_string(invocation, "who", "")};
    if (read_time(invocation, "since", filters->since, sizeof(filters->since), err) < 0)
        return -1;
    return read_time(invocation, "until", filters->until, sizeof(filters->until), err);
}

void name_owner(json_t *object) {
    const char *person = json_text_at(object, "PersonName");
    const char *name = *person ? person : json_text_at(object, "TokenName");
    const char *accessor_id = json_text_at(object, "AccessorID");
    json_set_text(object, "Who", *name ? name : *accessor_id ? accessor_id : "anonymous");
}
