#include "auth/acl.h"

#include "auth/command.h"
#include "auth/rules.h"
#include "base/text.h"
#include "base/tree.h"

/* All rules with one label. */
struct grants {
    bool denied;
    bool held[CAP_COUNT];
    struct vec in_jobs; /* of struct job_grants; kept apart, as none lends another its jobs */
};

struct acl {
    bool management, lacks_policy;
    char *fault;
    struct tree by_label[RULE_KIND_COUNT]; /* of struct grants */
};

struct acl *acl_new(bool management) {
    struct acl *acl = NEW(struct acl);
    acl->management = management;
    acl->fault = xstrdup("");
    return acl;
}

static void free_grants(void *value) {
    struct grants *grants = value;
    VEC_EACH (struct job_grants, each, &grants->in_jobs) {
        job_grants_clear(each);
        free(each);
    }
    vec_clear(&grants->in_jobs);
    free(grants);
}

void acl_free(struct acl *acl) {
    if (!acl)
        return;
    for (size_t kind = 0; kind < RULE_KIND_COUNT; kind++)
        tree_clear(&acl->by_label[kind], free_grants);
    free(acl->fault);
    free(acl);
}

void acl_freep(struct acl **acl) {
    acl_free(*acl);
}

/* Takes the rule's `in_jobs`. */
static void merge(struct acl *acl, struct rule *rule) {
    struct grants *grants = tree_get(&acl->by_label[rule->kind], rule->label);
    if (!grants) {
        grants = NEW(struct grants);
        tree_put(&acl->by_label[rule->kind], rule->label, grants);
    }
    grants->denied |= rule->denied;
    for (size_t i = 0; i < CAP_COUNT; i++)
        grants->held[i] |= rule->held[i];
    if (!json_array_size(rule->in_jobs.commands) &&
        !memchr(rule->in_jobs.held, true, sizeof(rule->in_jobs.held)))
        return;
    struct job_grants *in_jobs = NEW(struct job_grants);
    *in_jobs = rule->in_jobs;
    rule->in_jobs = (struct job_grants){0};
    vec_push(&grants->in_jobs, in_jobs);
}

static int add_rules(struct acl *acl, const struct policy *policy, struct error *orch_fault,
                     struct error *err) {
    CLEANUP(rules_clear) struct vec rules = {0};
    if (rules_parse(policy->name, policy->rules, &rules, orch_fault, err) < 0)
        return -1;
    VEC_EACH (struct rule, rule, &rules)
        merge(acl, rule);
    return 0;
}

int acl_add_policy(struct acl *acl, const struct policy *policy, struct error *err) {
    return add_rules(acl, policy, NULL, err);
}

void acl_add_nomad_policy(struct acl *acl, const struct policy *policy) {
    struct error orch_fault = {0}, err;
    if (add_rules(acl, policy, &orch_fault, &err) < 0)
        acl_lack_policy(acl, err.message);
    text_default(&acl->fault, orch_fault.message);
}

void acl_lack_policy(struct acl *acl, const char *why) {
    acl->lacks_policy = true;
    text_default(&acl->fault, why);
}

bool acl_is_complete(const struct acl *acl) {
    return !acl->lacks_policy;
}

const char *acl_fault(const struct acl *acl) {
    return acl->fault;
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

/* Adds the rules that count for `name`: none, one, or for "*" many. */
static void find_rules(const struct acl *acl, enum rule_kind kind, const char *name,
                       struct vec *found) {
    const struct tree *by_label = &acl->by_label[kind];
    bool wants_one = rule_kind_has_label(kind) && !text_equal(name, "*");
    const struct grants *closest = wants_one ? closest_rule(by_label, name) : NULL;
    if (acl->lacks_policy)
        return;
    if (closest && !closest->denied)
        vec_push(found, (void *)closest);
    if (wants_one)
        return;
    TREE_EACH (node, by_label, "")
        if (!((const struct grants *)node->value)->denied)
            vec_push(found, node->value);
}

static bool holds(const bool held[CAP_COUNT], enum capability wanted) {
    if (wanted == CAP_ANY_IN_NAMESPACE)
        return memchr(held, true, CAP_COUNT);
    for (; wanted != CAP_NONE; wanted = capability_rows[wanted].implied_by)
        if (held[wanted])
            return true;
    return false;
}

static bool covers_job(const struct job_grants *grants, const char *job_id) {
    for (size_t i = 0; i < json_array_size(grants->jobs); i++)
        if (!job_id || text_matches(job_id, json_string_value(json_array_get(grants->jobs, i))))
            return true;
    return !grants->jobs;
}

static void find_job_grants(const struct acl *acl, const char *namespace, const char *job_id,
                            struct vec *found) {
    CLEANUP(vec_clear) struct vec rules = {0};
    if (!*acl->fault)
        find_rules(acl, RULE_NAMESPACE, namespace, &rules);
    VEC_EACH (const struct grants, grants, &rules)
        VEC_EACH (struct job_grants, each, &grants->in_jobs)
            if (covers_job(each, job_id))
                vec_push(found, each);
}

bool acl_allows(const struct acl *acl, enum capability capability, const char *name) {
    if (capability == CAP_NONE)
        return false;
    if (acl->management || capability == CAP_MANAGEMENT)
        return acl->management;
    bool wants_any = capability == CAP_ANY_IN_NAMESPACE;
    CLEANUP(vec_clear) struct vec rules = {0};
    find_rules(acl, wants_any ? RULE_NAMESPACE : capability_rows[capability].kind, name, &rules);
    VEC_EACH (const struct grants, grants, &rules)
        if (holds(grants->held, capability) || (wants_any && grants->in_jobs.count))
            return true;
    return false;
}

bool acl_allows_in_job(const struct acl *acl, enum capability capability, const char *namespace,
                       const char *job_id) {
    if (acl_allows(acl, capability, namespace))
        return true;
    CLEANUP(vec_clear) struct vec found = {0};
    find_job_grants(acl, namespace, job_id, &found);
    VEC_EACH (const struct job_grants, grants, &found)
        if (holds(grants->held, capability))
            return true;
    return false;
}

json_t *acl_commands(const struct acl *acl, const char *namespace, const char *job_id) {
    CLEANUP(vec_clear) struct vec found = {0};
    json_t *patterns = json_array();
    find_job_grants(acl, namespace, job_id, &found);
    VEC_EACH (const struct job_grants, grants, &found)
        if (grants->commands)
            json_array_extend(patterns, grants->commands);
    return patterns;
}

bool acl_allows_command(const struct acl *acl, const char *namespace, const char *job_id,
                        const struct strings *argv) {
    json_auto_t *patterns = acl_commands(acl, namespace, job_id);
    for (size_t i = 0; i < json_array_size(patterns); i++)
        if (command_matches(json_array_get(patterns, i), argv))
            return true;
    return false;
}
