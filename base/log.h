/* One line to stderr for each event. Control characters in a message are escaped. */
#pragma once

#include "base/memory.h"

enum log_level {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARN,
    LOG_ERROR,
    LOG_OFF,
};

void log_configure(enum log_level lowest, bool json);
PRINTF(2) void log_at(enum log_level level, const char *format, ...);
/* For a warning that may repeat endlessly: true at most once a minute. The variable starts at 0. */
bool log_is_due(uint64_t *quiet_until_ms);

#define log_debug(...) log_at(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_at(LOG_INFO, __VA_ARGS__)
#define log_warn(...) log_at(LOG_WARN, __VA_ARGS__)
#define log_error(...) log_at(LOG_ERROR, __VA_ARGS__)
