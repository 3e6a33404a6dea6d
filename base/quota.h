/* A quota shares one resource among the accounts that use it, such as memory among tokens.
 *
 * An account's share is half of what the other accounts leave free. So nobody can take everything,
 * and a newcomer always finds room. Use only on the loop. */
#pragma once

#include "base/error.h"
#include "base/tree.h"

struct quota {
    const char *resource;  /* for refusals: "memory for requests" */
    int64_t capacity;      /* 0 for no limit */
    uint64_t half_life_ms; /* for a resource that is a rate: see quota_decay */
    uint64_t decayed_at_ms;
    int64_t used;
    struct tree held; /* an int64_t for each account that holds anything */
};

/* A quota needs no init: it starts as `(struct quota){"resource", capacity}`. */
void quota_deinit(struct quota *quota);

int64_t quota_held(const struct quota *quota, const char *account);
/* The most that the account may hold now. */
int64_t quota_share(const struct quota *quota, const char *account);
/* Fails with ERR_FULL, naming the resource, if `amount` more would exceed the account's share. */
MUST_USE int quota_check(const struct quota *quota, const char *account, int64_t amount,
                         struct error *err);
/* Never refuses: call quota_check first where the work can be turned down. A negative amount
 * releases. */
void quota_charge(struct quota *quota, const char *account, int64_t amount);
/* Decays every account's amount by the quota's half-life, up to the present. */
void quota_decay(struct quota *quota);
/* The account that holds most, valid until the next charge; NULL if nothing is held. */
const char *quota_largest(const struct quota *quota);

/* What one object holds of a quota. Starts zeroed. */
struct charge {
    struct quota *quota;
    char *account;
    int64_t amount;
};

/* Gives back what the charge held, and then charges `amount`. */
void charge_set(struct charge *charge, struct quota *quota, const char *account, int64_t amount);
/* Safe twice. */
void charge_release(struct charge *charge);
