/* Sessions, as the API gives them, in words for people. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

bool session_json_is_live(const json_t *session);
/* Adds "Who", and "CommandLine": the command, quoted so that its arguments can be told apart, and
 * cut after `max_bytes`. */
void session_describe(json_t *session, size_t max_bytes);
