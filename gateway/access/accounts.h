/* Charges a server's descriptors, memory and processor time to the callers who cause their use.
 *
 * Each person, and each other token, is an account, with a share of what the others leave free.
 * Strangers, who have shown no valid token, get a small fixed part of the server, in which each
 * address is an account. */
#pragma once

#include "gateway/core/endpoint.h"
#include "net/budget.h"

struct accounts {
    struct budget strangers, callers; /* of the HTTP port */
    struct budget handshakes;         /* links to the RPC port that are not up yet */
    struct quota stranger_time, caller_time;
    struct quota queued_writes;
    struct turn *waiting; /* oldest first */
    struct timer next_turns;
    int64_t charged_ns;
};

struct accounts *accounts_new(const struct connection_limits *limits);
/* Cancel all turns first. */
void accounts_free(struct accounts *accounts);

struct account account_of_stranger(const char *address);
struct account account_of_caller(const char *name);

/* Moves a connection to the account, with `bytes` that its call holds. Fails if that is more than
 * the account's share. `usage` may be NULL. */
MUST_USE int accounts_admit(struct accounts *accounts, const struct account *account,
                            struct usage *usage, size_t bytes, struct error *err);

/* Work on the loop that is charged to an account. Starts zeroed. */
struct turn {
    struct accounts *accounts; /* while it waits */
    struct account account;
    callback_fn *work;
    void *ctx;
    struct turn *prev, *next;
};

/* Runs `work` before it returns, or later if the account has lately had its share of the processor.
 * `work` may free the turn. */
void turn_take(struct turn *turn, struct accounts *accounts, const struct account *account,
               callback_fn *work, void *ctx);
void turn_cancel(struct turn *turn);
/* turn_take for a call's account. Agents' own calls keep the region running, and never wait. */
void call_take_turn(struct turn *turn, const struct call *call, callback_fn *work, void *ctx);
