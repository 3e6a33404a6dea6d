/* What may pass to Nomad's HTTP API, and how requests and replies are changed on the way. */
#pragma once

#include "gateway/backend/nomad/http/pool.h"
#include "gateway/core/call.h"
#include "http/message.h"

MUST_USE int passed_check(const struct call *call, struct error *err);
/* Whether the body must be read whole and given to passed_check_body: Nomad also takes a token from
 * there, which would then act with nobody's name in the audit log. */
#define MAX_TOKENLESS_BODY_BYTES MIB
bool passed_may_hide_token(const struct call *call);
MUST_USE int passed_check_body(struct span body, struct error *err);
/* For a blocking query, also sets the index that it waits to see passed, and for how long. */
enum http_use passed_use(const struct passed_request *passed, int64_t *index, uint64_t *wait_ms);
/* The request's first line, to free. Unless it is 0, `wait_ms` replaces the query's wait. */
char *passed_request_line(const struct passed_request *passed, uint64_t wait_ms);
/* All but Host and the framing. */
void passed_request_headers(const struct call *call, struct string_map *headers);

/* Adds to the reply's headers for the caller, and returns its content type. */
const char *passed_reply_headers(const struct passed_request *passed,
                                 const struct string_map *nomads);
/* Whether the reply must be read whole, and given to passed_rewrite. */
bool passed_needs_rewrite(const struct passed_request *passed, unsigned status);
void passed_rewrite(unsigned status, struct span body, struct buf *out);
