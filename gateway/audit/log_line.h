/* The text of the audit log's lines. docs/audit.md describes their fields. */
#pragma once

#include "base/buf.h"
#include "gateway/audit/log.h"

/* Both append one line to `out`. */
void audit_line_of_event(struct buf *out, const char *server, const struct audit_event *event);
void audit_line_of_dropped(struct buf *out, const char *server, size_t count);

bool audit_is_refusal(const struct audit_event *event);
