/* A budget bounds accepted connections, and the descriptors and memory that they hold, by account.
 *
 * When a budget is exceeded, the account that holds most gives way: it loses its oldest connection
 * for descriptors, and its fullest for memory. Refusing the newest connection instead would let
 * one peer lock everybody out. */
#pragma once

#include "base/loop.h"
#include "base/quota.h"

/* Set the first three, and the resource and capacity of `memory`; zero the rest. */
struct budget {
    const char *members;        /* completes "over 100 connections " */
    int64_t max_connections;    /* 0 for no limit but the next */
    double descriptor_fraction; /* of the process's open-file limit */
    struct quota descriptors, memory;
    int64_t connections;
    struct usage *usages; /* oldest first */
    struct deferred enforce;
    uint64_t quiet_until_ms;
};

/* The layers that buffer for a connection. Each reports its own bytes. */
enum holder {
    HELD_BY_LINK,
    HELD_BY_PARSER,
    HELD_BY_EDGE,
    HELD_BY_CALL,
    HELD_BY_RELAY,
    HOLDER_COUNT
};

/* What one connection holds. A usage is part of the link, so it lasts while a closed link lingers.
 * A session that runs in the server has a usage too, with no descriptors. */
struct usage {
    struct budget *budget; /* NULL while nobody is charged */
    char *account;
    struct usage *prev, *next;
    size_t held[HOLDER_COUNT];
    int64_t descriptors, bytes; /* as charged */
    /* Optional, for the connection's owner: its last chance to tell the peer why, and to close. */
    void (*on_evicted)(void *ctx, const struct error *why);
    void *ctx;
    /* Breaks the connection. NULL once that is done, after which nothing is charged. */
    void (*disconnect)(struct usage *usage, const struct error *why);
    /* See usage_promote. */
    struct budget *promoted_budget;
    char *promoted_account;
};

/* Connections that are still charged to the budget are no longer charged to anybody. */
void budget_deinit(struct budget *budget);
/* Fails with ERR_FULL if the connection, with `bytes` more, would exceed the account's share.
 * An account's first few requests always pass, so that an administrator can always get in. */
MUST_USE int budget_check(struct budget *budget, const char *account, const struct usage *usage,
                          size_t bytes, struct error *err);

/* These all accept NULL, the usage of a stream that shares its connection. None calls back. */

/* Charges the connection to that account from now on, as its newest. */
void usage_assign(struct usage *usage, struct budget *budget, const char *account);
/* For descriptors that the connection opens beside its socket; negative when it closes them. */
void usage_add_descriptors(struct usage *usage, int64_t count);
void usage_hold(struct usage *usage, enum holder holder, size_t bytes);
/* For a caller whom another server judges: names the account that usage_promote will assign. */
void usage_plan_promotion(struct usage *usage, struct budget *budget, const char *account);
/* The caller has been let in. */
void usage_promote(struct usage *usage);
void usage_release(struct usage *usage);
