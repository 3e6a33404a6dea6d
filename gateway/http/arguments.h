/* Turns an HTTP request's body, query and token into the arguments that RPC would have. */
#pragma once

#include "gateway/endpoint.h"
#include "http/server.h"

MUST_USE json_t *arguments_from_http(const struct http_request *request,
                                     const struct endpoint *endpoint, struct error *err);
