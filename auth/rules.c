#include "auth/rules.h"

#include <ctype.h>
#include <strings.h>

#include "auth/command.h"
#include "base/text.h"
#include "hcl/hcl.h"

#define DENY "deny"
#define MAX_JOB_PATTERNS 256

static const struct {
    const char *name;
    const char *label_punctuation; /* NULL for a block with no label */
} kinds[RULE_KIND_COUNT] = {
    [RULE_NAMESPACE] = {"namespace", "-*"},  [RULE_HOST_VOLUME] = {"host_volume", "-*"},
    [RULE_NODE_POOL] = {"node_pool", "-_*"}, [RULE_NODE] = {"node", NULL},
    [RULE_AGENT] = {"agent", NULL},          [RULE_OPERATOR] = {"operator", NULL},
    [RULE_QUOTA] = {"quota", NULL},          [RULE_PLUGIN] = {"plugin", NULL},
};

static const struct {
    const char *name;
    enum shorthand bit;
} shorthands[] = {{"list", IN_LIST}, {"read", IN_READ}, {"write", IN_WRITE}, {"scale", IN_SCALE}};

bool rule_kind_has_label(enum rule_kind kind) {
    return kinds[kind].label_punctuation;
}

static bool has_capabilities(enum rule_kind kind) {
    return rule_kind_has_label(kind) || kind == RULE_OPERATOR;
}

bool is_acl_name(const char *text, const char *punctuation) {
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr(punctuation, *at))
            return false;
    return *text && strlen(text) <= MAX_ACL_NAME_BYTES;
}

/* Nomad reads the names of blocks and attributes in any case. */
static bool is_named(const struct hcl_item *item, const char *name) {
    return strcasecmp(item->name, name) == 0;
}

/* False if the rule's kind has no such shorthand. */
static bool grant_shorthand(struct rule *rule, const char *name) {
    unsigned bit = 0;
    for (size_t i = 0; i < ARRAY_SIZE(shorthands); i++)
        if (text_equal(shorthands[i].name, name))
            bit = shorthands[i].bit;
    bool known = false;
    for (size_t i = 0; i < CAP_COUNT; i++)
        if (capability_rows[i].kind == rule->kind && capability_rows[i].shorthands & bit)
            known = rule->held[i] = true;
    return known;
}

/* CAP_NONE if that kind of block has no such capability. */
static enum capability capability_named(enum rule_kind kind, const char *name) {
    for (enum capability each = CAP_NONE; each < CAP_COUNT; each++) {
        const struct capability_row *row = &capability_rows[each];
        if (row->kind == kind && row->name && text_equal(row->name, name))
            return each;
    }
    return CAP_NONE;
}

static int check_strings(const struct hcl_item *item, struct error *err) {
    bool is_list = json_is_array(item->value);
    for (size_t i = 0; i < json_array_size(item->value); i++)
        is_list &= json_is_string(json_array_get(item->value, i));
    return is_list ? 0 : hcl_error(item, err, "%s must be a list of strings", item->name);
}

static int read_shorthand(struct rule *rule, const struct hcl_item *item, struct error *err) {
    const char *name = json_string_value(item->value);
    if (!name)
        return hcl_error(item, err, "policy must be a string, such as \"read\"");
    if (text_equal(name, DENY))
        rule->denied = true;
    else if ((*name || !has_capabilities(rule->kind)) && !grant_shorthand(rule, name))
        return hcl_error(item, err, "\"%s\" is not a %s policy", name, kinds[rule->kind].name);
    return 0;
}

