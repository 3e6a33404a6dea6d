#include "base/quota.h"

#include "base/loop.h"
#include "base/vec.h"

#define STEPS_PER_HALF_LIFE 10
#define REMAINING_PER_STEP 0.933 /* the tenth root of a half */

void quota_deinit(struct quota *quota) {
    tree_clear(&quota->held, free);
    quota->used = 0;
}

int64_t quota_held(const struct quota *quota, const char *account) {
    const int64_t *held = tree_get(&quota->held, account);
    return held ? *held : 0;
}

int64_t quota_share(const struct quota *quota, const char *account) {
    if (!quota->capacity)
        return INT64_MAX;
    int64_t left_by_others = quota->capacity - (quota->used - quota_held(quota, account));
    return MAX(left_by_others, 0) / 2;
}

int quota_check(const struct quota *quota, const char *account, int64_t amount, struct error *err) {
    if (amount <= quota_share(quota, account) - quota_held(quota, account))
        return 0;
    return error_set(err, ERR_FULL, "this caller is over its share of the server's %s",
                     quota->resource);
}

void quota_charge(struct quota *quota, const char *account, int64_t amount) {
    int64_t *held = tree_get(&quota->held, account);
    if (!held)
        tree_put(&quota->held, account, held = NEW(int64_t));
    amount = MAX(amount, -*held);
    *held += amount;
    quota->used += amount;
    if (!*held)
        free(tree_remove(&quota->held, account));
}

void quota_decay(struct quota *quota) {
    uint64_t step_ms = quota->half_life_ms / STEPS_PER_HALF_LIFE;
    uint64_t steps = (loop_now_ms() - quota->decayed_at_ms) / step_ms;
    if (!steps)
        return;
    quota->decayed_at_ms += steps * step_ms;
    double remaining = 1;
    for (; steps && remaining > 1e-18; steps--)
        remaining *= REMAINING_PER_STEP;
    CLEANUP(strings_clear) struct strings accounts = {0};
    TREE_EACH (each, &quota->held, "")
        strings_add(&accounts, each->key);
    VEC_EACH (char, account, &accounts) {
        int64_t held = quota_held(quota, account);
        quota_charge(quota, account, (int64_t)((double)held * remaining) - held);
    }
}

const char *quota_largest(const struct quota *quota) {
    const struct tree_node *largest = NULL;
    TREE_EACH (each, &quota->held, "")
        if (!largest || *(int64_t *)each->value > *(int64_t *)largest->value)
            largest = each;
    return largest ? largest->key : NULL;
}

void charge_set(struct charge *charge, struct quota *quota, const char *account, int64_t amount) {
    char *copy = xstrdup(account); /* `account` may be the charge's own */
    charge_release(charge);
    *charge = (struct charge){quota, copy, amount};
    quota_charge(quota, copy, amount);
}

void charge_release(struct charge *charge) {
    if (charge->quota)
        quota_charge(charge->quota, charge->account, -charge->amount);
    free(charge->account);
    *charge = (struct charge){0};
}
