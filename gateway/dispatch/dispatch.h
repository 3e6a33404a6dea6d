/* Takes a call from any front through the steps that gateway/core/endpoint.h names. */
#pragma once

#include "gateway/core/endpoint.h"

/* The argument with which a list is asked for page by page, for a caller who wants all of it. */
#define WHOLE_LIST "WholeList"

/* Borrowed for the length of the callback. */
struct answer {
    const struct error *err;
    json_t *result;         /* without an error; NULL for a stream, whose port has been taken */
    int64_t index;          /* 0 if the call did not get as far as the state */
    const char *next_token; /* or NULL */
};

typedef void answer_fn(void *ctx, const struct answer *answer);

/* Copies `request`, and shares its `args`. */
struct call *call_new(const struct call *request, answer_fn *answered, void *ctx);
/* Settles who the caller is, in place of this server's ACLs: one with all rights or with none.
 * Copies `token`, which may be NULL. */
void call_assume(struct call *call, const struct token *token, bool is_management);
/* Answers once, perhaps before it returns, unless the call is cancelled. Either frees the call. */
void call_run(struct call *call);
/* Goes on after the call's `read_body`. The bytes must last until the call ends. */
void call_take_body(struct call *call, struct span body);
/* Takes a `struct call`. A write may still happen. */
void call_cancel(void *call);

/* For whatever the call was handed to: answers and frees it. Its `on_cancel` is not called. */
void call_answer(struct call *call, struct answer result);
/* For how long the call's arguments ask it to block. */
uint64_t call_wait_ms(const struct call *call);

/* Answers with an error. */
PRINTF(3) void call_refuse(struct call *call, enum error_code code, const char *format, ...);
/* Goes on with the dispatcher's steps after authenticating, which call_assume has settled. */
void call_run_authenticated(struct call *call);
/* Goes on with the dispatcher's steps from finding the object, after call_assume. */
void call_run_here(struct call *call);
