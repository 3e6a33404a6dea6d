#include "base/log.h"

#include <jansson.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/loop.h"
#include "base/text.h"

static enum log_level lowest_level = LOG_INFO;
static bool as_json;

void log_configure(enum log_level lowest, bool json) {
    lowest_level = lowest;
    as_json = json;
}

void log_at(enum log_level level, const char *format, ...) {
    static const char *const names[] = {"debug", "info", "warn", "error"};
    static const char *const labels[] = {"[DEBUG]", "[INFO]", "[WARN]", "[ERROR]"};
    if (level < lowest_level)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *raw = xvasprintf(format, args);
    va_end(args);
    AUTO_FREE char *message = text_printable(raw);
    AUTO_FREE char *time = time_format(clock_now_ns() / MILLISECOND_NS * MILLISECOND_NS);
    if (!as_json) {
        fprintf(stderr, "%-24s %-7s %s\n", time, labels[level], message);
        return;
    }
    json_auto_t *entry =
        json_pack("{ss ss ss}", "@timestamp", time, "@level", names[level], "@message", message);
    AUTO_FREE char *line = json_dumps(entry, JSON_COMPACT);
    fprintf(stderr, "%s\n", line);
}

bool log_is_due(uint64_t *quiet_until_ms) {
    if (loop_now_ms() < *quiet_until_ms)
        return false;
    *quiet_until_ms = loop_now_ms() + MINUTE_NS / MILLISECOND_NS;
    return true;
}
