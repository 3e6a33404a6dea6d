/* Turns the head of an HTTP request into a call's arguments. */
#pragma once

#include <jansson.h>

#include "http/server.h"

/* The secret in its headers, or "". */
const char *token_of(const struct http_request *request);
MUST_USE json_t *arguments_from_http(const struct http_request *request, struct error *err);