static int read_capabilities(struct rule *rule, const struct hcl_item *item, bool is_nomads,
                             struct error *err) {
    if (check_strings(item, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(item->value); i++) {
        const char *name = json_string_value(json_array_get(item->value, i));
        enum capability capability = capability_named(rule->kind, name);
        if (text_equal(name, DENY))
            rule->denied = true;
        else if (capability)
            rule->held[capability] = true;
        else if (!is_nomads)
            return hcl_error(item, err, "\"%s\" is not a %s capability", name,
                             kinds[rule->kind].name);
    }
    return 0;
}

/* orch's own attributes. */

static int read_orch_capabilities(struct job_grants *grants, const struct hcl_item *item,
                                  struct error *err) {
    if (check_strings(item, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(item->value); i++) {
        const char *name = json_string_value(json_array_get(item->value, i));
        enum capability capability = capability_named(RULE_NAMESPACE, name);
        if (!(capability_rows[capability].shorthands & IN_ORCH))
            return hcl_error(item, err,
                             "orch_capabilities takes the rights of exec, forwarding, sessions and "
                             "access requests, not \"%s\"",
                             name);
        grants->held[capability] = true;
    }
    return 0;
}

static int read_jobs(struct job_grants *grants, const struct hcl_item *item, struct error *err) {
    if (grants->jobs)
        return hcl_error(item, err, "orch_jobs is set twice");
    grants->jobs = json_incref(item->value);
    if (json_array_size(item->value) > MAX_JOB_PATTERNS)
        return hcl_error(item, err, "orch_jobs has over %d names", MAX_JOB_PATTERNS);
    return check_strings(item, err);
}

static int read_commands(struct job_grants *grants, const struct hcl_item *item,
                         struct error *err) {
    if (json_is_null(item->value))
        return 0;
    if (grants->commands)
        return hcl_error(item, err, "allow_exec is set twice");
    grants->commands = json_incref(item->value);
    return command_patterns_check(item, err);
}

static bool has_prefix(const struct hcl_item *item, const char *prefix) {
    return strncasecmp(item->name, prefix, strlen(prefix)) == 0;
}

/* The names of capabilities have hyphens, which invites "orch-jobs". */
static bool is_orchs(const struct hcl_item *item) {
    return has_prefix(item, "orch_") || has_prefix(item, "orch-") || is_named(item, "allow_exec");
}

/* A misspelt "orch_job" must not grant every job. */
static int read_orch_attribute(struct job_grants *grants, const struct hcl_item *item,
                               struct error *err) {
    if (is_named(item, "orch_capabilities"))
        return read_orch_capabilities(grants, item, err);
    if (is_named(item, "orch_jobs"))
        return read_jobs(grants, item, err);
    if (is_named(item, "allow_exec"))
        return read_commands(grants, item, err);
    return hcl_error(item, err, "\"%s\" is neither orch_capabilities nor orch_jobs", item->name);
}

/* For what is Nomad's business alone. One of orch's attributes that has slipped in there might have
 * narrowed a grant. */
static void skip(const struct hcl_item *item, struct error *orch_fault) {
    if (is_orchs(item))
        hcl_error(item, orch_fault, "%s belongs directly in a namespace block", item->name);
    VEC_EACH (const struct hcl_item, inner, &item->body)
        skip(inner, orch_fault);
}

/* Blocks. */

static const char *attributes_of(enum rule_kind kind) {
    if (kind == RULE_NAMESPACE)
        return "policy, capabilities, orch_capabilities, orch_jobs and allow_exec";
    return has_capabilities(kind) ? "policy and capabilities" : "policy";
}

/* orch has no variables, so the block grants nothing; it only has to have the right shape. */
static int check_variables(struct hcl_item *item, struct error *err) {
    CLEANUP(vec_clear) struct vec blocks = {0};
    CLEANUP(vec_clear) struct vec paths = {0};
    if (hcl_blocks(item, 0, &blocks, err) < 0)
        return -1;
    VEC_EACH (struct hcl_item, block, &blocks)
        VEC_EACH (struct hcl_item, path, &block->body) {
            if (!is_named(path, "path"))
                return hcl_error(path, err, "variables holds only path blocks");
            if (hcl_blocks(path, 1, &paths, err) < 0)
                return -1;
        }
    return 0;
}

/* Unknown attributes are refused: a misspelt "deny" must not pass for an empty rule. */
static int read_body(struct rule *rule, const struct hcl_item *block, struct error *orch_fault,
                     struct error *err) {
    const char *kind = kinds[rule->kind].name;
    bool has_label = rule_kind_has_label(rule->kind);
    int policies = 0, lists = 0;
    VEC_EACH (struct hcl_item, item, &block->body) {
        int result = 0;
        if (is_orchs(item) && rule->kind == RULE_NAMESPACE) {
            if (read_orch_attribute(&rule->in_jobs, item, orch_fault ?: err) < 0 && !orch_fault)
                return -1;
            continue;
        }
        if (json_is_null(item->value))
            continue;
        if (is_named(item, "policy"))
            result = policies++ ? hcl_error(item, err, "policy is set twice")
                                : read_shorthand(rule, item, err);
        else if (is_named(item, "capabilities") && has_capabilities(rule->kind))
            result = lists++ ? hcl_error(item, err, "capabilities is set twice")
                             : read_capabilities(rule, item, orch_fault, err);
        else if (orch_fault)
            skip(item, orch_fault);
        else if (is_named(item, "variables") && rule->kind == RULE_NAMESPACE)
            result = check_variables(item, err);
        else
            result = hcl_error(item, err, "a %s block takes %s, not \"%s\"", kind,
                               attributes_of(rule->kind), item->name);
        if (result < 0)
            return -1;
    }
    return has_label || policies || lists || orch_fault
               ? 0
               : hcl_error(block, err, "a %s block needs a policy", kind);
}

/* Nomad's reader of JSON takes their names for more labels, and what is in them for the rule. */
static bool holds_only_objects(const struct hcl_item *block) {
    VEC_EACH (const struct hcl_item, item, &block->body)
        if (!json_is_object(item->value))
            return false;
    return block->body.count;
}

static int read_blocks(enum rule_kind kind, struct hcl_item *item, struct vec *rules,
                       struct error *orch_fault, struct error *err) {
    const char *punctuation = kinds[kind].label_punctuation;
    CLEANUP(vec_clear) struct vec blocks = {0};
    if (hcl_blocks(item, punctuation ? 1 : 0, &blocks, err) < 0)
        return -1;
    VEC_EACH (struct hcl_item, block, &blocks) {
        struct rule *rule = NEW(struct rule);
        rule->kind = kind;
        rule->label = xstrdup(punctuation ? block->labels.items[0] : "");
        vec_push(rules, rule);
        if (punctuation && !is_acl_name(rule->label, punctuation))
            return hcl_error(block, err, "a %s label is 1 to %d letters, digits or any of \"%s\"",
                             kinds[kind].name, MAX_ACL_NAME_BYTES, punctuation);
        if (orch_fault && holds_only_objects(block))
            return hcl_error(block, err, "Nomad misreads a rule that holds only objects");
        if (read_body(rule, block, orch_fault, err) < 0)
            return -1;
    }
    return 0;
}

static int read_item(struct hcl_item *item, struct vec *rules, struct error *orch_fault,
                     struct error *err) {
    CLEANUP(strings_clear) struct strings choices = {0};
    for (enum rule_kind kind = 0; kind < RULE_KIND_COUNT; kind++) {
        if (is_named(item, kinds[kind].name))
            return json_is_null(item->value) ? 0 : read_blocks(kind, item, rules, orch_fault, err);
        strings_add(&choices, kinds[kind].name);
    }
    if (orch_fault) {
        skip(item, orch_fault);
        return 0;
    }
    AUTO_FREE char *list = strings_join(&choices, ", ");
    return hcl_error(item, err, "\"%s\" is not one of %s", item->name, list);
}

/* Nomad's reader of JSON loses its place at a list in a list, and may drop a "deny" after it. */
static int check_no_nested_list(const struct hcl_item *item, struct error *err) {
    for (size_t i = 0; i < json_array_size(item->value); i++)
        if (json_is_array(json_array_get(item->value, i)))
            return hcl_error(item, err, "Nomad misreads %s in JSON: write the policy in HCL",
                             item->name);
    VEC_EACH (const struct hcl_item, inner, &item->body)
        if (check_no_nested_list(inner, err) < 0)
            return -1;
    return 0;
}

static int check_nomad_reads_alike(const struct hcl_item *file, const char *text,
                                   struct error *err) {
    if (text[strspn(text, " \t\r\n")] == '{')
        return check_no_nested_list(file, err);
    /* Alone, it ends a comment to orch, and not to Nomad. */
    for (const char *at = text; (at = strchr(at, '\r')); at++)
        if (at[1] != '\n')
            return hcl_error(file, err, "a carriage return has no line feed after it");
    return 0;
}

int rules_parse(const char *policy_name, const char *text, struct vec *rules,
                struct error *orch_fault, struct error *err) {
    CLEANUP(hcl_freep) struct hcl_item *file = hcl_parse(policy_name, span_of_text(text), err);
    if (!file || (orch_fault && check_nomad_reads_alike(file, text, err) < 0))
        return -1;
    VEC_EACH (struct hcl_item, item, &file->body)
        if (read_item(item, rules, orch_fault, err) < 0)
            return -1;
    return rules->count || orch_fault ? 0 : hcl_error(file, err, "the policy has no rules");
}

void job_grants_clear(struct job_grants *grants) {
    json_decref(grants->jobs);
    json_decref(grants->commands);
}

void rules_clear(struct vec *rules) {
    VEC_EACH (struct rule, rule, rules) {
        job_grants_clear(&rule->in_jobs);
        free(rule->label);
        free(rule);
    }
    vec_clear(rules);
}
