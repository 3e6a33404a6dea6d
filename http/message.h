/* Reading and writing one HTTP/1.1 request or response, for the client and the server alike. */
#pragma once

#include <http_parser.h>

#include "base/vec.h"
#include "net/channel.h"

/* Generous, because Nomad's exec puts the command in the query. */
#define HTTP_MAX_HEAD_BYTES MIB

struct http_reader {
    http_parser parser;
    size_t body_limit;
    bool stops_at_head; /* http_read returns once it has the head of a message with a body */
    bool answers_head_request;
    struct buf target, body;
    struct string_map headers; /* names in lower case */
    bool has_head, complete;

    struct buf name, value;
    size_t header_count;
    bool in_value, is_at_line_start;
    struct error *failure;
};

void http_reader_init(struct http_reader *reader, enum http_parser_type type, size_t body_limit);
void http_reader_deinit(struct http_reader *reader);
/* Returns how much it used, stopping at the end of the message. Empty `data` means the end of the
 * connection. */
MUST_USE ssize_t http_read(struct http_reader *reader, struct span data, struct error *err);
/* The most that a request's body can hold, once its head has been read and before any more is. */
size_t http_body_bound(const struct http_reader *reader);

/* "" if it is absent. */
const char *http_header(const struct string_map *headers, const char *name);
/* Whether a comma-separated header lists `word`, in any case. */
bool http_header_has(const struct string_map *headers, const char *name, const char *word);
/* Whether one of these headers is about a connection or the framing on it, and not the message. */
bool http_is_hop_by_hop(const struct string_map *headers, const char *name);
/* One piece of a chunked body; an empty one ends it. */
void http_write_chunk(struct channel *channel, struct span data);
/* Adds the Date header. */
void http_write_response(struct channel *channel, int status, const struct string_map *headers,
                         const struct span *body);
/* Appends a line for each header. Control characters in a value are escaped. */
void http_format_headers(struct buf *out, const struct string_map *headers);
void http_write(struct channel *channel, const char *first_line, const struct string_map *headers,
                const struct span *body);
