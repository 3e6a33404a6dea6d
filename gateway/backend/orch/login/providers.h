/* What this server knows of each auth method's provider: its discovery document and its keys. */
#pragma once

#include "auth/auth_method.h"
#include "http/fetch.h"
#include "store/view.h"

/* Holds references. Starts zeroed. */
struct provider_facts {
    json_t *discovery; /* NULL if the method does not use it; its URLs have been checked */
    json_t *keys;      /* an array of JWKs */
    bool is_fixed;     /* the keys are the method's own, so there are never newer ones */
};

/* Starts zeroed. */
struct provider_wait {
    struct provider_facts facts;
    struct error failure; /* if `facts` has no keys */

    struct provider *provider;
    struct deferred end;
    callback_fn *done;
    void *ctx;
};

/* Starts zeroed. */
struct providers {
    struct vec all;
};

/* Cancel all waits first. */
void providers_clear(struct providers *providers);
/* Fills `wait->facts` or `wait->failure`, and then calls `done`. The provider is asked if what is
 * known is old or `wants_news`, but never often: a caller who comes too soon waits. */
void providers_ask(struct providers *providers, struct view *view, const struct auth_method *method,
                   bool wants_news, struct provider_wait *wait, callback_fn *done, void *ctx);
/* Also clears its facts. */
void provider_wait_cancel(struct provider_wait *wait);

/* A request to a URL of the discovery document, with the method's authorities. */
struct fetch *provider_fetch(const struct auth_method *method, struct fetch_request request,
                             fetched_fn *done, void *ctx);
/* The JSON object of a reply with status 200. Fails as the fetch has, with ERR_DENIED for a bad
 * code, and otherwise with ERR_PROTOCOL. */
MUST_USE json_t *provider_read_reply(const struct fetch_reply *reply, const struct error *failure,
                                     struct error *err);
