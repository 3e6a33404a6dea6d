/* The text of the audit log's lines. docs/audit.md describes their fields. */
#pragma once

#include "gateway/audit/log.h"

/* Each appends one line to `out`. */
void audit_line_of_event(struct buf *out, const char *server, const struct audit_event *event);
void audit_line_of_call(struct buf *out, const char *server, const struct audit_call_line *call);
void audit_line_of_dropped(struct buf *out, const char *server, size_t count);

bool audit_is_refusal(const struct audit_event *event);
