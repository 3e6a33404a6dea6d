/* Waits for the provider's answer to a sign-in: from the browser, which is sent to a port on
 * loopback, or pasted on standard input where the browser is on another machine. */
#pragma once

#include "base/error.h"
#include "base/vec.h"

#define DEFAULT_CALLBACK "localhost:4649" /* Nomad's, so that its auth methods allow it */

/* `callback` is "HOST:PORT". A port that is taken is only warned of, since pasting still works. */
MUST_USE struct redirect *redirect_listen(const char *callback, struct error *err);
const char *redirect_uri(const struct redirect *redirect);
/* Sets `answer` to the parameters that came back: "code", "state" and perhaps "iss". Whatever has
 * another state is turned away, and the wait goes on. */
MUST_USE int redirect_await(struct redirect *redirect, const char *state, int64_t timeout_ns,
                            struct string_map *answer, struct error *err);
/* Shows the browser, if it waits, how the sign-in has ended. `failure` may be NULL. */
void redirect_close(struct redirect *redirect, const struct error *failure);

/* Reads the query of a whole address. */
MUST_USE int redirect_parameters(const char *url, struct string_map *out, struct error *err);
