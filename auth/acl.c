#include "auth/acl.h"

#include "auth/command.h"
#include "auth/rules.h"
#include "base/text.h"
#include "base/tree.h"

struct acl {
    bool management;
    struct tree by_label[RULE_KIND_COUNT]; /* of struct grants */
};

struct acl *acl_new(bool management) {
    struct acl *acl = NEW(struct acl);
    acl->management = management;
    return acl;
}

static void free_grants(void *value) {
    struct grants *grants = value;
    json_decref(grants->commands);
    free(grants);
}

void acl_free(struct acl *acl) {
    if (!acl)
        return;
    for (size_t kind = 0; kind < RULE_KIND_COUNT; kind++)
        tree_clear(&acl->by_label[kind], free_grants);
    free(acl);
}

void acl_freep(struct acl **acl) {
    acl_free(*acl);
}

static void merge(struct acl *acl, const struct rule *rule) {
    struct grants *grants = tree_get(&acl->by_label[rule->kind], rule->label);
    if (!grants) {
        grants = NEW(struct grants);
        grants->commands = json_array();
        tree_put(&acl->by_label[rule->kind], rule->label, grants);
    }
    grants->denied |= rule->grants.denied;
    for (size_t i = 0; i < CAP_COUNT; i++)
        grants->held[i] |= rule->grants.held[i];
    if (rule->grants.commands)
        json_array_extend(grants->commands, rule->grants.commands);
}

int acl_add_policy(struct acl *acl, const struct policy *policy, struct error *err) {
    CLEANUP(rules_clear) struct vec rules = {0};
    if (rules_parse(policy->name, policy->rules, &rules, err) < 0)
        return -1;
    VEC_EACH (struct rule, rule, &rules)
        merge(acl, rule);
    return 0;
}

static bool grants_hold(const struct grants *grants, enum capability wanted) {
    if (!grants || grants->denied)
        return false;
    if (wanted == CAP_ANY_IN_NAMESPACE)
        return memchr(grants->held, true, sizeof(grants->held)) ||
               json_array_size(grants->commands);
    for (; wanted != CAP_NONE; wanted = capability_rows[wanted].implied_by)
        if (grants->held[wanted])
            return true;
    return false;
}

static size_t count_literals(const char *pattern) {
    size_t count = 0;
    for (; *pattern; pattern++)
        count += *pattern != '*';
    return count;
}

/* The rule that applies to `name`: the exact label, or else the matching pattern with the most
 * literal characters. The walk is in key order, so in a tie the greatest label wins. */
static const struct grants *closest_rule(const struct tree *by_label, const char *name) {
    const struct grants *best = tree_get(by_label, name);
    if (best)
        return best;
    size_t best_literals = 0;
    TREE_EACH (node, by_label, "")
        if (count_literals(node->key) >= best_literals && text_matches(name, node->key)) {
            best = node->value;
            best_literals = count_literals(node->key);
        }
    return best;
}

bool acl_allows(const struct acl *acl, enum capability capability, const char *name) {
    if (capability == CAP_NONE)
        return false;
    if (acl->management || capability == CAP_MANAGEMENT)
        return acl->management;
    enum rule_kind kind =
        capability == CAP_ANY_IN_NAMESPACE ? RULE_NAMESPACE : capability_rows[capability].kind;
    const struct tree *by_label = &acl->by_label[kind];
    if (rule_kind_has_label(kind) && !text_equal(name, "*"))
        return grants_hold(closest_rule(by_label, name), capability);
    TREE_EACH (node, by_label, "")
        if (grants_hold(node->value, capability))
            return true;
    return false;
}

static bool grants_allow_command(const struct grants *grants, const struct strings *argv) {
    if (!grants || grants->denied)
        return false;
    for (size_t i = 0; i < json_array_size(grants->commands); i++)
        if (command_matches(json_array_get(grants->commands, i), argv))
            return true;
    return false;
}

bool acl_allows_command(const struct acl *acl, const char *namespace, const struct strings *argv) {
    const struct tree *by_label = &acl->by_label[RULE_NAMESPACE];
    if (!text_equal(namespace, "*"))
        return grants_allow_command(closest_rule(by_label, namespace), argv);
    TREE_EACH (node, by_label, "")
        if (grants_allow_command(node->value, argv))
            return true;
    return false;
}
